//! perf's clock, and the others beside it.

use crate::*;

#[test]
fn clock_brackets_the_time_of_perfs_own_sample() {
    let Some(_) = host_methods().first() else { return };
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
fn a_million_readings_of_perfs_clock_make_hardly_a_system_call() {
    if std::env::var_os("READ_THE_CLOCK").is_some() {
        return assert!((0..1_000_000).map(|_| ptslice::perf_now().unwrap()).is_sorted());
    }
    let Some(method) = host_methods().first() else { return };
    let mut command = stat(method, "-s all --json");
    command
        .arg(std::env::current_exe().unwrap())
        .arg("a_million_readings")
        .env("READ_THE_CLOCK", "1");
    let report = report_of(&mut command);
    assert!(number(row(&report, "perf_event_open"), "/calls") > 0);
    assert!(
        rows(&report).iter().map(|row| number(row, "/calls")).sum::<u64>() < 5_000,
        "{report:#}"
    );
}
