//! `decode -s` on stock recordings that have samples and tracepoints, but no Intel PT.

use crate::*;
use tempfile::TempDir;

const UNAME: &str = "-e syscalls:sys_enter_newuname -e syscalls:sys_exit_newuname";

fn record(flags: &str, command: &[&OsStr]) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    let flags = format!("record -q --no-bpf-event -N -m 8M -o perf.data {flags} --");
    outputs(perf_command().args(flags.split(' ')).args(command).current_dir(&directory));
    directory
}

fn decode(directory: &TempDir, flags: &str) -> Command {
    let mut command = support::ptslice();
    command.arg("decode").args(flags.split(' ')).current_dir(directory);
    command
}

#[test]
#[ignore = "needs root"]
fn each_threads_own_tracepoints_switch_its_samples() {
    let named = "-e syscalls:sys_enter_readv -e syscalls:sys_exit_readv";
    let raw = "-e raw_syscalls:sys_enter -e raw_syscalls:sys_exit";
    for triggers in [named, raw, &format!("-g {raw} {named}")] {
        let directory =
            record(&format!("-e page-faults/period=1/ {triggers}"), &[KNOWN_ANSWER.as_os_str()]);
        let report = parse(&outputs(&mut decode(&directory, "-s readv --json")).0);
        let found = ["/totals/windows", "/totals/complete", "/profile/0/samples"]
            .map(|key| number(&report, key));
        assert_eq!(found, [120, 120, 480], "{triggers}: {report:#}");
    }
}

#[test]
#[ignore = "needs root"]
fn the_table_is_that_of_stat_profile() {
    let method = "bpf";
    let directory = record(&format!("-g -e page-faults/period=1/ {UNAME}"), &load("hot", "50"));
    let recorded = outputs(&mut decode(&directory, "-s uname")).0;
    let live = outputs(stat(method, "-s uname -e page-faults --profile").args(load("hot", "50"))).1;
    let table = recorded.split_once("samples inside the calls").unwrap().1;
    assert!(
        table.contains(" 50  ") && !table.contains("unknown") && live.contains(table),
        "{recorded}{live}"
    );
}

#[test]
#[ignore = "needs root"]
fn a_recording_that_cannot_give_a_profile_gets_one_line_on_why() {
    for (flags, cause) in [
        ("-e page-faults".to_owned(), "no Intel PT trace"),
        (UNAME.to_owned(), "no samples"),
        (
            "-e page-faults -e syscalls:sys_enter_newuname".to_owned(),
            "not both tracepoints of newuname",
        ),
        (format!("-c 3 -e page-faults {UNAME}"), "skip calls"),
    ] {
        let output = decode(&record(&flags, &load("hot", "9")), "-s uname").output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(message.contains(cause) && message.lines().count() == 1, "{flags}: {message}");
        assert_eq!(output.status.code(), Some(2));
    }
}
