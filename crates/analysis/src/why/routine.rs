//! Misses that every program has: the dynamic loader, the C library and shells try many files that need not exist.

use super::Answer;
use rustc_hash::FxHashMap;
use std::path::Path;

/// The loader's and the C library's optional files, and the probes of libselinux, which `ls` and its
/// like load.
const OPTIONAL: [&str; 10] = [
    "/etc/ld.so.cache",
    "/etc/ld.so.nohwcap",
    "/etc/ld.so.preload",
    "/etc/selinux/config",
    "/selinux",
    "/sys/fs/selinux",
    "/usr/lib/locale",
    "/usr/local/share/locale",
    "/usr/share/locale",
    "/usr/share/locale-langpack",
];

/// A call that was given a path.
#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    pub id: u64,
    pub tid: Option<u32>,
    pub call: &'a str,
    pub path: &'a Path,
    /// Whether it failed because there is no such file.
    pub is_miss: bool,
}

/// Whether the loader or `execvp` may use this call to try one directory after another.
pub fn can_search(call: &str) -> bool {
    matches!(call, "open" | "openat" | "execve")
}

/// Whether a shell may use this call to look for a program in each directory of `PATH`.
pub fn can_probe(call: &str) -> bool {
    matches!(call, "access" | "faccessat" | "faccessat2" | "newfstatat" | "stat" | "statx")
}

/// Before it looks up a user or a host, the C library tries the socket of a cache that is seldom there.
/// The path is no string argument, so only the answer has it.
pub fn is_miss_of_name_cache(answer: &Answer) -> bool {
    &*answer.window.name == "connect"
        && answer.because.first().is_some_and(|decision| decision.text.contains("of \"nscd\""))
}

/// The ids of the routine misses among lookups that are in order of time. The last try of a search that
/// finds nothing is not routine.
pub fn misses(lookups: &[Lookup<'_>]) -> Vec<u64> {
    let mut routine = Vec::new();
    let mut latest_tries = FxHashMap::<Option<u32>, &Lookup<'_>>::default();
    for lookup in lookups {
        let latest_try = latest_tries.get(&lookup.tid).copied();
        let follows_try = latest_try.is_some_and(|tried| lookup.checks_directory_of(tried));
        if lookup.is_miss && (lookup.is_optional() || follows_try) {
            routine.push(lookup.id);
        } else if can_search(lookup.call) && !lookup.is_optional() {
            if let Some(tried) = latest_tries.remove(&lookup.tid)
                && lookup.goes_on_from(tried)
            {
                routine.push(tried.id);
            }
            if lookup.is_miss && (lookup.call == "execve" || lookup.is_for_library()) {
                latest_tries.insert(lookup.tid, lookup);
            }
        }
    }
    routine.extend(misses_along_path(lookups));
    routine.sort_unstable();
    routine.dedup();
    routine
}

/// `PATH` is not recorded. A search along it probes for one name in a row, in at least two directories of programs.
fn misses_along_path(lookups: &[Lookup<'_>]) -> Vec<u64> {
    let mut probes: Vec<_> = lookups.iter().filter(|lookup| can_probe(lookup.call)).collect();
    probes.sort_by_key(|probe| probe.tid);
    let mut routine = Vec::new();
    let goes_on = |tried: &&Lookup<'_>, next: &&Lookup<'_>| {
        tried.is_miss && tried.tid == next.tid && next.goes_on_from(tried)
    };
    for search in probes.chunk_by(goes_on) {
        let directories = search.iter().filter_map(|probe| probe.path.parent());
        let mut of_programs = directories.filter(|it| it.ends_with("bin") || it.ends_with("sbin"));
        if of_programs.next().is_some_and(|first| of_programs.any(|other| other != first)) {
            routine.extend(search[..search.len() - 1].iter().map(|probe| probe.id));
        }
    }
    routine
}

impl Lookup<'_> {
    fn is_optional(&self) -> bool {
        OPTIONAL.iter().any(|optional| self.path.starts_with(optional))
    }

    fn is_for_library(&self) -> bool {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        name.ends_with(".so") || name.contains(".so.")
    }

    /// After a miss, the loader asks whether the directory is worth another try.
    fn checks_directory_of(&self, tried: &Self) -> bool {
        self.call.contains("stat") && tried.path.parent() == Some(self.path)
    }

    fn goes_on_from(&self, tried: &Self) -> bool {
        self.call == tried.call && self.path.file_name() == tried.path.file_name()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line is a thread, a call and a path, with `!` before a path that is missing. Ids count from 1.
    fn routine_among(lines: &[&str]) -> Vec<u64> {
        let mut lookups = Vec::new();
        for (line, id) in lines.iter().zip(1..) {
            let [tid, call, path] = line.split(' ').collect::<Vec<_>>()[..] else {
                panic!("{line}")
            };
            let (is_miss, path) = (path.starts_with('!'), Path::new(path.trim_start_matches('!')));
            lookups.push(Lookup { id, tid: tid.parse().ok(), call, path, is_miss });
        }
        misses(&lookups)
    }

    #[test]
    fn a_search_that_finds_its_file_is_routine() {
        let calls = [
            "7 execve !/opt/bin/ls",
            "7 execve /bin/ls",
            "7 access !/etc/ld.so.preload",
            "7 openat !/opt/lib/libc.so.6",
            "8 openat !notes.txt",
            "7 newfstatat !/opt/lib",
            "7 openat /etc/ld.so.cache",
            "7 openat /lib/libc.so.6",
            "7 openat !/usr/share/locale/en/LC_MESSAGES/libc.mo",
        ];
        assert_eq!(routine_among(&calls), [1, 3, 4, 6, 9]);
    }

    #[test]
    fn a_library_that_is_nowhere_keeps_its_last_try() {
        let calls =
            ["7 openat !/lib/libx.so.1", "7 openat !/usr/lib/libx.so.1", "7 openat /lib/liby.so.1"];
        assert_eq!(routine_among(&calls), [1]);
    }

    #[test]
    fn a_shells_search_along_path_keeps_only_a_last_miss() {
        let calls = [
            "7 newfstatat !/opt/shims/ls",
            "7 newfstatat !/usr/sbin/ls",
            "8 newfstatat !notes.txt",
            "7 newfstatat /usr/bin/ls",
            "7 newfstatat !/usr/sbin/sl",
            "7 newfstatat !/usr/bin/sl",
            "7 statx !/build/cc",
            "7 statx /usr/bin/cc",
        ];
        assert_eq!(routine_among(&calls), [1, 2, 5]);
    }

    #[test]
    fn a_programs_own_misses_are_not_routine() {
        let calls = [
            "7 openat !old/notes.txt",
            "7 openat new/notes.txt",
            "7 newfstatat !old",
            "7 openat !/usr/lib/locales.txt",
            "7 openat !/lib/libx.so",
            "8 openat /usr/lib/libx.so",
        ];
        assert_eq!(routine_among(&calls), [0; 0]);
    }
}
