//! Named constants, and numbers spelled with them.
//!
//! The tables are text. A line that is not indented begins a set: its name, then `flags` or `values`.
//! The indented lines after it have its constants as `NAME=VALUE`. Among flags, `NAME=VALUE/MASK` is
//! one value of a field of several bits. Earlier constants are tried first.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::LazyLock;

/// More flags than this are harder to read than the number.
const MAX_FLAGS: usize = 16;

static OF_SYSCALLS: LazyLock<HashMap<&str, Constants>> = LazyLock::new(|| {
    sections(include_str!("constants.txt")).map(|it| (it.name, it.constants)).collect()
});

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Constant {
    pub name: Cow<'static, str>,
    pub value: u64,
    /// The bits that must equal the value. For a flag they are the value itself.
    pub mask: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// A number is several of them together.
    Flags,
    /// A number is one of them.
    Values,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Constants {
    pub style: Style,
    pub all: Vec<Constant>,
}

/// One set in a table.
pub struct Section {
    pub name: &'static str,
    /// A third word of its first line.
    pub remark: Option<&'static str>,
    pub constants: Constants,
}

/// Panics if the text is no table, so it is only for those that are compiled in.
pub fn sections(table: &'static str) -> impl Iterator<Item = Section> {
    let mut lines = table.lines().filter(|line| !line.starts_with('#')).peekable();
    std::iter::from_fn(move || {
        let mut heading = lines.next()?.split(' ');
        let name = heading.next()?;
        let style = if heading.next()? == "flags" { Style::Flags } else { Style::Values };
        let indented = std::iter::from_fn(|| lines.next_if(|line| line.starts_with(' ')));
        let words = indented.flat_map(str::split_whitespace);
        let all = words.map(|word| Constant::parse(word, style).expect(word)).collect();
        Some(Section { name, remark: heading.next(), constants: Constants { style, all } })
    })
}

impl Constant {
    pub fn new(name: impl Into<Cow<'static, str>>, value: u64, style: Style) -> Self {
        let mask = if style == Style::Flags { value } else { u64::MAX };
        Self { name: name.into(), value, mask }
    }

    fn parse(word: &'static str, style: Style) -> Option<Self> {
        let number = |text: &str| match text.strip_prefix("0x") {
            Some(hex) => u64::from_str_radix(hex, 16).ok(),
            None => text.parse().ok().map(i64::cast_unsigned),
        };
        let (name, rest) = word.split_once('=')?;
        Some(match rest.split_once('/') {
            Some((value, mask)) => {
                Self { name: name.into(), value: number(value)?, mask: number(mask)? }
            }
            None => Self::new(name, number(rest)?, style),
        })
    }
}

impl Constants {
    /// One of the sets that system calls take, such as `open` or `signal`.
    pub fn of_syscalls(name: &str) -> Option<&'static Self> {
        OF_SYSCALLS.get(name)
    }

    /// `O_WRONLY|O_CREAT|0x800000`, or `None` if no name fits.
    pub fn format(&self, number: u64) -> Option<String> {
        spell(self.all.iter(), number)
    }

    /// The same for bits that are tested. A field is named only if all its bits are.
    pub fn format_mask(&self, mask: u64) -> Option<String> {
        spell(self.all.iter().filter(|constant| constant.value == constant.mask), mask)
    }

    /// The set whose flags are the bits that these values number.
    pub fn as_bits(&self) -> Self {
        let flag = |constant: &Constant| {
            let bit = 1u64.checked_shl(constant.value.try_into().ok()?)?;
            Some(Constant::new(constant.name.clone(), bit, Style::Flags))
        };
        Self { style: Style::Flags, all: self.all.iter().filter_map(flag).collect() }
    }
}

fn spell<'a>(constants: impl Iterator<Item = &'a Constant>, number: u64) -> Option<String> {
    let (mut names, mut named) = (Vec::new(), 0);
    for Constant { name, value, mask } in constants {
        if number & mask == *value && named & mask == 0 && *mask != 0 {
            names.push(&**name);
            named |= mask;
        }
    }
    if names.is_empty() || names.len() > MAX_FLAGS {
        return None;
    }
    Some(match number & !named {
        0 => names.join("|"),
        rest => format!("{}|{rest:#x}", names.join("|")),
    })
}

/// In decimal while that is easier to read.
pub fn format_number(number: i64) -> String {
    if (-(1 << 24)..1 << 24).contains(&number) {
        number.to_string()
    } else {
        format!("{number:#x}")
    }
}

pub fn format_bits(bits: u64) -> String {
    if bits == 0 { "0".into() } else { format!("{bits:#x}") }
}

/// `0644`, or `S_IFREG|0644`.
pub fn format_mode(mode: u64) -> String {
    const PERMISSIONS: u64 = 0o7777;
    match OF_SYSCALLS["file_type"].format(mode & !PERMISSIONS) {
        Some(file_type) if mode & PERMISSIONS == 0 => file_type,
        Some(file_type) => format!("{file_type}|0{:o}", mode & PERMISSIONS),
        None if mode == 0 => "0".into(),
        None => format!("0{mode:o}"),
    }
}

/// In quotes, and with a backslash before those inside.
pub fn format_string(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fmt::Write;
    use std::process::{Command, Stdio};

    /// The C library's headers, and the kernel's that don't clash with them.
    const HEADERS: &str = "fcntl.h unistd.h stdio.h signal.h sched.h time.h sys/epoll.h \
        sys/eventfd.h sys/file.h sys/inotify.h sys/ioctl.h sys/mman.h sys/mount.h sys/msg.h \
        sys/prctl.h sys/ptrace.h sys/random.h sys/resource.h sys/sem.h sys/shm.h sys/signalfd.h \
        sys/socket.h sys/stat.h sys/time.h sys/timerfd.h sys/uio.h sys/wait.h sys/xattr.h \
        netinet/in.h netinet/tcp.h linux/capability.h linux/futex.h linux/keyctl.h linux/netlink.h \
        linux/seccomp.h linux/loop.h linux/openat2.h asm/prctl.h";

    #[test]
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    fn the_constants_are_those_of_the_systems_headers() {
        let mut source = String::from("#define _GNU_SOURCE\n");
        HEADERS.split(' ').for_each(|header| writeln!(source, "#include <{header}>").unwrap());
        // On 64 bits the C library makes it 0, and the kernel sets its own.
        source += "#undef O_LARGEFILE\n";
        for Constant { name, value, .. } in OF_SYSCALLS.values().flat_map(|set| &set.all) {
            let check = format!("_Static_assert((int){name} == (int){value:#x}, \"{name}\");");
            writeln!(source, "#ifdef {name}\n{check}\n#warning checked\n#endif").unwrap();
        }
        let mut compiler = Command::new("cc");
        compiler.args(["-fsyntax-only", "-xc", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped());
        let mut compiler = compiler.spawn().unwrap();
        let mut input = compiler.stdin.take().unwrap();
        std::thread::spawn(move || std::io::Write::write_all(&mut input, source.as_bytes()));
        let output = compiler.wait_with_output().unwrap();
        let messages = String::from_utf8_lossy(&output.stderr);
        let errors: Vec<_> = messages.lines().filter(|line| line.contains("error")).collect();
        assert!(output.status.success(), "{errors:#?}");
        assert!(messages.lines().filter(|line| line.starts_with("<stdin>:")).count() > 600);
    }

    #[test]
    fn a_number_is_spelled_whole() {
        let open = &OF_SYSCALLS["open"];
        assert_eq!(open.format(0).unwrap(), "O_RDONLY");
        assert_eq!(open.format(0o4010001).unwrap(), "O_WRONLY|O_SYNC");
        assert_eq!(open.format(0x8000_0042).unwrap(), "O_RDWR|O_CREAT|0x80000000");
        assert_eq!(open.format_mask(0o2000).unwrap(), "O_APPEND");
        assert_eq!(open.format_mask(3).unwrap(), "O_ACCMODE");
        assert_eq!(open.format_mask(1), None);
        assert_eq!(OF_SYSCALLS["signal"].format(34), None);
        assert_eq!(OF_SYSCALLS["capability"].as_bits().format(1 << 21).unwrap(), "CAP_SYS_ADMIN");
        assert_eq!([0o100644, 0o755, 0].map(format_mode), ["S_IFREG|0644", "0755", "0"]);
    }
}
