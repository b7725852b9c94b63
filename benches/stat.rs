//! `cargo test --bench stat -- --nocapture`, as root: the cost of `stat` against `perf record`.

#[path = "../tests/support/mod.rs"]
mod support;

use nix::sys::resource::{UsageWho, getrusage};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

static LOAD: LazyLock<PathBuf> = LazyLock::new(|| support::workload("stat_load"));

const CALLS: u32 = 1_000_000;
const ROUNDS: usize = 5;
/// perf keeps only tracepoints in one group with the syscall tracepoints, on a machine with no PMU.
const COUNTERS: &str = "exceptions:page_fault_kernel,sched:sched_switch";

/// The CPU time that a write and an unwatched call took in the workload, in nanoseconds; that of
/// the tool and the workload together; and the seconds to the answer from the start and from the
/// workload's end.
type Figures = [f64; 5];

fn stat(method: &str, flags: &str) -> Command {
    let mut command = support::ptslice();
    command.args(["stat", "--method", method]).args(flags.split(' ')).arg("--");
    command
}

fn cpu_ns_of_children() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    [usage.user_time(), usage.system_time()]
        .iter()
        .map(|time| time.tv_sec() as f64 * 1e9 + time.tv_usec() as f64 * 1e3)
        .sum()
}

/// The answer is there once `report` has run, or else with the first line that `run` writes to stderr.
fn measure(run: &mut Command, report: Option<&mut Command>) -> Figures {
    let (start, cpu_before) = (Instant::now(), cpu_ns_of_children());
    let run = run
        .arg(&*LOAD)
        .args(["bench", &CALLS.to_string()])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = run.spawn().unwrap();
    let mut messages = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    let first = messages.next();
    let mut answered = (start.elapsed(), SystemTime::now());
    let messages: String = first.into_iter().chain(messages).collect();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && !messages.to_lowercase().contains("lost"), "{messages}");
    let cpu = (cpu_ns_of_children() - cpu_before) / f64::from(CALLS);
    if let Some(report) = report {
        assert!(report.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success());
        answered = (start.elapsed(), SystemTime::now());
    }
    let printed: Vec<f64> = String::from_utf8(output.stdout)
        .unwrap()
        .split_whitespace()
        .map(|n| n.parse().unwrap())
        .collect();
    let after_end =
        answered.1.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs_f64() - printed[2] / 1e9;
    [printed[0], printed[1], cpu, answered.0.as_secs_f64(), after_end]
}

#[test]
fn against_perf_record() {
    LazyLock::force(&LOAD);
    let directory = tempfile::tempdir().unwrap();
    let perf = |words: &str| {
        let mut command = support::perf_command();
        command.args(words.split(' ')).current_dir(&directory);
        command
    };
    // Only a group's leader samples, so each tracepoint leads one.
    let group = |end| format!("-e {{syscalls:sys_{end}_write,{COUNTERS}}}:S");
    let record = format!("record -m 64M -o data {} {}", group("enter"), group("exit"));
    let ours = format!("-s write -e {COUNTERS}");
    let names = [
        "bare",
        "stat, bpf",
        "stat, samples",
        "stat, tracepoints",
        "perf record + report",
        "perf record + script",
    ];
    let round = |_| {
        let figures = [
            measure(&mut Command::new("env"), None),
            measure(&mut stat("bpf", &ours), None),
            measure(&mut stat("samples", &ours), None),
            measure(&mut stat("tracepoints", &ours), None),
            measure(&mut perf(&record), Some(&mut perf("report -i data --stdio"))),
            measure(&mut perf(&record), Some(&mut perf("script -i data -F tid,time,period,event"))),
        ];
        println!(
            "perf wrote {} MB",
            std::fs::metadata(directory.path().join("data")).unwrap().len() / 1_000_000
        );
        figures
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    let median = |tool: usize, figure: usize| {
        let mut values: Vec<_> = rounds.iter().map(|round| round[tool][figure]).collect();
        values.sort_by(f64::total_cmp);
        values[ROUNDS / 2]
    };
    println!(
        "{CALLS} writes; medians of {ROUNDS} interleaved rounds; ratios to perf record + report"
    );
    println!(
        "{:22}{:>18}{:>18}{:>18}{:>18}{:>18}",
        "",
        "ns added to write",
        "to another call",
        "CPU ns per write",
        "s from the start",
        "s from the end"
    );
    for (tool, name) in names.iter().enumerate().skip(1) {
        let cell = |figure: usize| {
            let (base, digits) = if figure < 3 { (median(0, figure), 0) } else { (0.0, 3) };
            let (own, perfs) = (median(tool, figure) - base, median(4, figure) - base);
            format!("{own:>10.digits$} ({:.3})", own / perfs)
        };
        println!("{name:22}{}", (0..5).map(cell).collect::<String>());
    }
}
