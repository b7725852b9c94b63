//! `cargo test --bench gate -- --nocapture`: how often the gate fails a kernel against itself.

#[path = "../tests/support/mod.rs"]
mod support;

use serde_json::Value;
use support::{Guest, GuestRun, ptslice};

/// Each ordered pair of them is compared.
const RUNS: usize = 6;
const CALLS: usize = 15;
const GATE: [&str; 4] = ["--fail-over", "2%", "--fail-on", "atomics,locks,allocations"];
const WORKLOADS: [(&str, &str); 3] = [
    ("file", "openat,write,pread64,close,newfstatat,unlink"),
    ("tcp", "sendto,recvfrom"),
    ("fork", "clone,wait4"),
];

/// The runs follow each other in one guest, so even a steady one is in another state for each.
fn record(flags: &[&str]) -> GuestRun {
    let mut script = String::new();
    for run in 0..RUNS {
        for (load, calls) in WORKLOADS {
            script += &format!(
                "ptslice record --no-report -o {load}{run} -s {calls} -- gate_load {load} {CALLS}\n"
            );
        }
    }
    Guest::new().flags(flags).workloads(&["gate_load"]).run(&script)
}

fn report(guest: &GuestRun, load: &str) -> String {
    let (mut alarms, mut doubts, mut widest) = (0, 0, 0.0f64);
    let pairs = (0..RUNS).flat_map(|a| (0..RUNS).filter(move |&b| b != a).map(move |b| [a, b]));
    for pair in pairs {
        let traces = pair.map(|run| guest.path(&format!("{load}{run}")));
        let output = ptslice().args(["diff", "--json"]).args(traces).args(GATE).output().unwrap();
        let diff: Value = serde_json::from_slice(&output.stdout).unwrap();
        alarms += usize::from(!output.status.success());
        doubts += usize::from(diff["in_doubt"][0].is_string());
        for row in diff["syscalls"].as_array().unwrap() {
            let [before, after] = [0, 1].map(|side| row["mean"][side].as_f64().unwrap());
            widest = widest.max(100.0 * (after / before - 1.0));
        }
    }
    let pairs = RUNS * (RUNS - 1);
    format!(
        "{alarms} false alarms in {pairs}, {doubts} in doubt; a mean grew by up to {widest:.1}%"
    )
}

#[test]
fn false_alarms() {
    for flags in [&[][..], &["--steady"]] {
        let guest = record(flags);
        for (load, _) in WORKLOADS {
            println!("{load:4} {:8}  {}", flags.concat(), report(&guest, load));
        }
    }
}
