//! The Linux interfaces that `record` and `stat` share: perf events and their rings, the pseudo file
//! systems that describe them, the traced tasks, and files written with root's rights.

pub mod command;
pub mod cpus;
pub mod event;
pub mod kallsyms;
pub mod output;
pub mod pmu;
pub mod rights;
pub mod ring;
pub mod scheduling;
pub mod signals;
pub mod syscalls;
pub mod target;
pub mod tracefs;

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

/// A decimal number, or a hexadecimal one after `0x`.
pub fn parse_number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => text.parse().ok(),
    }
}

/// `; did you mean NAME?` for the known name closest to a typo, or nothing if none is close.
pub fn suggestion<S: AsRef<str>>(typo: &str, known: impl IntoIterator<Item = S>) -> String {
    let scored = known.into_iter().map(|k| (strsim::damerau_levenshtein(typo, k.as_ref()), k));
    match scored.min_by_key(|(distance, _)| *distance) {
        Some((distance, name)) if distance <= typo.len().div_ceil(3).min(4) => {
            format!("; did you mean {}?", name.as_ref())
        }
        _ => String::new(),
    }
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
fn own_status_has(key: &str, bit: u32) -> bool {
    let set = status_of("self", key).and_then(|hex| u64::from_str_radix(&hex, 16).ok());
    set.is_some_and(|set| set >> bit & 1 != 0)
}
