//! `ptslice stat` and the clocks, against workloads with known answers and against stock perf.

#[path = "../support/mod.rs"]
mod support;

mod clocks;
mod guest;
mod host;
mod recorded;
mod reports;

use serde_json::Value;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use support::perf_command;

const METHODS: [&str; 2] = ["bpf", "samples"];

static LOAD: LazyLock<PathBuf> = LazyLock::new(|| support::workload("stat_load"));
static KNOWN_ANSWER: LazyLock<PathBuf> = LazyLock::new(|| support::workload("known_answer"));

/// `ptslice stat` with these flags, ready for its command.
fn stat(method: &str, flags: &str) -> Command {
    let mut command = support::ptslice();
    command.args(["stat", "--method", method]).args(flags.split_whitespace()).arg("--");
    command
}

fn load<'a>(mode: &'a str, count: &'a str) -> [&'a OsStr; 3] {
    [LOAD.as_os_str(), mode.as_ref(), count.as_ref()]
}

/// The stdout and stderr of a command that must succeed.
#[track_caller]
fn outputs(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{command:?}: {}\n{stderr}", output.status);
    (stdout, stderr)
}

#[track_caller]
fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_else(|error| panic!("{error}: {json}"))
}

#[track_caller]
fn report_of(command: &mut Command) -> Value {
    parse(&outputs(command).1)
}

fn rows(report: &Value) -> &[Value] {
    report["rows"].as_array().unwrap()
}

#[track_caller]
fn row<'a>(report: &'a Value, name: &str) -> &'a Value {
    rows(report)
        .iter()
        .find(|row| row["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {report:#}"))
}

#[track_caller]
fn number(value: &Value, pointer: &str) -> u64 {
    value
        .pointer(pointer)
        .and_then(Value::as_u64)
        .unwrap_or_else(|| panic!("no {pointer} in {value:#}"))
}

/// Holds a `--per-thread` report against what known_answer printed about itself.
#[track_caller]
fn assert_known_answer(stdout: &str, report: &Value) {
    assert_eq!(rows(report).len(), 3, "{report:#}");
    assert_eq!(stdout.lines().count(), 3);
    for (line, faults) in stdout.lines().zip([120, 160, 200]) {
        let tid: u64 = line["tid=".len()..].split(' ').next().unwrap().parse().unwrap();
        let row = rows(report).iter().find(|row| row["tid"] == tid).expect("a row for each thread");
        let found = ["/calls", "/errors", "/counters/page-faults"].map(|key| number(row, key));
        assert_eq!(found, [40, 0, faults], "{report:#}");
    }
}
