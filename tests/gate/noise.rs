//! What the gate makes of fixed recordings.

use crate::Diff;
use crate::support::fixture;
use std::path::Path;

/// In one of them the reader fell behind, so most sends only added to the queue.
#[test]
fn a_run_in_which_another_task_was_slower_raises_no_alarm() {
    let [queued, sent] = ["queued", "sent"].map(|name| {
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/gate/recordings/{name}.ptpack"))
    });
    let gate = "--fail-over 2% --fail-on atomics,locks,allocations";
    let diff = Diff::of(&[&queued, &sent], gate).exits(0).says("another task's timing");
    let means = diff.row()["mean"].as_array().unwrap();
    assert!(means[1].as_f64().unwrap() > 2.0 * means[0].as_f64().unwrap());
    assert_eq!(diff.json["in_doubt"][0], "sendto");
    Diff::of(&[&sent, &queued], gate).exits(0);
}

#[test]
fn a_few_calls_pass_only_with_a_caution() {
    let uname = fixture("uname");
    Diff::of(&[&uname, &uname], "--fail-over 2%").exits(0).says("too few calls to tell");
    let migrate = fixture("migrate");
    let diff = Diff::of(&[&migrate, &migrate], "--fail-on atomics").exits(0);
    assert_eq!(diff.row()["cost_changes"], serde_json::json!([]));
}

/// The call that fails has to make a dentry for the name.
#[test]
fn two_calls_are_compared_by_their_ledgers() {
    let openat = fixture("openat");
    let diff = Diff::of(&[&openat], "-w 3 -w 4").exits(1).says("seccomp and audit are left out");
    for (item, before) in diff.json["cost"][0].as_object().unwrap() {
        let changes = diff.json["cost_changes"].as_array().unwrap().iter();
        let gain = |change: &serde_json::Value| {
            change["per_call"][1].as_f64().unwrap() - change["per_call"][0].as_f64().unwrap()
        };
        let listed: f64 = changes.filter(|change| change["item"] == **item).map(gain).sum();
        let totals = [before, &diff.json["cost"][1][item]].map(|n| n.as_f64().unwrap_or(0.0));
        assert_eq!(listed, totals[1] - totals[0], "{item}");
    }
    Diff::of(&[&openat], "-w 3 -w 4 --top 200 --fail-on allocations")
        .exits(1)
        .says("+1 allocation in __d_alloc");
    Diff::of(&[&openat], "-w 4 -w 3 --fail-on allocations").exits(0);
}

#[test]
fn an_item_that_is_not_known_is_not_passed() {
    let uname = fixture("uname");
    Diff::of(&[&uname, &uname], "--fail-on bytes_allocated").exits(125).says("--values");
    Diff::of(&[&uname], "-w 1 -w 1 --fail-on data_lines_read").exits(125).says("--values");
    Diff::of(&[&uname, &uname], "--fail-on atomic").exits(2).says("did you mean atomics?");
}
