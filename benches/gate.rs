//! `cargo test --bench gate -- --nocapture`: how often the gate fails a kernel against itself, and
//! how often it catches a change.

#[path = "../tests/support/mod.rs"]
mod support;

use serde_json::Value;
use support::{Guest, GuestRun, ptslice};

/// Each ordered pair of them is compared, and each with every change.
const RUNS: usize = 6;
const CALLS: usize = 15;
const GATE: &str = "--fail-over 2% --fail-on atomics,locks,allocations";
/// Those of tests/workloads/gate_load.c.
const CHANGES: [&str; 3] = ["more", "long", "atomic"];

struct Workload {
    name: &'static str,
    calls: &'static str,
    /// The call that each of the changes hits.
    changed: [&'static str; CHANGES.len()],
}

const WORKLOADS: [Workload; 3] = [
    Workload {
        name: "file",
        calls: "openat,write,pread64,close,newfstatat,unlink",
        changed: ["newfstatat", "newfstatat", "pread64"],
    },
    Workload { name: "tcp", calls: "sendmsg,recvfrom", changed: ["sendmsg"; 3] },
    Workload { name: "fork", calls: "clone,wait4", changed: ["clone"; 3] },
];

/// The runs follow each other in one guest, so even a steady one is in another state for each.
fn record(flags: &[&str]) -> GuestRun {
    let calls = WORKLOADS.map(|workload| workload.calls).join(",");
    let runs: Vec<_> =
        (0..RUNS).map(|run| run.to_string()).chain(CHANGES.map(String::from)).collect();
    let script = format!(
        "for run in {}; do
            ptslice record --no-report -o $run -s {calls} -- gate_load fork,file,tcp {CALLS} $run
        done",
        runs.join(" ")
    );
    Guest::new().flags(flags).workloads(&["gate_load"]).run(&script)
}

/// The rows of `diff --json`.
fn diff(guest: &GuestRun, runs: [&str; 2], flags: &str) -> Vec<Value> {
    let mut diff = ptslice();
    diff.args(["diff", "--json"]).args(runs.map(|run| guest.path(run)));
    let output = diff.args(GATE.split(' ')).args(flags.split_whitespace()).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    report["syscalls"].as_array().unwrap().clone()
}

/// Such as `0 of 30`.
fn tally(answers: impl Iterator<Item = bool>) -> String {
    let answers: Vec<_> = answers.collect();
    format!("{} of {}", answers.iter().filter(|&&answer| answer).count(), answers.len())
}

impl Workload {
    /// In how many of the comparisons one of its calls has such a row.
    fn tally(&self, diffs: &[Vec<Value>], is_such: impl Fn(&Value) -> bool) -> String {
        let is_its = |row: &&Value| self.calls.split(',').any(|call| row["name"] == call);
        tally(diffs.iter().map(|rows| rows.iter().filter(is_its).any(&is_such)))
    }
}

fn mean_grew(row: &Value) -> bool {
    row["mean"][1].as_f64().unwrap() > 1.02 * row["mean"][0].as_f64().unwrap()
}

fn report(mode: &str, guest: &GuestRun) {
    let runs: Vec<_> = (0..RUNS).map(|run| run.to_string()).collect();
    let mut same = Vec::new();
    for before in &runs {
        let others = runs.iter().filter(|&after| after != before);
        same.extend(others.map(|after| diff(guest, [before, after], "")));
    }
    for workload in &WORKLOADS {
        let mut cells = vec![
            workload.tally(&same, mean_grew),
            workload.tally(&same, |row| row["over"] == true),
            workload.tally(&same, |row| row["doubt"].is_string()),
        ];
        for (change, call) in CHANGES.into_iter().zip(workload.changed) {
            let is_caught = |before: &String| {
                let row = &diff(guest, [before, change], &format!("-s {call}"))[0];
                match change {
                    "atomic" => row["cost_over"].as_array().unwrap().contains(&"atomics".into()),
                    _ => row["growth"]["percent"].as_f64().is_some_and(|percent| percent > 2.0),
                }
            };
            cells.push(tally(runs.iter().map(is_caught)));
        }
        println!("| {}{mode} | {} |", workload.name, cells.join(" | "));
    }
}

#[test]
fn false_alarms_and_catches() {
    println!(
        "| workload | a mean grew by 2% | false alarms | cautions | +5% | a fifth longer | an atomic |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    report("", &record(&[]));
    report(", steady", &record(&["--steady"]));
}
