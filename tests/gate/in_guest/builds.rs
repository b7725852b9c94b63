//! Builds of tests/workloads/priced.c against the plain one. Its calls take no lock and allocate
//! nothing, so all that chance adds to them is incidental.

use crate::Diff;
use crate::support::GuestRun;
use serde_json::Value;

fn diff(run: &GuestRun, [before, after]: [&str; 2], gate: &str) -> Diff {
    let traces = [before, after].map(|build| run.path(&format!("{build}.data")));
    let flags = format!("{gate} --debug-dir {}", run.path(after).display());
    Diff::of(&[&traces[0], &traces[1]], &flags)
}

/// The text of the line in the function itself, and not in one that was inlined there.
fn line_of(place: &Value) -> &str {
    let outermost = place["source"].as_array().and_then(|lines| lines.last()?["text"].as_str());
    outermost.unwrap_or_else(|| panic!("no source line in {place}"))
}

pub fn one_more_atomic(run: &GuestRun) {
    diff(run, ["plain", "atomic"], "--fail-over 2% --fail-on locks,fences").exits(0);
    diff(run, ["atomic", "plain"], "--fail-on atomics").exits(0).says("-1 atomic in priced_work");
    let found = diff(run, ["plain", "atomic"], "--fail-on atomics,locks").exits(1);
    let found = found.says("+1 atomic in priced_work [priced]").says("grew in atomics: ioctl");
    assert_eq!(found.row()["cost_over"], serde_json::json!(["atomics"]));
    assert!(line_of(&found.row()["cost_changes"][0]["place"]).contains("lock incq"));
}

pub fn five_percent_in_every_call(run: &GuestRun) {
    diff(run, ["plain", "work"], "--fail-over 7%").exits(0);
    diff(run, ["work", "plain"], "--fail-over 0%").exits(0);
    let found = diff(run, ["plain", "work"], "--fail-over 2%").exits(1);
    assert_eq!(found.row()["growth"]["cause"], "most_calls");
    let [caller, callee] = [0, 1].map(|rank| &found.row()["culprits"][rank]);
    assert_eq!(
        [&caller["function"], &caller["edited"]],
        [&"priced_work [priced]".into(), &Value::Bool(true)]
    );
    assert_eq!(line_of(&caller["place"]), "added_work();");
    assert_eq!(line_of(&callee["place"]), "spin(60);");
}

pub fn a_fifth_of_the_calls_much_longer(run: &GuestRun) {
    diff(run, ["slow", "plain"], "--fail-over 2%").exits(0);
    let found = diff(run, ["plain", "slow"], "--fail-over 50%").exits(1);
    assert_eq!(found.row()["growth"]["cause"], "long_calls");
    assert_eq!(found.row()["shapes"][1]["calls"], serde_json::json!([0, 3]));
    assert_eq!(line_of(&found.row()["culprits"][1]["place"]), "spin(10000);");
}
