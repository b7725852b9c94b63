//! Every call whole, while threads block, migrate, fork and exec on two CPUs.

use crate::recording::{Check, Recording, argument, check_all};
use crate::support::{Guest, GuestRun};
use std::collections::BTreeMap;

fn check_on_two_cpus(guest: Guest, script: &str, checks: &[Check]) {
    // The files come back several times faster once the second CPU is gone.
    let script = format!("freeze_symbols\n{script}\necho 0 > /sys/devices/system/cpu/cpu1/online");
    check_all(
        guest.flags(["--cpus", "2"]).workloads(&["migrate_load", "scenarios"]),
        &script,
        checks,
    );
}

#[test]
fn migrating_calls_of_a_command() {
    let script = "for run in 1 2 3 4 5; do rec run$run -s readv -- migrate_load; done";
    check_on_two_cpus(Guest::new(), script, &[five_whole_runs]);
}

#[test]
fn migrating_calls_on_the_whole_machine() {
    let script = "for run in 1 2 3 4 5; do rec run$run -s readv -a -- migrate_load; done";
    check_on_two_cpus(Guest::new(), script, &[five_whole_runs]);
}

fn five_whole_runs(run: &GuestRun) {
    (1..=5).for_each(|number| every_readv(Recording::of(run, &format!("run{number}")), 64));
}

/// The workload names its threads, and call `i` of each returns `i + 1`.
fn every_readv(recording: Recording<'_>, calls: i64) {
    let recording = recording.whole(5 * calls as usize);
    let mut results = BTreeMap::<_, Vec<_>>::new();
    for window in recording.windows() {
        results.entry(window["tid"].to_string()).or_default().push(window["ret"].as_i64().unwrap());
        assert_eq!(argument(window, 2), 1);
    }
    let output = &recording.step.stdout;
    let threads = output.lines().filter_map(|line| line.strip_prefix("tid=")?.split(' ').next());
    assert_eq!(results, threads.map(|tid| (tid.to_owned(), (1..=calls).collect())).collect());
    let moved: i64 = output.trim().rsplit('=').next().unwrap().parse().unwrap();
    assert!(moved >= calls, "too few calls migrated to show anything: {output}");
}

#[test]
fn other_targets() {
    let script = r#"
        rec logged -s readv -- migrate_load 8
        rec wide -s readv -a -- migrate_load 8
        rec spawn -s execve -- scenarios spawn 3
        rec usurper -s execve -- scenarios usurper
        rec one_cpu -s getpgid -C 1 -- sh -c 'taskset 1 scenarios numbers 2; taskset 2 scenarios numbers 3'
        rec itself -s writev,poll -a --duration 1
        mkfifo /dev/shm/go
        attach() {
            scenarios server 4 < /dev/shm/go > "$1.server" & server=$!
            exec 9> /dev/shm/go
            await "grep -q ready $1.server"
            echo $server > "$1.pid"
            rec "$1" -s getpgid "$2" $server &
            await "grep -q Ctrl-C $1.stderr"
            echo >&9
            exec 9>&-
            wait
        }
        attach process -p
        attach thread -t
    "#;
    let checks = [exact_across_cpus, fork_and_exec, chosen_cpus, running_tasks];
    check_on_two_cpus(Guest::new().with_log(), script, &checks);
}

fn exact_across_cpus(run: &GuestRun) {
    every_readv(Recording::of(run, "logged").exact(), 8);
    every_readv(Recording::of(run, "wide").exact(), 8);
}

fn fork_and_exec(run: &GuestRun) {
    let counted = run.step("spawn").stdout.lines().count();
    let results = Recording::of(run, "spawn").whole(counted).column("ret");
    let count = |result: i32| results.iter().filter(|&found| found == result).count();
    assert_eq!((count(0), count(-libc::ENOENT)), (14, 14));
    assert_eq!(Recording::of(run, "usurper").whole(1).exact().column("ret"), [0]);
}

fn chosen_cpus(run: &GuestRun) {
    assert_eq!(Recording::of(run, "one_cpu").whole(3).exact().numbers(), [0, 1, 2]);
    // Only the recorder makes these calls, and tracing them would feed on itself.
    assert_eq!(Recording::of(run, "itself").windows().len(), 0);
}

fn running_tasks(run: &GuestRun) {
    let pid = |name| run.read(&format!("{name}.pid")).trim().parse::<i32>().unwrap();
    let process = Recording::of(run, "process").whole(12).exact();
    assert_eq!(process.column("pid"), [pid("process"); 12]);
    let thread = Recording::of(run, "thread").whole(4).exact();
    assert_eq!(
        (thread.column("tid"), thread.numbers()),
        (vec![pid("thread").into(); 4], vec![0, 1, 2, 3])
    );
}
