//! Buffers and disks that fill, the flight recorder, and recorders that are stopped.

use crate::recording::{Recording, assert_says, check_all};
use crate::support::{Guest, GuestRun, ptslice, stdout_of};
use serde_json::Value;

#[test]
fn what_is_lost_is_said_and_the_rest_decodes() {
    let script = r#"
        freeze_symbols
        rec tiny -s getpgid --buffer 16K -- scenarios starve 300
        rec samples -s getpgid --sample-buffer 16K -- scenarios starve 300
        rec last -s getpgid --sample-buffer 16K -- \
            sh -c 'echo $$ $PPID > last.pids; kill -STOP $PPID; exec scenarios numbers 300' &
        await 'read -r command recorder < last.pids && grep -q zombie /proc/$command/status'
        kill -CONT "$recorder"
        wait
        echo 6.15.0 > /dev/shm/release
        mount --bind /dev/shm/release /proc/sys/kernel/osrelease
        rec before_6_16 -s getpgid --buffer 16K -- scenarios starve 300
        umount /proc/sys/kernel/osrelease
        step soft_limit prlimit --nofile=12: ptslice record -o soft_limit.data -s getpgid -- sh -c 'ulimit -Sn'
        step hard_limit prlimit --nofile=24 ptslice record -o hard_limit.data -s getpgid -- true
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
        step no_room ptslice record -o /dev/shm/small/data -s getpgid -- scenarios numbers 1
        diff -r /dev/shm/small/data full.data
        ls -A /dev/shm/small > no_room.files
        mount -o remount,size=200m /dev/shm/small
        step retry sh -c 'ptslice record -o /dev/shm/small/data -s getpgid -- scenarios numbers 2 > /dev/full 2>&1'
        diff -r /dev/shm/small/data.old full.data
        cp -r /dev/shm/small/data retry.data
    "#;
    let checks = [
        tiny_buffer,
        lost_samples,
        lost_at_the_end,
        open_files,
        snapshot_on_error,
        other_snapshots,
        stopped_recorders,
        full_disk,
        no_room_to_begin,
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
/// A full buffer may stop the triggers, or only the trace, and the kernel doesn't always flag it.
fn accounts_for_every_call(recording: &Recording<'_>) {
    let said = &recording.step.stderr;
    let missed =
        if said.contains("have no window") { warned_count(recording, "have no window") } else { 0 };
    assert_eq!(recording.windows().len() + missed, 900, "{said}");
    assert!(recording.report["totals"]["complete"].as_u64().unwrap() < 900);
    assert!(said.contains("buffer was full"), "{said}");
    let numbers = recording.numbers();
    assert!(numbers.is_sorted() && numbers.ends_with(&[897, 898, 899]), "{numbers:?}");
    assert!(recording.column("complete").iter().rev().take(100).all(|complete| complete == true));
}

fn tiny_buffer(run: &GuestRun) {
    // The kernel is the same, but the recorder restarts the trace as an older one needs it.
    accounts_for_every_call(&Recording::of(run, "before_6_16"));
    let recording = Recording::of(run, "tiny");
    accounts_for_every_call(&recording);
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

/// The kernel itself reports no loss that nothing follows.
fn lost_at_the_end(run: &GuestRun) {
    let recording = Recording::of(run, "last");
    let missed = warned_count(&recording, "have no window");
    assert!(missed > 0 && recording.windows().len() + missed == 300);
    assert!(warned_count(&recording, "--sample-buffer") >= 2 * missed);
    let records = stdout_of(ptslice().args(["dump", "--records"]).arg(&recording.path));
    assert_eq!(records.matches("LOST").count(), 1, "{records}");
}

fn open_files(run: &GuestRun) {
    assert_eq!(Recording::of(run, "soft_limit").step.stdout.trim(), "12");
    let refused = run.step("hard_limit");
    assert_eq!(refused.status, 3);
    assert_says(&refused.stderr, &["the limit is 24", "ulimit -n"]);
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

/// The script has compared the earlier recording with its copy.
fn no_room_to_begin(run: &GuestRun) {
    let refused = run.step("no_room");
    assert_eq!((refused.status, run.read("no_room.files").as_str()), (2, "data\n"));
    assert_says(&refused.stderr, &["No space left"]);
    // Nothing could be printed, neither on stdout nor on stderr.
    assert_eq!(Recording::left_by(run, "retry").column("complete"), [true; 2]);
}
