//! A program's code that can't be saved is a gap that names it.

use crate::support::GuestRun;
use crate::support::recording::{Recording, assert_says};

#[track_caller]
fn assert_lacks_code(run: &GuestRun, name: &str, windows: usize, what: &str) {
    let recording = Recording::of(run, name);
    assert_eq!(recording.column("complete"), vec![false; windows], "{name}");
    let gap = &recording.report["gaps"][0];
    assert_eq!(gap["cause"], "no_code", "{name}");
    assert_says(gap["message"].as_str().unwrap(), &[what]);
}

pub fn generated_code(run: &GuestRun) {
    assert_lacks_code(run, "generated", 1, "anon");
}

pub fn vdso_of_32_bits(run: &GuestRun) {
    assert_lacks_code(run, "vdso32", 1, "[vdso]");
}

pub fn unlike_uprobes(run: &GuestRun) {
    assert_lacks_code(run, "uprobes", 2, "[uprobes]");
}

/// The file has two NOPs where the program has put one.
pub fn rewritten_code(run: &GuestRun) {
    let recording = Recording::of(run, "rewritten").whole(1);
    assert_eq!(recording.addresses(&[]).lines().count(), recording.log().addresses().len() + 1);
}
