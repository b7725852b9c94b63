//! BPF trampolines, both privilege levels, PID namespaces, and calls and CPUs that come and go.

use crate::support::recording::{Recording, check_all};
use crate::support::{Guest, GuestRun};
use crate::undisturbed_own;
use serde_json::json;

#[test]
fn trampolines_and_user_code() {
    let script = r#"
        rec hooked -s getpgid -- sh -c 'scenarios numbers 20
            hooked fentry __x64_sys_getpgid scenarios numbers 20
            hooked fexit __x64_sys_getpgid hooked fexit find_task_by_vpid scenarios numbers 20'
        freeze_symbols
        rec function -f scenarios:compute --user-and-kernel -- scenarios functions 2
        rec span --start syscalls:sys_enter_getuid --stop syscalls:sys_exit_getpgid --user-and-kernel -- \
            scenarios watched 2
    "#;
    let guest = Guest::new().workloads(&["scenarios", "hooked"]).with_log();
    check_all(guest, script, &[bpf_trampolines, user_and_kernel]);
}

/// The first 20 calls have no hook, the next 20 an fentry program, and the last 20 two fexit programs.
fn bpf_trampolines(run: &GuestRun) {
    let recording = Recording::of(run, "hooked").whole(60).exact();
    let least = |calls: &[serde_json::Value], class: &str| {
        calls.iter().map(|call| call["instructions"][class].as_u64().unwrap()).min().unwrap()
    };
    let tracer: Vec<_> =
        recording.windows().chunks(20).map(|calls| least(calls, "tracer")).collect();
    assert!(tracer[0] < tracer[1] && tracer[1] < tracer[2], "{tracer:?}");
    let own: Vec<_> = recording.windows().chunks(20).map(|calls| least(calls, "own")).collect();
    assert_eq!(own, [own[0]; 3]);
    assert!(undisturbed_own(&recording).iter().all(|&count| count == own[0]));
}

fn user_and_kernel(run: &GuestRun) {
    let function = Recording::of(run, "function").whole(2).exact();
    assert_eq!(function.column("ret"), [5, 8]);
    assert!(function.ran("fibonacci") && function.ran("uprobe"));
    let span = Recording::of(run, "span").whole(2).exact().exact_in_perf();
    assert!(["__x64_sys_getuid", "watched", "__x64_sys_getpgid"].iter().all(|name| span.ran(name)));
    assert_eq!(
        span.log().outside_windows(&span.path).len(),
        span.report["totals"]["outside_windows"]
    );
}

#[test]
fn two_cpus_that_calls_and_namespaces_share() {
    let script = r#"
        freeze_symbols
        rec unfollowed -s readv,getpgid --no-follow -- edges migrating call
        rec one_cpu -s readv -C 0 -- edges migrating
        rec softirqs --start irq:softirq_entry --stop irq:softirq_exit -a --no-follow --count 8
        rec around -s getpgid -- unshare --pid --fork sh -c 'scenarios numbers 1; scenarios numbers 2'
        step within unshare --pid --fork --mount-proc \
            ptslice record --no-report -o within.data -s readv -- migrate_load 4
        online=/sys/devices/system/cpu/cpu1/online
        replug="taskset 2 scenarios numbers 1; echo 0 > $online; echo 1 > $online; taskset 2 scenarios numbers 2"
        rec replugged -s getpgid -- sh -c "$replug"
        echo 0 > $online
    "#;
    let guest =
        Guest::new().flags(["--cpus", "2"]).workloads(&["edges", "scenarios", "migrate_load"]);
    let checks = [no_follow, call_leaves_its_cpu, pid_namespaces, cpu_goes_and_returns];
    check_all(guest.with_log(), script, &checks);
}

fn no_follow(run: &GuestRun) {
    let recording = Recording::of(run, "unfollowed").exact();
    assert_eq!(
        json!([recording.column("ret"), recording.column("complete")]),
        json!([[1, -3], [false, true]])
    );
    assert_eq!(recording.windows()[0]["problems"][0]["cause"], "untraced");
    let softirqs = Recording::of(run, "softirqs").whole(8).exact();
    assert_eq!(softirqs.column("name"), ["irq:softirq_entry"; 8]);
}

fn call_leaves_its_cpu(run: &GuestRun) {
    assert_eq!(Recording::of(run, "one_cpu").exact().column("complete"), [false]);
}

/// Ids are those of the recorder's namespace.
fn pid_namespaces(run: &GuestRun) {
    let around = Recording::of(run, "around").whole(3).exact();
    let pids: Vec<_> = around.column("pid").iter().map(|pid| pid.as_u64().unwrap()).collect();
    assert!(pids[0] > 3 && pids[0] < pids[1] && pids[1] == pids[2], "{pids:?}");

    let within = Recording::of(run, "within").whole(20).exact();
    let threads =
        within.step.stdout.lines().filter_map(|line| line.strip_prefix("tid=")?.split_once(' '));
    let results = threads.map(|(tid, _)| {
        let own =
            within.windows().iter().filter(|window| window["tid"].as_u64() == tid.parse().ok());
        own.map(|window| window["ret"].as_i64().unwrap()).collect::<Vec<_>>()
    });
    assert_eq!(results.collect::<Vec<_>>(), [[1, 2, 3, 4]; 5]);
}

/// A command's events outlive a CPU.
fn cpu_goes_and_returns(run: &GuestRun) {
    let command = Recording::of(run, "replugged").exact();
    assert_eq!(
        (command.numbers(), command.column("complete")),
        (vec![0, 0, 1], vec![json!(true); 3])
    );
}
