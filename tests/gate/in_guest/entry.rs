//! `record --entry`, against the emulator's log.

use crate::Diff;
use crate::support::GuestRun;
use crate::support::recording::Recording;
use serde_json::Value;

const CALLS: usize = 60;

fn count(window: &Value, class: &str) -> usize {
    window["instructions"][class].as_u64().unwrap() as usize
}

/// The unit traces only the kernel, so each stretch of its log ends where user code begins.
pub fn windows_are_what_ran_from_syscall_to_sysret(run: &GuestRun) {
    let recording = Recording::of(run, "entry").whole(CALLS).exact();
    let [entry, dispatcher, body] = ["entry_SYSCALL_64", "do_syscall_64", "__x64_sys_getpgid"]
        .map(|name| recording.extent_of(name));
    // The calls in between were traced too, and have no window.
    let getppid = recording.extent_of("__x64_sys_getppid");
    assert!(recording.log().addresses().contains(&getppid.start));

    let mut calls = recording.log().0;
    calls.retain(|stretch| stretch.addresses.contains(&body.start));
    assert_eq!(calls.len(), CALLS);
    let was_not_switched = |(_, window): &(_, &Value)| count(window, "sched") == 0;
    let pairs: Vec<_> = calls.iter().zip(recording.windows()).filter(was_not_switched).collect();
    assert!(!pairs.is_empty());
    for (stretch, window) in pairs {
        let ran = &stretch.addresses;
        assert_eq!((ran[0], ran.len()), (entry.start, count(window, "total")), "{window}");
        if stretch.interruptions == 0 {
            let way_in = ran.iter().position(|address| dispatcher.contains(address)).unwrap();
            let way_out =
                ran.iter().rev().position(|address| dispatcher.contains(address)).unwrap();
            assert!(way_in + way_out <= count(window, "entry"), "{window}");
            let in_dispatcher = ran.iter().filter(|address| dispatcher.contains(address)).count();
            assert!(in_dispatcher <= count(window, "dispatch"), "{window}");
        }
    }
}

pub fn own_is_the_same_without(run: &GuestRun) {
    let [with, without] = ["entry", "without"].map(|name| Recording::of(run, name).whole(CALLS));
    let least = |all: &Recording<'_>| all.windows().iter().map(|one| count(one, "own")).min();
    assert_eq!(least(&with), least(&without));
    assert!(without.windows().iter().all(|window| count(window, "entry") == 0));
    let diff = Diff::of(&[&without.path, &with.path], "--fail-over 2%").exits(0);
    diff.says("only one recording was made with --entry").says("seccomp and audit are left out");
}

pub fn seccomp_is_priced(run: &GuestRun) {
    let [plain, filtered] = ["entry.data", "filtered.data"].map(|name| run.path(name));
    let diff = Diff::of(&[&plain, &filtered], "--fail-over 2%").exits(1).says("own+dispatch+entry");
    assert!(diff.row()["culprits"].to_string().contains("seccomp"), "{}", diff.text);
    assert!(!diff.text.contains("seccomp and audit are left out"));
    diff.says("no edited function was found");
}
