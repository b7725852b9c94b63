//! Names and numbers of x86 Linux system calls and their errors.

#[doc(hidden)]
pub mod constants;
mod parameters;

#[doc(hidden)]
pub use parameters::{Parameter, format_argument, format_mask, parameters};

use syscalls::{Errno, x86, x86_64};

/// The calls whose tracepoints are named after the kernel's function, not after the manual page.
const TRACEPOINT_NAMES: [(&str, &str); 6] = [
    ("stat", "newstat"),
    ("fstat", "newfstat"),
    ("lstat", "newlstat"),
    ("uname", "newuname"),
    ("sendfile", "sendfile64"),
    ("umount2", "umount"),
];

/// Calls that the `syscalls` crate doesn't list yet.
const NEWER: [(u32, &str); 4] =
    [(335, "uretprobe"), (336, "uprobe"), (470, "listns"), (471, "rseq_slice_yield")];

/// Errors that stay inside the kernel, though tracepoints see them.
const INTERNAL_ERRNOS: [(u32, &str); 9] = [
    (512, "ERESTARTSYS"),
    (513, "ERESTARTNOINTR"),
    (514, "ERESTARTNOHAND"),
    (515, "ENOIOCTLCMD"),
    (516, "ERESTART_RESTARTBLOCK"),
    (517, "EPROBE_DEFER"),
    (518, "EOPENSTALE"),
    (524, "ENOTSUPP"),
    (529, "EIOCBQUEUED"),
];

const PREFIXES: [&str; 9] = [
    "syscalls:",
    "sys_enter_",
    "sys_exit_",
    "__x64_",
    "__do_",
    "__se_",
    "__nr_",
    "sys_",
    "compat_sys_",
];

/// A 64-bit system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Syscall {
    /// Its number on x86-64.
    pub number: u32,
    /// As the tracepoints spell it: `newuname`.
    pub name: &'static str,
    /// As the manual pages spell it: `uname`.
    pub common_name: &'static str,
}

impl Syscall {
    /// The call with this x86-64 number.
    pub fn from_number(number: u32) -> Option<Self> {
        let listed = x86_64::Sysno::new(number as usize).map(|call| call.name());
        let common_name = listed.or_else(|| lookup(&NEWER, number))?;
        Some(Self { number, name: tracepoint_name(common_name), common_name })
    }

    /// Takes a call as people type it: `newuname`, `uname`, `SYS_uname`, `__x64_sys_newuname`, `63`.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_lowercase();
        if let Ok(number) = text.parse() {
            return Self::from_number(number);
        }
        let name = PREFIXES.iter().fold(&text[..], |name, p| name.strip_prefix(p).unwrap_or(name));
        let spelled =
            |name: &str| Self::all().find(|call| call.name == name || call.common_name == name);
        // pread is known by its name without the width.
        spelled(name).or_else(|| spelled(&format!("{name}64")))
    }

    /// Every call, by number.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..512).filter_map(Self::from_number)
    }

    /// The numbers under which a 32-bit task makes this call.
    pub fn i386_numbers(self) -> impl Iterator<Item = u32> {
        (0..512).filter(move |&number| i386_name(number) == Some(self.name))
    }
}

/// The name of a 32-bit task's call, spelled like its 64-bit twin where there is one.
pub fn i386_name(number: u32) -> Option<&'static str> {
    let name = x86::Sysno::new(number as usize)?.name();
    Some(tracepoint_name(name.trim_start_matches("r#")))
}

/// The error number in a call's result, if it is one.
pub fn errno_of(result: i64) -> Option<u32> {
    (-4095..0).contains(&result).then(|| -result as u32)
}

/// `ENOENT` for 2.
pub fn errno_name(errno: u32) -> Option<&'static str> {
    lookup(&INTERNAL_ERRNOS, errno).or_else(|| Errno::new(errno.try_into().ok()?).name())
}

/// 2 for `ENOENT`, `enoent`, `-ENOENT`, `2` or `-2`.
pub fn parse_errno(text: &str) -> Option<u32> {
    let name = text.trim().trim_start_matches('-').to_ascii_uppercase();
    let name = match &name[..] {
        "EWOULDBLOCK" => "EAGAIN",
        "ENOTSUP" => "EOPNOTSUPP",
        name => name,
    };
    (1..4096).find(|&errno| name.parse() == Ok(errno) || errno_name(errno) == Some(name))
}

fn tracepoint_name(common_name: &'static str) -> &'static str {
    lookup(&TRACEPOINT_NAMES, common_name).unwrap_or(common_name)
}

fn lookup<K: PartialEq>(table: &[(K, &'static str)], key: K) -> Option<&'static str> {
    table.iter().find(|entry| entry.0 == key).map(|entry| entry.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_found_however_it_is_spelled() {
        for text in ["newuname", "uname", "sys_newuname", "63", "UNAME", "__x64_sys_newuname"] {
            assert_eq!(Syscall::parse(text).map(|c| (c.number, c.name)), Some((63, "newuname")));
        }
        assert_eq!(Syscall::parse("pread").unwrap().number, 17);
        assert_eq!(Syscall::parse("unmae"), None);
        assert_eq!(Syscall::parse("uname").unwrap().i386_numbers().collect::<Vec<_>>(), [122]);
    }

    #[test]
    fn errnos_go_both_ways() {
        assert_eq!(errno_of(-2).and_then(errno_name), Some("ENOENT"));
        assert_eq!(errno_of(-4096), None);
        assert_eq!(errno_name(11), Some("EAGAIN"));
        assert_eq!(parse_errno("-erestartsys"), Some(512));
    }
}
