//! A kernel that doesn't trust the TSC gives no way to tell a packet's time on perf's clock.

use crate::support::recording::{Recording, assert_says, check_all};
use crate::support::{Guest, GuestRun, ptslice};
use crate::undisturbed_own;
use serde_json::Value;

#[test]
fn an_unstable_tsc() {
    let script = r#"
        rec patched -s write -- sh -c 'for on in 1 0; do echo $on > /proc/sys/kernel/task_delayacct; done'
        freeze_symbols
        rec calls -s getpgid,nanosleep -- sh -c 'scenarios numbers 20; scenarios sleeper'
        step doctor ptslice doctor
    "#;
    let guest = Guest::new().flags(["--append", "tsc=unstable"]).workloads(&["scenarios"]);
    check_all(
        guest.with_log(),
        script,
        &[it_is_said, calls_are_cut_by_code, patches_are_not_guessed],
    );
}

fn it_is_said(run: &GuestRun) {
    assert_says(&run.step("calls").ok().stderr, &["tsc=reliable"]);
    assert_says(&run.step("doctor").stdout, &["TSC"]);
    let plain = ptslice().arg("decode").arg(run.path("calls.data")).output().unwrap();
    assert_eq!(plain.status.code(), Some(2));
    assert_says(&String::from_utf8_lossy(&plain.stderr), &["no time", "-s NAME"]);
}

fn calls_are_cut_by_code(run: &GuestRun) {
    let calls = Recording::decoded(run, "calls", &["-s", "getpgid"]).exact();
    assert_eq!(calls.windows().len(), 20);
    for key in ["tid", "ret", "args", "start_ns"] {
        assert_eq!(calls.column(key), vec![Value::Null; 20], "{key}");
    }
    let own = calls.own_in_quiet_stretches("__x64_sys_getpgid");
    assert!(undisturbed_own(&calls).iter().all(|&count| count == own[0] as u64));
    let sleep = Recording::decoded(run, "calls", &["-s", "nanosleep"]);
    assert_eq!(sleep.column("complete"), [false]);
}

/// Without times, nothing tells which version of the code a window ran.
fn patches_are_not_guessed(run: &GuestRun) {
    let recording = Recording::decoded(run, "patched", &["-s", "write"]);
    if recording.report["totals"]["gaps"] == 0 {
        recording.exact();
    } else {
        assert!(recording.column("complete").contains(&false.into()));
    }
}
