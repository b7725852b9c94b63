//! Judges what was decoded from a recording of the [`workload`].

use super::findings::Finding;
use super::workload;
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::collections::HashMap;

/// `decoded` is what `ptslice decode --json` prints.
pub fn judge(decoded: &Value) -> Vec<Finding> {
    let windows = decoded["windows"].as_array().map_or(&[][..], Vec::as_slice);
    vec![
        Finding::required("calls", calls_match(windows)),
        Finding::required("whole windows", all_whole(windows, &decoded["totals"])),
        Finding::required("repeatability", quick_calls_repeat(windows)),
    ]
}

fn calls_match(windows: &[Value]) -> Result<String> {
    let count = workload::expected().count();
    ensure!(windows.len() == count, "{} windows for {count} calls", windows.len());
    for (window, (name, result)) in windows.iter().zip(workload::expected()) {
        let (id, found, ret) = (&window["id"], &window["name"], &window["ret"]);
        ensure!(
            found == name && ret == result,
            "window {id} is {found} = {ret}, not {name} = {result}"
        );
    }
    Ok(format!("all {count}, in order and with their results"))
}

fn all_whole(windows: &[Value], totals: &Value) -> Result<String> {
    if let Some(window) = windows.iter().find(|window| window["complete"] != true) {
        let (whole, id, problem) =
            (&totals["complete"], &window["id"], &window["problems"][0]["message"]);
        bail!("only {whole} of {}; window {id}: {problem}", windows.len());
    }
    ensure!(totals["gaps"] == 0, "all, but the trace has {} gaps", totals["gaps"]);
    Ok("all, and the trace has no gap".into())
}

/// An interrupt can send the odd call down a slow path, but most must be alike.
fn quick_calls_repeat(windows: &[Value]) -> Result<String> {
    let mut counts = HashMap::<_, usize>::new();
    for window in windows.iter().take(workload::QUICK_CALLS) {
        *counts.entry(window["instructions"]["own"].as_u64()).or_default() += 1;
    }
    let (own, count) = counts.into_iter().max_by_key(|&(_, count)| count).unwrap_or_default();
    let own = own.context("the calls' own instructions were not found")?;
    let text = format!("{count} of {} equal calls ran {own} instructions", workload::QUICK_CALLS);
    ensure!(count * 10 >= workload::QUICK_CALLS * 9, "only {text}");
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_missing_or_wrong_call_fails() {
        let mut windows: Vec<_> =
            workload::expected().map(|(name, ret)| json!({"name": name, "ret": ret})).collect();
        assert!(calls_match(&windows).is_ok() && calls_match(&windows[1..]).is_err());
        windows[120]["ret"] = json!(0);
        assert!(calls_match(&windows).is_err());
    }
}
