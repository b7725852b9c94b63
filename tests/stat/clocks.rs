//! perf's clock, and the others beside it.

use crate::*;

#[test]
#[ignore = "needs root"]
fn clock_brackets_the_time_of_perfs_own_sample() {
    let directory = tempfile::tempdir().unwrap();
    let now = || support::stdout_of(support::ptslice().arg("clock")).trim().parse::<f64>().unwrap();
    let script = format!("{0} clock; exec {1} calls 1", support::PTSLICE, LOAD.display());
    let record = "record -q --no-bpf-event -B -N -o data -e syscalls:sys_enter_getpgid sh -c";
    let before =
        outputs(perf_command().args(record.split(' ')).arg(script).current_dir(&directory)).0;
    let after = now();
    let sample = outputs(
        perf_command().args("script -i data --ns -F time".split(' ')).current_dir(&directory),
    )
    .0;
    let [before, sample] =
        [before, sample].map(|time| time.trim().trim_end_matches(':').parse::<f64>().unwrap());
    assert!(before < sample && sample < after, "{before} {sample} {after}");
}

/// Runs itself again under `stat`.
#[test]
#[ignore = "needs root"]
fn a_million_readings_of_perfs_clock_make_hardly_a_system_call() {
    if std::env::var_os("READ_THE_CLOCK").is_some() {
        return assert!((0..1_000_000).map(|_| ptslice::perf_now().unwrap()).is_sorted());
    }
    let method = "bpf";
    let mut command = stat(method, "-s all --json");
    command
        .arg(std::env::current_exe().unwrap())
        .args(["--include-ignored", "a_million_readings"])
        .env("READ_THE_CLOCK", "1");
    let report = report_of(&mut command);
    assert!(number(row(&report, "perf_event_open"), "/calls") > 0);
    assert!(
        rows(&report).iter().map(|row| number(row, "/calls")).sum::<u64>() < 5_000,
        "{report:#}"
    );
}

static RECORDING: LazyLock<support::GuestRun> = LazyLock::new(|| {
    let script = "ptslice record -s getpgid -o trace -- stat_load stamped 20 > log";
    support::Guest::new().flags(["--cpus", "2"]).workloads(&["stat_load"]).run(script)
});

fn decode(flags: &str) -> Command {
    let mut command = support::ptslice();
    command.args(["decode", "trace"]).args(flags.split(' ')).current_dir(RECORDING.path("."));
    command
}

/// The program's readings of CLOCK_MONOTONIC before and after each call, as it wrote them.
fn stamps() -> Vec<String> {
    RECORDING.read("log").lines().map(|line| line.split(' ').next().unwrap().to_owned()).collect()
}

fn nanoseconds(stamp: &str) -> u64 {
    stamp.replace('.', "").parse().unwrap()
}

#[test]
fn each_window_lies_between_the_programs_own_readings() {
    let report = parse(&outputs(&mut decode("--clock monotonic --json")).0);
    let (windows, stamps) = (report["windows"].as_array().unwrap(), stamps());
    assert_eq!((windows.len(), stamps.len()), (20, 40));
    for (window, around) in windows.iter().zip(stamps.chunks(2)) {
        let times = [
            nanoseconds(&around[0]),
            number(window, "/start_ns"),
            number(window, "/end_ns"),
            nanoseconds(&around[1]),
        ];
        assert!(times.is_sorted(), "{times:?}");
    }
}

#[test]
fn a_range_and_marks_from_the_programs_log_find_their_windows() {
    let stamps = stamps();
    let flags = format!("--clock monotonic --marks log --time {}..{}", stamps[8], stamps[11]);
    let report = parse(&outputs(&mut decode(&format!("{flags} --json"))).0);
    let all = |list: &str, key: &str| {
        report[list].as_array().unwrap().iter().map(|item| item[key].clone()).collect::<Vec<_>>()
    };
    assert_eq!(all("windows", "id"), [5, 6]);
    assert_eq!(all("marks", "label"), ["before 4", "after 4", "before 5", "after 5"]);
    for (time, stamp) in all("marks", "time_ns").iter().zip(&stamps[8..]) {
        // It has been rounded to perf's clock and back.
        assert!(time.as_u64().unwrap().abs_diff(nanoseconds(stamp)) <= 1, "{time} {stamp}");
    }

    let listing = outputs(&mut decode(&format!("{flags} --windows"))).0;
    let order: Vec<_> = listing
        .lines()
        .filter_map(|line| {
            ["before", "getpgid", "after"].into_iter().find(|word| line.contains(word))
        })
        .collect();
    assert_eq!(order, ["before", "getpgid", "after"].repeat(2), "{listing}");
}
