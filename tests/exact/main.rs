//! Whatever is called complete is exact: one guest runs a broad workload, and every window is compared
//! with the emulator's log of what ran.

mod flow;
#[path = "../support/mod.rs"]
mod support;

use flow::{Flow, Flows};
use ptslice_decoder::Cause;
use serde_json::json;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use support::recording::{Recording, check_all};
use support::{Guest, GuestRun, ptslice, stdout_of};

/// The lengths of the sends in tests/workloads/exact_load.c, to which the filter's number is added.
const CLASSIC: i64 = 1000;
const EBPF: i64 = 2000;
const UNNAMED: &str = ":[unknown]";

#[test]
fn every_complete_window_is_what_ran() {
    let script = r#"
        modules=/lib/modules/$(uname -r)/kernel/drivers/net
        for name in dummy nlmon eql; do xz -dc "$modules/$name.ko.xz" > "$name.ko"; done
        step all exact_load prepare ptslice record --no-report -o all.data -s all \
            --buffer 64M --sample-buffer 8M -- exact_load run
    "#;
    // With enhanced IBRS in place of retpolines, the kernel gives each module thunks against ITS.
    let flags = ["--cpu", "Icelake-Server-v6", "--append", "setcpuid=ibrs_enhanced", "--cpus", "2"];
    let guest = Guest::new().flags(flags).flags(["--hang-timeout", "600"]);
    check_all(guest.workloads(&["exact_load"]).with_log(), script, &[check]);
}

fn check(run: &GuestRun) {
    let Recording { path, report, .. } = Recording::of(run, "all");
    assert_eq!((&report["warnings"], &report["totals"]["gaps"]), (&json!([]), &json!(0)));
    let flows = Flows::of(&path);
    flows.assert_exact(&run.log_of("all"));
    only_exits_are_incomplete(&flows);
    filters_have_their_own_names(&flows);
    modules_have_their_own_names(&flows);
    thunks_are_named_as_thunks(&flows);
    a_pack_gives_the_same(run, &flows);
    a_real_machine_gives_the_same_or_a_gap(run, &flows);
    a_killed_recorder_gives_the_same_or_a_gap(run, &flows);
}

fn only_exits_are_incomplete(flows: &Flows) {
    for Flow { window, .. } in &flows.all {
        assert_eq!(window.is_complete(), !window.name.starts_with("exit"), "{window:?}");
    }
    let calls = "execve clone mmap connect accept epoll_wait io_uring_enter rt_sigreturn unshare \
                 mount seccomp bpf sched_setaffinity fsync";
    for name in calls.split_whitespace() {
        assert!(!flows.named(name).is_empty(), "no window of {name}");
    }
}

fn filters_have_their_own_names(flows: &Flows) {
    let sends = flows.named("sendto");
    assert!(sends.len() >= 16);
    for Flow { window, names, .. } in sends {
        // An interrupt may add a driver's functions.
        let filters = names.iter().filter(|name| name.starts_with("bpf:") || *name == UNNAMED);
        let [filter] = Vec::from_iter(filters)[..] else { panic!("{names:?} in {window:?}") };
        match window.ret.unwrap() {
            CLASSIC..EBPF => assert_eq!(filter, UNNAMED),
            length => assert!(filter.ends_with(&format!("_filter_{}", length - EBPF)), "{filter}"),
        }
    }
}

/// Each lies where another did before.
fn modules_have_their_own_names(flows: &Flows) {
    let loads = [
        "dummy:dummy_init_module",
        "nlmon:nlmon_register",
        "dummy:dummy_init_module",
        "eql:eql_init_module",
    ];
    let unloads = [
        "eql:eql_cleanup_module",
        "dummy:dummy_cleanup_module",
        "nlmon:nlmon_unregister",
        "dummy:dummy_cleanup_module",
        "eql:eql_cleanup_module",
    ];
    // A module's entry points have these aliases.
    for (alias, expected) in [("init_module", &loads[..]), ("cleanup_module", &unloads)] {
        let windows = flows.named(&alias.replace("cleanup", "delete"));
        assert_eq!(windows.len(), expected.len());
        for (Flow { names, .. }, function) in windows.iter().zip(expected) {
            let module = function.split_once(':').unwrap().0;
            let is_entry = |name: &String| name == function || *name == format!("{module}:{alias}");
            assert!(names.iter().any(is_entry), "{function} is not among {names:?}");
            for name in names {
                let owner = name.split_once(':').unwrap().0;
                let is_foreign = ["dummy", "nlmon", "eql"].contains(&owner) && owner != module;
                let is_other_entry = name.ends_with("_module") && !is_entry(name);
                assert!(!is_foreign && !is_other_entry && name != UNNAMED, "{name} by {function}");
            }
        }
    }
}

fn thunks_are_named_as_thunks(flows: &Flows) {
    let names: BTreeSet<_> = flows.named("openat").iter().flat_map(|flow| &flow.names).collect();
    assert!(names.iter().any(|name| name.starts_with(":__x86_indirect_its_thunk_")), "{names:?}");
    assert!(names.iter().any(|name| name.starts_with("9p:")), "{names:?}");
}

fn a_pack_gives_the_same(run: &GuestRun, flows: &Flows) {
    let (recording, pack) = (run.path("all.data"), run.path("all.ptpack"));
    stdout_of(ptslice().arg("pack").arg(&recording).arg("-o").arg(&pack));
    assert!(Flows::of(&pack).all == flows.all);
}

fn a_real_machine_gives_the_same_or_a_gap(run: &GuestRun, informed: &Flows) {
    let flows = check_against(informed, &with_part_of_the_code_log(run, "real", 0));
    let is_late_classic = |flow: &&Flow| (CLASSIC + 1..EBPF).contains(&flow.window.ret.unwrap());
    for Flow { window, .. } in flows.named("sendto").into_iter().filter(is_late_classic) {
        // Where the filter took the place of older code, the trace stops fitting that.
        let cause = window.problems.first().map(|problem| problem.cause);
        assert!(matches!(cause, Some(Cause::NoCode | Cause::Mismatch)), "{window:?}");
    }
    assert!(flows.complete().count() * 10 > flows.all.len() * 7);
    thunks_are_named_as_thunks(&flows);
}

fn a_killed_recorder_gives_the_same_or_a_gap(run: &GuestRun, informed: &Flows) {
    let lines = run.read("all.data/ptslice.jsonl").lines().filter(|line| is_logged(line)).count();
    check_against(informed, &with_part_of_the_code_log(run, "killed", lines / 2));
}

/// With less code, a window is either the same as with all, or not complete.
fn check_against(informed: &Flows, recording: &Path) -> Flows {
    let flows = Flows::of(recording);
    assert_eq!(flows.all.len(), informed.all.len());
    for (flow, informed) in flows.all.iter().zip(&informed.all) {
        if flow.window.is_complete() {
            assert!(flow == informed, "{:?} is not {:?}", flow.window, informed.window);
        }
        let foreign: Vec<_> = flow.names.difference(&informed.names).collect();
        assert!(foreign.is_empty(), "{foreign:?} never ran in {:?}", flow.window);
    }
    flows
}

fn is_logged(note: &str) -> bool {
    note.starts_with(r#"{"type":"code_page""#) || note.starts_with(r#"{"type":"code_logged_until""#)
}

fn with_part_of_the_code_log(run: &GuestRun, name: &str, lines: usize) -> PathBuf {
    let (directory, notes) = (run.path(name), run.read("all.data/ptslice.jsonl"));
    std::fs::create_dir(&directory).unwrap();
    for file in ["data", "kcore_dir"] {
        std::os::unix::fs::symlink(run.path("all.data").join(file), directory.join(file)).unwrap();
    }
    let (logged, mut kept): (Vec<_>, Vec<_>) = notes.lines().partition(|note| is_logged(note));
    kept.extend(&logged[..lines]);
    std::fs::write(directory.join("ptslice.jsonl"), kept.join("\n")).unwrap();
    directory
}
