//! One object for the run; with `-I`, a line for each interval and then one for the run.

use crate::render::json;
use anyhow::Result;
use ptslice_live::stat::figures::{Line, RANK_NAMES, Setup};
use ptslice_live::stat::{BUCKETS, ON_CPU, Outcome, Tally, WALL};
use serde_json::{Map, Value, json};
use std::io::Write;
use std::time::Duration;

pub enum Layout {
    Indented,
    OneLine,
}

pub fn write_interval(
    setup: &Setup,
    out: &mut dyn Write,
    tally: &Tally,
    at: Duration,
) -> Result<()> {
    let rows = lines(setup, setup.rows(tally));
    let object = json!({"type": "interval", "elapsed_ns": at.as_nanos() as u64, "rows": rows});
    json::write_line(&object, out)
}

pub fn write_end(
    setup: &Setup,
    out: &mut dyn Write,
    outcome: &Outcome,
    layout: Layout,
) -> Result<()> {
    let counted =
        setup.plan.counters.iter().map(|counter| json!({"name": counter.name, "supported": true}));
    let lacking = setup.plan.unsupported
        .iter()
        .map(|counter| json!({"name": counter.name, "supported": false, "reason": counter.why_unsupported}));
    let empty_call = |metric: usize| json!(setup.cost.empty_call[metric]);
    let object = json!({
        "schema": 1,
        "type": "total",
        "method": setup.method,
        "emulated": setup.emulated,
        "elapsed_ns": outcome.elapsed.as_nanos() as u64,
        "events": counted.chain(lacking).collect::<Value>(),
        "rows": lines(setup, setup.rows(&outcome.tally)),
        "totals": lines(setup, setup.totals(&outcome.tally)),
        "overhead": {
            "counted_call_ns": setup.cost.counted_call_ns,
            "other_call_ns": setup.cost.other_call_ns,
            "empty_call": by_metric(setup, empty_call),
        },
        "profile": outcome.profile.as_ref().map(crate::render::sampled::to_json),
        "warnings": outcome.warnings,
    });
    match layout {
        Layout::Indented => json::write_indented(&object, out),
        Layout::OneLine => json::write_line(&object, out),
    }
}

fn lines(setup: &Setup, lines: Vec<Line>) -> Value {
    let ratios = setup.ratios();
    let object = |line: Line| {
        let per_call = |metric| {
            let mut figures = Map::from_iter([("mean".into(), json!(line.mean(metric)))]);
            let Some(distribution) = line.distributions.get(metric) else { return figures.into() };
            figures.extend(
                RANK_NAMES.map(String::from).into_iter().zip(line.ranks(metric).map(Value::from)),
            );
            if setup.histogram == Some(metric) {
                let mut bars = distribution.histogram(BUCKETS);
                bars.retain(|bar| bar.calls > 0);
                figures.insert("histogram".into(), json!(bars));
            }
            figures.into()
        };
        let estimated = setup
            .counters()
            .filter_map(|(counter, metric)| Some((&counter.name, line.counted_share(metric)?)));
        json!({
            "name": line.name,
            "pid": line.pid,
            "tid": line.tid,
            "cpu": line.cpu,
            "comm": line.comm,
            "calls": line.calls(),
            "errors": line.errors(),
            "measured": line.measured(),
            "wall_ns": line.total(WALL),
            "on_cpu_ns": line.total(ON_CPU),
            "counters": by_counter(setup, |metric| json!(line.total(metric))),
            "estimated": estimated.collect::<Value>(),
            "per_call": by_metric(setup, per_call),
            "ratios": ratios.iter().map(|ratio| (&ratio.key, line.ratio(ratio))).collect::<Value>(),
        })
    };
    lines.into_iter().map(object).collect()
}

fn by_counter(setup: &Setup, value: impl Fn(usize) -> Value) -> Map<String, Value> {
    let counted = setup.counters().map(|(counter, metric)| (counter.name.clone(), value(metric)));
    counted
        .chain(setup.plan.unsupported.iter().map(|counter| (counter.name.clone(), Value::Null)))
        .collect()
}

fn by_metric(setup: &Setup, value: impl Fn(usize) -> Value) -> Map<String, Value> {
    let mut values = by_counter(setup, &value);
    values.extend([("wall_ns".into(), value(WALL)), ("on_cpu_ns".into(), value(ON_CPU))]);
    values
}
