use crate::support::fixture;
use crate::{capture, run};

#[test]
fn a_missing_file_is_traced_to_its_negative_dentry() {
    let trace = fixture("openat");
    run("why", &[&trace], "-w 2")
        .exits(0)
        .says("ENOENT was made in ")
        // The jump after the test of the dentry's type, not the later one around `mntput`.
        .says("decided by  step_into_slowpath+0x12d  je")
        .says("inferred")
        .says("emulated");
    let answer = run("why", &[&trace], "-w 1 --json").exits(0).json();
    assert!(answer["errno"].is_null() && answer["function"].is_null());
    run("why", &[&fixture("uname")], "").exits(2).says("no failed call");
}

#[test]
#[ignore = "needs ../shared"]
fn a_missing_file_is_traced_through_a_preemption() {
    let trace = capture("openat");
    let answer = run("why", &[&trace], "-w 1 --json").exits(0).json();
    assert_eq!([&answer["errno"], &answer["function"]], ["ENOENT", "step_into_slowpath"]);
    assert_eq!(answer["chain"][0], "__x64_sys_openat");
}

/// Each function has `-ERRNO` for the workload's case in Linux 7.3's source, itself or in what it inlines.
#[test]
#[ignore = "needs ../shared"]
fn fifteen_failures_are_traced_to_their_functions() {
    let trace = capture("failing");
    let expected = [
        "ENOENT step_into_slowpath",
        "EBADF __x64_sys_close",
        "EBADF vfs_read",
        "EAGAIN anon_pipe_read",
        "EEXIST lookup_one_qstr_excl",
        "ENOTEMPTY shmem_rmdir",
        "ENOTDIR path_lookupat",
        "ESPIPE ksys_lseek",
        "EFAULT __do_sys_newuname",
        "ESRCH kill_pid_info_type",
        "ELOOP pick_link",
        "EISDIR may_open",
        "EINVAL do_mmap",
        "ECHILD __do_wait",
        "EACCES generic_permission",
    ];
    let answers = run("why", &[&trace], "--json").exits(0).objects();
    let found = answers.iter().map(|answer| format!("{} {}", answer["errno"], answer["function"]));
    assert_eq!(found.map(|text| text.replace('"', "")).collect::<Vec<_>>(), expected);
    // `if (!simple_empty(dentry)) return -ENOTEMPTY;`
    assert_eq!(answers[5]["decision"]["tested"], "simple_empty");
    assert_eq!(answers[8]["faulted_in"], "rep_movs_alternative");
    // `if (!len) return -EINVAL;`, with the move hoisted above the branch.
    assert!(answers[12]["decision"]["offset"].as_u64() > answers[12]["made"]["offset"].as_u64());
    // `wo->notask_error = -ECHILD;` comes first of all, and no single branch keeps it.
    assert!(answers[13]["decision"].is_null());
}

#[test]
fn a_command_needs_a_guest_and_a_guest_needs_a_command() {
    run("why", &[], "-- cat /nonexistent").exits(2).says("add --vm");
    run("why", &[], "--vm").exits(2).says("give it after --");
    run("why", &[&fixture("openat")], "--vm -- true").exits(2).says("give it after --");
    let after_dashes = format!("-w 2 -- {}", fixture("openat").display());
    run("why", &[], &after_dashes).exits(0).says("ENOENT was made in ");
}
