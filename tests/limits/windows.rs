//! What no window holds.

use crate::support::recording::{Recording, check_all, number};
use crate::support::{ExecutionLog, Guest, GuestRun, capture, extent_of};
use ptslice_decoder::{Search, Trace};
use serde_json::Value;

#[test]
fn what_no_window_holds() {
    let script = r#"
        rec workers -a -f refresh_vm_stats,io_wq_submit_work -- edges delegated
        freeze_symbols
        mkdir /dev/shm/bin; mount -t tmpfs none /dev/shm/bin
        install -o 65534 -m 4755 "$(command -v edges)" /dev/shm/bin/setuid
        rec calls -s getpgid,kill,clock_gettime,clone,exit_group,wait4,pwrite64,io_uring_enter -- \
            edges filtered debugged signalled clocks delegated
        rec setuid -s getpgid,execve -- sh -c 'edges call; /dev/shm/bin/setuid call'
        rec wide -a -s getpgid,exit_group -- /dev/shm/bin/setuid call
        rec all -s all -- edges int80 call
        rec named -s getpgid --compat -- edges int80 call
    "#;
    let checks = [
        entry_code,
        seccomp_ptrace_and_signals,
        context_switch,
        end_of_exit,
        first_execve,
        childs_return,
        setuid_program,
        other_threads,
        vdso_calls,
        int_0x80,
    ];
    check_all(Guest::new().workloads(&["edges"]).with_log(), script, &checks);
}

fn named<'a>(recording: &'a Recording<'_>, name: &str) -> Vec<&'a Value> {
    recording.windows().iter().filter(|window| window["name"] == name).collect()
}

/// The numbers that the workload's calls of getpgid carry.
fn numbers(recording: &Recording<'_>) -> Vec<i32> {
    named(recording, "getpgid").into_iter().map(number).collect()
}

fn entry_code(run: &GuestRun) {
    let recording = Recording::of(run, "calls").exact();
    assert!(recording.has_in_a_window("do_syscall_64", &[]));
    assert!(!recording.has_in_a_window("entry_SYSCALL_64", &[]));
}

/// In a trace that was never paused, from the entry of one uname to that of the next.
#[test]
#[ignore = "needs ../shared"]
fn entry_code_is_half_of_uname_and_switches_page_tables() {
    const MOV_TO_CONTROL_REGISTER: [u8; 2] = [0x0f, 0x22];
    const OWN_AND_DISPATCH: usize = 161 + 47;
    let path = capture("plain-kernel").join("perf.data");
    let [entry, body] =
        ["entry_SYSCALL_64", "__x64_sys_newuname"].map(|name| extent_of(&path, name));
    let executed = ExecutionLog::read(&capture("plain-kernel")).addresses();
    let calls = executed.split(|&address| address == entry.start);
    let call =
        calls.filter(|call| call.contains(&body.start)).min_by_key(|call| call.len()).unwrap();
    let outside = call.len() - OWN_AND_DISPATCH;
    assert!((40..=60).contains(&(100 * outside / call.len())), "{outside} of {}", call.len());

    let trace = Trace::open(&path, &Search::default()).unwrap();
    let is_switch = |&&at: &&u64| trace.code(Default::default(), at, 2) == MOV_TO_CONTROL_REGISTER;
    assert_eq!(call.iter().filter(is_switch).count(), 2);
}

fn seccomp_ptrace_and_signals(run: &GuestRun) {
    let recording = Recording::of(run, "calls");
    assert_eq!(numbers(&recording), [1, 3, 4], "seccomp refused call 2");
    let calls = [named(&recording, "getpgid"), named(&recording, "kill")].concat();
    assert!(calls.len() == 4 && calls.iter().all(|call| call["complete"] == true), "{calls:?}");
    for function in ["__seccomp_filter", "ptrace_notify", "get_signal"] {
        assert!(!recording.has_in_a_window(function, &["-s", "getpgid,kill"]), "{function}");
    }
}

fn context_switch(run: &GuestRun) {
    let recording = Recording::of(run, "calls");
    let waits = named(&recording, "wait4");
    assert!(waits.iter().any(|wait| wait["instructions"]["sched"] != 0), "{waits:?}");
    assert!(waits.iter().all(|wait| wait["complete"] == true), "{waits:?}");
    for function in ["switch_mm_irqs_off", "__switch_to"] {
        assert!(!recording.has_in_a_window(function, &["-s", "wait4"]), "{function}");
    }
}

fn end_of_exit(run: &GuestRun) {
    for (name, frees_memory) in [("calls", false), ("wide", true)] {
        let recording = Recording::of(run, name);
        assert!(recording.has_in_a_window("do_exit", &["-s", "exit_group"]), "{name}");
        assert_eq!(recording.has_in_a_window("exit_mmap", &["-s", "exit_group"]), frees_memory);
    }
}

fn first_execve(run: &GuestRun) {
    assert_eq!(named(&Recording::of(run, "all"), "execve").len(), 0);
    assert_eq!(named(&Recording::of(run, "setuid"), "execve").len(), 2, "the shell's are seen");
}

fn childs_return(run: &GuestRun) {
    let recording = Recording::of(run, "calls");
    let clones = named(&recording, "clone");
    assert!(clones.len() == 2 && clones.iter().all(|clone| clone["ret"].as_i64() > Some(0)));
    assert!(!recording.has_in_a_window("ret_from_fork", &[]));
}

fn setuid_program(run: &GuestRun) {
    let recording = Recording::of(run, "setuid");
    let programs: Vec<_> = named(&recording, "getpgid").iter().map(|call| &call["comm"]).collect();
    assert_eq!(programs, ["edges"]);
    assert_eq!(named(&recording, "execve")[1]["complete"], false);
    assert_eq!(numbers(&Recording::of(run, "wide")), [6]);
}

fn other_threads(run: &GuestRun) {
    let (calls, workers) = (Recording::of(run, "calls"), Recording::of(run, "workers"));
    for (call, work) in [("pwrite64", "refresh_vm_stats"), ("io_uring_enter", "io_wq_submit_work")]
    {
        assert_eq!(named(&calls, call)[0]["complete"], true, "{call}");
        assert!(!calls.has_in_a_window(work, &[]), "{work}");
        assert_eq!(named(&workers, work)[0]["complete"], true, "{work}");
    }
}

fn vdso_calls(run: &GuestRun) {
    let recording = Recording::of(run, "calls");
    let clocks: Vec<_> =
        named(&recording, "clock_gettime").iter().map(|call| &call["args"][0]).collect();
    assert_eq!(clocks, [&format!("{:#x}", libc::CLOCK_PROCESS_CPUTIME_ID)]);
}

fn int_0x80(run: &GuestRun) {
    assert_eq!(numbers(&Recording::of(run, "named")), [6]);
    assert_eq!(numbers(&Recording::of(run, "all")), [5, 6]);
}
