//! Buffers and disks that fill, the flight recorder, and recorders that are stopped.

use crate::recording::{Recording, assert_says, check_all};
use crate::support::{Guest, GuestRun};
use serde_json::Value;

#[test]
fn what_is_lost_is_said_and_the_rest_decodes() {
    let script = r#"
        freeze_symbols
        rec tiny -s getpgid --buffer 16K -- scenarios starve 300
        rec samples -s getpgid --sample-buffer 16K -- scenarios starve 300
        rec error -s getpgid --buffer 16K --snapshot-error=ESRCH -- scenarios incident 300
        rec slow -s nanosleep --snapshot-slower 500ms -- scenarios incident 3
        rec exit -s getpgid --snapshot -- scenarios numbers 7
        signal() { name=$1; signal=$2; shift 2; rec "$name" -s getpgid "$@" -- \
            sh -c "scenarios numbers 7; kill -$signal \$PPID; exec sleep 9999"; }
        signal usr2 USR2 --snapshot
        signal interrupted INT
        rec killed -s getpgid -- sh -c 'scenarios numbers 7; echo $PPID > killed.pid; exec sleep 9999' &
        await 'test -s killed.pid && ptslice decode killed.data | grep -q " 7 complete"'
        kill -KILL "$(cat killed.pid)"
        wait

        mkdir /dev/shm/small
        mount -t tmpfs -o size=$(($(du -sk exit.data | cut -f1) + 500))k none /dev/shm/small
        step full ptslice record --no-report -o /dev/shm/small/data --buffer 128K -s getpgid -- scenarios numbers 100000
        cp -r /dev/shm/small/data full.data
    "#;
    let checks = [
        tiny_buffer,
        lost_samples,
        snapshot_on_error,
        other_snapshots,
        stopped_recorders,
        full_disk,
    ];
    check_all(Guest::new().workloads(&["scenarios"]).with_log(), script, &checks);
}

/// The number that a warning starts with.
fn warned_count(recording: &Recording<'_>, words: &str) -> usize {
    assert_says(&recording.step.stderr, &[words]);
    let line = recording.step.stderr.lines().find(|line| line.contains(words)).unwrap();
    line.split(' ').nth(1).unwrap().replace(',', "").parse().unwrap()
}

/// Each of the 900 calls has a window or is counted as missed, and the last ones are whole again.
fn accounts_for_every_call(recording: &Recording<'_>) {
    let missed = warned_count(recording, "have no window");
    assert_eq!(recording.windows().len() + missed, 900);
    let numbers = recording.numbers();
    assert!(
        missed > 0 && numbers.is_sorted() && numbers.ends_with(&[897, 898, 899]),
        "{numbers:?}"
    );
    assert!(recording.column("complete").iter().rev().take(100).all(|complete| complete == true));
}

fn tiny_buffer(run: &GuestRun) {
    let recording = Recording::of(run, "tiny");
    accounts_for_every_call(&recording);
    assert!(warned_count(&recording, "trace buffer was full") > 0);
    assert!(recording.report["totals"]["gaps"].as_u64().unwrap() > 0);
    let executed = recording.log().addresses();
    let (mut rest, decoded) = (executed.iter(), recording.addresses(&[]));
    assert!(
        decoded.lines().all(|line| rest.any(|&at| at == u64::from_str_radix(line, 16).unwrap()))
    );
    assert!(decoded.lines().count() > executed.len() * 9 / 10);
}

fn lost_samples(run: &GuestRun) {
    let recording = Recording::of(run, "samples").exact();
    accounts_for_every_call(&recording);
    assert!(warned_count(&recording, "--sample-buffer") > 0);
}

fn snapshot_on_error(run: &GuestRun) {
    let recording = Recording::of(run, "error");
    assert_says(&recording.step.stderr, &["failed with ESRCH"]);
    let windows = recording.windows();
    assert!((10..300).contains(&windows.len()), "{} windows", windows.len());
    // The buffer may begin in the middle of a call.
    assert!(windows[1..].iter().all(|window| window["complete"] == true));
    assert_eq!(windows.last().unwrap()["ret"], -libc::ESRCH);
    let decoded: Vec<_> =
        recording.addresses(&[]).lines().map(|l| u64::from_str_radix(l, 16).unwrap()).collect();
    assert!(recording.log().addresses().ends_with(&decoded));
}

fn other_snapshots(run: &GuestRun) {
    let slow = Recording::of(run, "slow");
    // On a busy host an earlier sleep can take that long too.
    let is_slow = |window: &Value| {
        let [start, end] = ["start_ns", "end_ns"].map(|key| window[key].as_u64().unwrap());
        assert_eq!(window["complete"], true, "{window}");
        end - start > 500_000_000
    };
    assert!(slow.windows().iter().any(is_slow));
    assert_says(&slow.step.stderr, &["took "]);
    for name in ["exit", "usr2"] {
        Recording::of(run, name).whole(7).exact().exact_in_perf();
    }
}

fn stopped_recorders(run: &GuestRun) {
    Recording::of(run, "interrupted").whole(7).exact().exact_in_perf();
    let killed = Recording::left_by(run, "killed").exact();
    assert_eq!(killed.step.status, 128 + libc::SIGKILL);
    assert_eq!(
        (killed.numbers(), killed.column("complete")),
        ((0..7).collect(), vec![true.into(); 7])
    );
}

fn full_disk(run: &GuestRun) {
    let recording = Recording::left_by(run, "full");
    assert_eq!(recording.step.status, 2);
    assert_says(&recording.step.stderr, &["No space left"]);
    assert_eq!(recording.numbers()[..100], (0..100).collect::<Vec<_>>());
    assert_eq!(recording.column("complete")[..100], [true; 100]);
}
