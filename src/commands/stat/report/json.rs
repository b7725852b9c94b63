//! One object for the run; with `-I`, a line for each interval and then one for the run.

use super::{Line, Outcome, RANK_NAMES, Report};
use crate::commands::stat::tally::{BUCKETS, ON_CPU, Tally, WALL};
use anyhow::Result;
use serde_json::{Map, Value, json};
use std::io::Write;
use std::time::Duration;

pub fn write_interval(
    report: &Report,
    out: &mut dyn Write,
    tally: &Tally,
    at: Duration,
) -> Result<()> {
    let rows = lines(report, report.rows(tally));
    let object = json!({"type": "interval", "elapsed_ns": at.as_nanos() as u64, "rows": rows});
    Ok(writeln!(out, "{object}")?)
}

pub fn write_end(report: &Report, out: &mut dyn Write, outcome: &Outcome) -> Result<()> {
    let counted =
        report.plan.counters.iter().map(|counter| json!({"name": counter.name, "supported": true}));
    let lacking = report
        .lacking
        .iter()
        .map(|counter| json!({"name": counter.name, "supported": false, "reason": counter.lack}));
    let empty_call = |metric: usize| json!(report.cost.empty_call[metric]);
    let object = json!({
        "schema": 1,
        "type": "total",
        "method": report.method,
        "emulated": report.emulated,
        "elapsed_ns": outcome.elapsed.as_nanos() as u64,
        "events": counted.chain(lacking).collect::<Value>(),
        "rows": lines(report, report.rows(outcome.tally)),
        "totals": lines(report, report.totals(outcome.tally)),
        "overhead": {
            "counted_call_ns": report.cost.counted_call_ns,
            "other_call_ns": report.cost.other_call_ns,
            "empty_call": by_metric(report, empty_call),
        },
        "profile": outcome.profile.map(crate::render::sampled::to_json),
        "warnings": outcome.warnings,
    });
    Ok(if report.has_intervals { writeln!(out, "{object}") } else { writeln!(out, "{object:#}") }?)
}

fn lines(report: &Report, lines: Vec<Line>) -> Value {
    let ratios = report.ratios();
    let object = |line: Line| {
        let per_call = |metric| {
            let mut figures = Map::from_iter([("mean".into(), json!(line.mean(metric)))]);
            let Some(spread) = line.spreads.get(metric) else { return figures.into() };
            figures.extend(
                RANK_NAMES.map(String::from).into_iter().zip(line.ranks(metric).map(Value::from)),
            );
            if report.histogram == Some(metric) {
                let used = spread.histogram(BUCKETS).into_iter().filter(|[_, _, calls]| *calls > 0);
                let bars =
                    used.map(|[from, to, calls]| json!({"from": from, "to": to, "calls": calls}));
                figures.insert("histogram".into(), bars.collect());
            }
            figures.into()
        };
        let estimated = report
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
            "counters": by_counter(report, |metric| json!(line.total(metric))),
            "estimated": estimated.collect::<Value>(),
            "per_call": by_metric(report, per_call),
            "ratios": ratios.iter().map(|ratio| (&ratio.key, line.ratio(ratio))).collect::<Value>(),
        })
    };
    lines.into_iter().map(object).collect()
}

fn by_counter(report: &Report, value: impl Fn(usize) -> Value) -> Map<String, Value> {
    let counted = report.counters().map(|(counter, metric)| (counter.name.clone(), value(metric)));
    counted
        .chain(report.lacking.iter().map(|counter| (counter.name.clone(), Value::Null)))
        .collect()
}

fn by_metric(report: &Report, value: impl Fn(usize) -> Value) -> Map<String, Value> {
    let mut values = by_counter(report, &value);
    values.extend([("wall_ns".into(), value(WALL)), ("on_cpu_ns".into(), value(ON_CPU))]);
    values
}
