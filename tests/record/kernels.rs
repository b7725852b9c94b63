//! The classes on other CPUs and kernels, against the execution log.

use crate::recording::{Recording, check_all};
use crate::support::{Guest, GuestRun, rt_kernel};

const SCRIPT: &str = "
    rec calls -s getpgid -- scenarios numbers 30
    rec sleep -s nanosleep -- scenarios sleeper
";

#[test]
fn a_cpu_with_other_mitigations() {
    let guest = Guest::new().flags(["--cpu", "Icelake-Server-v6"]);
    check_all(guest.workloads(&["scenarios"]).with_log(), SCRIPT, &[own_instructions, sleeping]);
}

#[test]
fn a_real_time_kernel() {
    let guest = Guest::new().flags(["--kernel".as_ref(), rt_kernel().as_os_str()]);
    check_all(guest.workloads(&["scenarios"]).with_log(), SCRIPT, &[own_instructions, sleeping]);
}

/// Where nothing interrupted a call, its own work is all from its body to the next dispatch code.
fn own_instructions(run: &GuestRun) {
    let recording = Recording::of(run, "calls").whole(30).exact().exact_in_perf();
    let body = recording.extent_of("__x64_sys_getpgid").start;
    let dispatch = ["do_syscall_64", "x64_sys_call"].map(|name| recording.extent_of(name));
    let schedule = recording.extent_of("__schedule");
    let log = recording.log();
    let quiet = log
        .0
        .iter()
        .filter(|stretch| stretch.interruptions == 0 && stretch.addresses.contains(&body))
        .filter(|stretch| !stretch.addresses.iter().any(|at| schedule.contains(at)));
    let mut windows = recording.windows().iter().map(|window| &window["instructions"]);
    let mut compared = 0;
    for stretch in quiet {
        let from_body = stretch.addresses.iter().skip_while(|&&address| address != body);
        let own = from_body.take_while(|at| !dispatch.iter().any(|code| code.contains(at))).count();
        let counts =
            windows.find(|counts| counts["total"] == stretch.addresses.len()).expect("its window");
        assert_eq!(
            [&counts["own"], &counts["irq"], &counts["sched"], &counts["fault"]],
            [own, 0, 0, 0]
        );
        assert!(
            counts["dispatch"].as_u64() > Some(0) && counts["tracer"].as_u64() > Some(0),
            "{counts}"
        );
        compared += 1;
    }
    assert!(compared >= 5, "only {compared} calls ran without an interrupt");
}

fn sleeping(run: &GuestRun) {
    let recording = Recording::of(run, "sleep").whole(1).exact();
    let long_sleep = &recording.windows()[0];
    assert!(long_sleep["instructions"]["sched"].as_u64() > Some(100), "{long_sleep}");
}
