//! Reading /proc and /sys.

use std::path::Path;

/// The value in a one-line file of /proc or /sys, if it can be read.
pub fn read_value(path: impl AsRef<Path>) -> Option<String> {
    std::fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}

/// The names in a directory, sorted; none if it can't be read.
pub fn names_in(directory: impl AsRef<Path>) -> Vec<String> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|e| e.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// The running kernel's release, as `uname -r` prints it.
pub fn kernel_release() -> String {
    read_value("/proc/sys/kernel/osrelease").unwrap_or_default()
}

/// A line of /proc/TID/status.
pub fn status_of(task: impl std::fmt::Display, key: &str) -> Option<String> {
    let status = std::fs::read(format!("/proc/{task}/status")).ok()?;
    let value = |line: &str| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim().to_owned());
    String::from_utf8_lossy(&status).lines().find_map(value)
}

/// Whether a bit is set in one of our own status lines that hold a hexadecimal set.
pub fn own_status_has(key: &str, bit: u32) -> bool {
    let set = status_of("self", key).and_then(|hex| u64::from_str_radix(&hex, 16).ok());
    set.is_some_and(|set| set >> bit & 1 != 0)
}
