//! Two builds of tests/workloads/priced.c. Its calls take no lock and allocate nothing, so all that
//! chance adds to them is incidental.

use crate::Diff;
use crate::support::GuestRun;
use serde_json::Value;

const PATCH: [&str; 2] = ["plain", "patched"];
const REVERT: [&str; 2] = ["patched", "plain"];

/// Of the calls that make one request.
fn diff(run: &GuestRun, builds: [&str; 2], request: &str, gate: &str) -> Diff {
    let traces = builds.map(|build| run.path(&format!("{build}.data")));
    let build = run.path(builds[1]);
    let flags = format!("{gate} --reaches priced_{request} --debug-dir {}", build.display());
    Diff::of(&[&traces[0], &traces[1]], &flags)
}

/// The text of the line in the function itself, and not in one that was inlined there.
fn line_of(place: &Value) -> &str {
    let outermost = place["source"].as_array().and_then(|lines| lines.last()?["text"].as_str());
    outermost.unwrap_or_else(|| panic!("no source line in {place}"))
}

pub fn one_more_atomic(run: &GuestRun) {
    diff(run, PATCH, "gains_atomic", "--fail-over 2% --fail-on locks,fences").exits(0);
    diff(run, REVERT, "gains_atomic", "--fail-on atomics")
        .exits(0)
        .says("-1 atomic in priced_gains_atomic");
    let found = diff(run, PATCH, "gains_atomic", "--fail-on atomics,locks").exits(1);
    let found =
        found.says("+1 atomic in priced_gains_atomic [priced]").says("grew in atomics: ioctl");
    assert!(!found.text.contains("no edited function"));
    assert_eq!(found.row()["cost_over"], serde_json::json!(["atomics"]));
    assert!(line_of(&found.row()["cost_changes"][0]["place"]).contains("lock incq"));
}

pub fn five_percent_in_every_call(run: &GuestRun) {
    diff(run, PATCH, "gains_work", "--fail-over 7%").exits(0);
    diff(run, REVERT, "gains_work", "--fail-over 0%").exits(0);
    let found = diff(run, PATCH, "gains_work", "--fail-over 2%").exits(1);
    assert_eq!(found.row()["growth"]["cause"], "most_calls");
    let [caller, callee] = [0, 1].map(|rank| &found.row()["culprits"][rank]);
    assert_eq!(
        [&caller["function"], &caller["edited"]],
        [&"priced_gains_work [priced]".into(), &Value::Bool(true)]
    );
    assert_eq!(line_of(&caller["place"]), "added_work();");
    assert_eq!(line_of(&callee["place"]), "spin(60);");
}

pub fn a_fifth_of_the_calls_much_longer(run: &GuestRun) {
    diff(run, REVERT, "gains_slow_calls", "--fail-over 2%").exits(0);
    let found = diff(run, PATCH, "gains_slow_calls", "--fail-over 50%").exits(1);
    assert_eq!(found.row()["growth"]["cause"], "long_calls");
    assert_eq!(found.row()["shapes"][1]["calls"], serde_json::json!([0, 3]));
    assert_eq!(line_of(&found.row()["culprits"][1]["place"]), "spin(10000);");
}
