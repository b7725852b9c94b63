//! Every way to open and close a window, against the execution log.

use crate::recording::{Recording, argument, assert_says, check_all};
use crate::support::{Guest, GuestRun, workload, workload_with};
use object::{Object, ObjectSymbol};
use serde_json::json;

#[test]
fn system_calls() {
    workload_with("uname32", "uname32", &["-m32", "-static", "-nostdlib"]);
    let script = r#"
        freeze_symbols
        rec uname -s newuname -- uname
        rec where -s openat --where 'filename ~ "*missing" || dfd != -100' -- scenarios opens
        rec odd -s readv,rt_sigreturn,clone,execveat,exit_group -- scenarios odd
        rec all -s all -- scenarios opens
        rec count -s getpgid --count 5 -- scenarios numbers 2000
        rec filter -s uname --filter __do_sys_newuname -- uname
        rec timing -s getpgid --cycles --psb-period 2K --no-return-compression -- scenarios numbers 50
        rec alone32 -s uname -- uname32
        rec missed32 -s uname -- sh -c uname32
        rec mixed -s uname,read --compat -- sh -c 'uname32; exec 9<&0 9<&-'
        mount -t tmpfs none /sys/kernel/tracing/events/syscalls
        rec raw -s getpgid,stat -- scenarios numbers 3
    "#;
    let checks = [
        all_decoders_agree,
        conditions,
        odd_endings,
        all_calls,
        count,
        filter,
        timing,
        compat,
        raw,
    ];
    check_all(Guest::new().workloads(&["scenarios"]).with_log(), script, &checks);
}

fn all_decoders_agree(run: &GuestRun) {
    let recording = Recording::of(run, "uname").whole(1).exact().exact_in_perf();
    assert_eq!(recording.step.stdout, "Linux\n");
    assert_eq!(
        (&recording.report["emulated"], &recording.windows()[0]["name"]),
        (&json!(true), &json!("newuname"))
    );
    if cfg!(feature = "libipt") {
        recording.log().assert_equals(&recording.addresses(&["--engine", "libipt"]));
    }
}

fn conditions(run: &GuestRun) {
    let recording = Recording::of(run, "where").whole(2).exact();
    assert_eq!(recording.column("ret"), [-libc::ENOENT, -libc::EBADF]);
}

fn odd_endings(run: &GuestRun) {
    let recording = Recording::of(run, "odd").exact().exact_in_perf();
    let names = ["readv", "rt_sigreturn", "readv", "clone", "exit_group", "execveat", "exit_group"];
    assert_eq!(recording.column("name"), names);
    let (restart, child) = (-512, &recording.windows()[4]["tid"]);
    assert_eq!(
        json!(recording.column("ret")),
        json!([restart, libc::SYS_readv, 1, child, null, 0, null])
    );
    let returned = recording.windows().iter().filter(|window| window["name"] != "exit_group");
    returned.for_each(|window| assert_eq!(window["complete"], true, "{window}"));
}

fn all_calls(run: &GuestRun) {
    let names = Recording::of(run, "all").exact().column("name");
    assert_eq!(names[names.len() - 4..], ["openat", "openat", "openat", "exit_group"]);
    assert!(names.contains(&json!("brk")), "{names:?}");
}

fn count(run: &GuestRun) {
    assert_eq!(Recording::of(run, "count").whole(5).exact().numbers(), [0, 1, 2, 3, 4]);
}

fn filter(run: &GuestRun) {
    let recording = Recording::of(run, "filter").exact().exact_in_perf();
    let function = recording.extent_of("__do_sys_newuname");
    assert!(recording.log().addresses().iter().all(|address| function.contains(address)));
    assert_eq!(recording.column("ret"), [0]);
}

fn timing(run: &GuestRun) {
    let recording = Recording::of(run, "timing").whole(50).exact().exact_in_perf();
    let mut dump = crate::support::ptslice();
    let packets = crate::support::stdout_of(dump.args(["dump", "--packets"]).arg(&recording.path));
    let count =
        |name| packets.to_uppercase().split_whitespace().filter(|&word| word == name).count();
    assert!(count("CYC") > 50 && count("PSB") > 5, "{} {}", count("CYC"), count("PSB"));
}

fn compat(run: &GuestRun) {
    let alone = Recording::of(run, "alone32").whole(2).exact();
    assert_eq!(
        json!([alone.column("name"), alone.column("ret")]),
        json!([["newuname", "newuname"], [0, -14]])
    );
    assert_says(&run.step("missed32").ok().stderr, &["32-bit", "--compat"]);
    // The shell's close has the number of a 32-bit read, and must open no window.
    let mixed = Recording::of(run, "mixed").exact();
    let names = mixed.column("name");
    assert_eq!(names.iter().filter(|&name| name == "newuname").count(), 2);
    assert!(names.iter().all(|name| name == "newuname" || name == "read"), "{names:?}");
    assert!(!mixed.ran("sys_close"));
}

fn raw(run: &GuestRun) {
    let recording = Recording::of(run, "raw").whole(3).exact().exact_in_perf();
    assert_eq!(
        (recording.numbers(), recording.column("name")),
        (vec![0, 1, 2], vec![json!("getpgid"); 3])
    );
    assert!(!run.read("raw.data/ptslice.jsonl").contains("\"syscalls:"));
}

#[test]
fn functions_tracepoints_and_breakpoints() {
    workload_with("scenarios", "scenarios-pie", &[]);
    let script = r#"
        rec kprobe -f do_sys_openat2 --where 'dfd == -100' -- scenarios opens
        rec nested -f do_sys_openat2,path_openat -- scenarios opens
        freeze_symbols
        rec tracepoint --start 'raw_syscalls:sys_enter if id == 121' --stop raw_syscalls:sys_exit -- scenarios numbers 4
        rec uprobe -f scenarios-pie:compute --user -- sh -c 'scenarios-pie functions 3; true'
        address() { nm "$(command -v scenarios)" | awk -v name="$1" '$3 == name {print "0x" $1}'; }
        rec written --start "mem:$(address opened)/4:w" --stop syscalls:sys_exit_getpgid -- scenarios watched 3
        rec executed --start mem:__x64_sys_getuid:x --stop mem:__x64_sys_getpgid:x -- scenarios watched 3
        rec userfilter -f scenarios:compute --user --filter scenarios:fibonacci -- scenarios functions
        rec typo -f do_sys_opneat2 -- true
        cat /sys/kernel/tracing/dynamic_events > probes
    "#;
    let checks = [kprobe, tracepoint, uprobe, breakpoints, no_probe_stays];
    check_all(Guest::new().workloads(&["scenarios"]).with_log(), script, &checks);
}

fn kprobe(run: &GuestRun) {
    let recording = Recording::of(run, "kprobe").whole(2).exact().exact_in_perf();
    assert_eq!(recording.column("name"), ["do_sys_openat2"; 2]);
    assert_eq!(recording.column("ret"), [3, -libc::ENOENT]);
    let nested = Recording::of(run, "nested").whole(3).exact();
    assert_eq!(nested.column("ret"), [3, -libc::ENOENT, -libc::EBADF]);
}

fn tracepoint(run: &GuestRun) {
    let recording = Recording::of(run, "tracepoint").whole(4).exact().exact_in_perf();
    assert_eq!(recording.column("ret"), [-libc::ESRCH; 4]);
}

fn uprobe(run: &GuestRun) {
    let recording = Recording::of(run, "uprobe").whole(3).exact().exact_in_perf();
    assert_eq!(
        recording.windows().iter().map(|window| argument(window, 0)).collect::<Vec<_>>(),
        [5, 6, 7]
    );
    assert_eq!(recording.column("ret"), [5, 8, 13]);
    assert!(recording.ran("fibonacci") && recording.ran("strto"));
    // The filter leaves only one small function, of the several that the window runs.
    let traced = Recording::of(run, "userfilter").exact().log().addresses();
    let program = std::fs::read(workload("scenarios")).unwrap();
    let program = object::File::parse(&*program).unwrap();
    let function = program.symbol_by_name("fibonacci").unwrap();
    let extent = function.address()..function.address() + function.size();
    assert!(!traced.is_empty() && traced.iter().all(|address| extent.contains(address)));
}

fn breakpoints(run: &GuestRun) {
    for (name, inside, outside) in
        [("written", "getpgid", "getuid"), ("executed", "getuid", "getpgid")]
    {
        let recording = Recording::of(run, name).exact().exact_in_perf();
        Recording::of(run, name).whole(3);
        let executed = recording.log().addresses();
        let calls = |call| {
            let start = recording.extent_of(&format!("__x64_sys_{call}")).start;
            executed.iter().filter(|&&address| address == start).count()
        };
        assert_eq!((calls(inside), calls(outside)), (3, 0), "{name}");
    }
}

fn no_probe_stays(run: &GuestRun) {
    assert_eq!(run.step("typo").status, 2);
    assert_says(&run.step("typo").stderr, &["did you mean do_sys_openat2?"]);
    assert_eq!(run.read("probes"), "");
}
