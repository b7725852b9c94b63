//! Both kinds of answer for each case of tests/workloads/failures.c.

use crate::case::Case;
use crate::score::{Score, Verdict, judge_inferred, judge_with_values};
use crate::support::{ptslice, stdout_of, workload};
use crate::{answers, items};
use serde_json::Value;
use std::collections::HashMap;
use std::io::Write;
use std::path::Path;
use std::process::Stdio;

/// The kernel whose source the expectations were read from.
const LABELLED_RELEASE: &str = "7.3.8+";

/// Each takes a rule that few other cases need, so the percentages would not show its loss.
const RARE_KINDS: [&str; 11] = [
    "bind_own_mount_namespace",
    "clone_into_plain_directory",
    "map_part_of_packet_ring",
    "map_text_attribute",
    "mkdir_in_sysfs",
    "multicast_interface_on_ipv6_stream",
    "second_pressure_trigger",
    "submit_direct_open_closing_on_exec",
    "truncate_huge_file_to_odd_size",
    "unload_module_unprivileged",
    "write_hung_up_terminal",
];
/// The same without values: an errno that a fallback repeats, and one in a function that may try again.
const RARE_INFERRED: [&str; 2] =
    ["multicast_interface_on_ipv6_stream", "rename_file_to_trailing_slash"];

#[test]
fn the_causes_of_ordinary_failures_are_named() {
    let directory = tempfile::tempdir().unwrap();
    let trace = directory.path().join("failures.data");
    let cases = record(&trace);
    let report: Value =
        serde_json::from_str(&stdout_of(ptslice().args(["decode", "--json"]).arg(&trace))).unwrap();
    let windows = first_windows(&report, &cases);
    let with_values = explain(&trace, &windows, &[]);
    let inferred = explain(&trace, &windows, &["--no-values"]);

    let (mut values_score, mut inferred_score) = (Score::default(), Score::default());
    for case in &cases {
        let (oracle, answer) = (&with_values[&case.tid], &inferred[&case.tid]);
        assert!(oracle["inferred"] == false && answer["inferred"] == true, "{}", case.name);
        values_score.add(case, oracle, judge_with_values(case, oracle));
        // Only values show an error that a successful call carries.
        if oracle["subject"] == "result" {
            inferred_score.add(case, answer, judge_inferred(case, answer, oracle));
        }
    }
    let release = report["kernel"].as_str().unwrap();
    let scores = format!("Linux {release}\nwith values: {values_score}without: {inferred_score}");
    // Past the capture of `print!`, so that every run shows it.
    std::io::stdout().write_all(scores.as_bytes()).unwrap();

    assert!(inferred_score.total() >= 150, "too few cases still apply to this kernel");
    if release.starts_with(LABELLED_RELEASE) {
        let right = values_score.undoubted(Verdict::Right);
        assert!(RARE_KINDS.iter().all(|case| right.contains(case)), "{values_score}");
        let right = inferred_score.undoubted(Verdict::Right);
        assert!(RARE_INFERRED.iter().all(|case| right.contains(case)), "{inferred_score}");
    }
    for score in [values_score, inferred_score] {
        // Another release has renamed some fields and moved some checks, so that right answers look wrong.
        // Even in the same one, a preemption or an empty cache may send a call another way.
        let (right, wrong) = if release.starts_with(LABELLED_RELEASE) { (95, 1) } else { (80, 15) };
        assert!(score.percent_undoubted(Verdict::Right) >= right, "{score}");
        assert!(100 * score.undoubted(Verdict::Wrong).len() <= wrong * score.total(), "{score}");
    }
}

/// The cases that apply to the guest's kernel: it fails them as planned, and has one of their functions.
fn record(trace: &Path) -> Vec<Case> {
    let mut record = ptslice();
    record.args(["record", "--vm", "--values", "--no-report", "-o"]).arg(trace);
    record.args(["-s", "all", "--where", "comm == failing", "--"]).arg(workload("failures"));
    let mut cases: Vec<_> =
        stdout_of(record.stdin(Stdio::null())).lines().map(Case::parse).collect();
    let kallsyms = std::fs::read_to_string(trace.join("kcore_dir/kallsyms")).unwrap();
    let symbols: Vec<_> = kallsyms.lines().filter_map(|line| line.split(' ').nth(2)).collect();
    cases.retain(|case| case.went_as_planned && symbols.iter().any(|name| case.is_made_in(name)));
    cases
}

/// The id of each case's call, with commas between.
fn first_windows(report: &Value, cases: &[Case]) -> String {
    let first = |case: &Case| {
        let of_thread = items(&report["windows"]).iter().filter(|window| window["tid"] == case.tid);
        let id = of_thread.filter_map(|window| window["id"].as_u64()).min();
        id.unwrap_or_else(|| panic!("{} has no window", case.name)).to_string()
    };
    cases.iter().map(first).collect::<Vec<_>>().join(",")
}

/// By thread.
fn explain(trace: &Path, windows: &str, flags: &[&str]) -> HashMap<u64, Value> {
    let stdout = stdout_of(ptslice().args(["why", "--json", "-w", windows]).args(flags).arg(trace));
    let by_thread = |answer: Value| (answer["window"]["tid"].as_u64().unwrap(), answer);
    answers(&stdout).into_iter().map(by_thread).collect()
}
