//! Calls that get no window, and the cause that the report gives for each.

use crate::recording::{Recording, assert_says, check_all};
use crate::support::{Guest, GuestRun, ptslice};

#[test]
fn a_call_without_a_window_is_explained() {
    let script = r#"
        freeze_symbols
        entry=syscalls/sys_enter_getpgid
        rec refused -s getpgid -- unseen 2 refuse 1 fork 2
        rec only_refused -s all -a -- unseen trap 3
        rec both -s getpgid,clone,execve -- unseen hide=$entry 4 refuse 3
        rec unmatched -s getpgid --where 'pid == 7' -- unseen 4 refuse 2
        rec first_exec -s execve -- unseen
        rec briefly -s getpgid -- unseen 2 hide=$entry 5

        attached() { name=$1; program=$2; shift 2; step "$name" unseen "$program" -- \
            ptslice record --no-report -o "$name.data" "$@" -- unseen 5; }
        attached hidden hide=$entry -s getpgid
        attached passed pass=$entry -s getpgid
        attached hidden_helpers hide=raw_syscalls/sys_exit -s getpgid,getsid,sync

        mkfifo /dev/shm/go /dev/shm/done
        (read -r _ < /dev/shm/go; unseen 4; echo > /dev/shm/done) &
        step contained unshare --pid --fork --mount-proc ptslice record --no-report -o contained.data \
            -s getpgid -a -- sh -c 'echo > /dev/shm/go; unseen 3; read -r _ < /dev/shm/done'
    "#;
    let checks = [refused_by_seccomp, hidden_by_bpf, not_asked_for, outside_the_namespace];
    check_all(Guest::new().workloads(&["unseen"]), script, &checks);
}

/// The recorder's messages, all of which a later decode must repeat.
#[track_caller]
fn warnings(recording: &Recording<'_>) -> String {
    let output = ptslice().arg("decode").arg(&recording.path).output().unwrap();
    let report = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    let lines = recording.step.stderr.lines().filter_map(|line| line.strip_prefix("warning: "));
    let lines: Vec<_> = lines.collect();
    assert_says(&report, &lines);
    assert!(!report.contains("not made"), "{report}");
    lines.join("\n")
}

fn refused_by_seccomp(run: &GuestRun) {
    let refused = Recording::of(run, "refused");
    assert_eq!(refused.column("complete"), [true; 2]);
    assert_eq!(
        warnings(&refused),
        "no window for 3 calls of getpgid with EPERM: seccomp or a ptrace tracer refused the call before it began"
    );
    let trapped = warnings(&Recording::of(run, "only_refused"));
    assert_says(&trapped, &["no window for 3 calls of getpgid: seccomp"]);
    let both = warnings(&Recording::of(run, "both"));
    assert_says(
        &both,
        &["no window for 4 calls: ", "BPF", "no window for at least 3 calls: seccomp"],
    );
}

fn hidden_by_bpf(run: &GuestRun) {
    let briefly = Recording::of(run, "briefly");
    assert_eq!(briefly.windows().len(), 2);
    assert_says(&warnings(&briefly), &["no window for 5 calls: ", "BPF program"]);
    assert!(!warnings(&briefly).contains("seccomp"));

    let program = ["BPF program on syscalls:sys_enter_getpgid", "stranger"];
    let hidden = warnings(&Recording::of(run, "hidden"));
    assert_says(&hidden, &program);
    assert!(hidden.ends_with("no window for 5 calls: that BPF program hid the entry"), "{hidden}");

    let passed = Recording::of(run, "passed");
    assert_eq!(passed.column("complete"), [true; 5]);
    assert_says(&warnings(&passed), &program);
    assert!(!warnings(&passed).contains("no window for"));

    let helpers = Recording::of(run, "hidden_helpers");
    assert_eq!(helpers.column("complete"), [true; 5]);
    assert_says(&warnings(&helpers), &["BPF program on raw_syscalls:sys_exit", "run on"]);
}

fn not_asked_for(run: &GuestRun) {
    let unmatched = warnings(&Recording::of(run, "unmatched"));
    assert_says(&unmatched, &["at least 2 calls: seccomp", "4 calls: --where matched none"]);
    let exec = warnings(&Recording::of(run, "first_exec"));
    assert_says(&exec, &["1 call: the entry came before the recording"]);
}

fn outside_the_namespace(run: &GuestRun) {
    let contained = Recording::of(run, "contained");
    assert_eq!(contained.column("complete"), [true; 3]);
    assert_eq!(
        warnings(&contained),
        "4 calls of tasks outside this pid namespace have no window; record on the host to get them"
    );
}
