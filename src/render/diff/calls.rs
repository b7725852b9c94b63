//! Two calls of one recording: their forks, their ledgers, and the functions gained and lost.

use super::changes::{self, change, signed};
use super::{ledger, verdict};
use crate::render::terminal::{CAUTION, DIM, GOOD, HEADING, NAME};
use crate::render::wording;
use crate::render::{head, json, objects, place};
use anyhow::Result;
use ptslice_analysis::Recording;
use ptslice_analysis::cost::Item;
use ptslice_analysis::diff::Scope;
use ptslice_analysis::diff::calls::{Comparison, PlacedFork};
use ptslice_analysis::diff::forks::{Fork, Kind, Side};
use ptslice_analysis::diff::functions::Status;
use ptslice_decoder::Class;
use ptslice_text::{counted, grouped, printable};
use serde_json::{Value, json};
use std::io::{self, Write};

/// How many of a side's callees are named.
const CALLEES: usize = 4;

pub fn write_text(
    recording: &Recording,
    comparison: &Comparison,
    top: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let Comparison { calls, forks, .. } = comparison;
    for call in calls {
        head::write_call(recording, &call.window, out)?;
        writeln!(out, "   {DIM}{}{DIM:#}", head::coverage(call))?;
    }
    head::write_emulated(&[recording], out)?;
    if !comparison.is_different() {
        writeln!(out, "\n{GOOD}no difference{GOOD:#}: both took the same path")?;
        return write_ledger(comparison, top, out);
    }
    let own = comparison.own().map(|own| format!("; own {}", change(own))).unwrap_or_default();
    writeln!(out, "\n{HEADING}{}{HEADING:#}{own}", counted(forks.count, "fork"))?;
    let labels = calls.each_ref().map(|call| format!("#{}", call.window.id));
    let mut last_callers = Vec::new();
    for (number, placed) in (1..).zip(&forks.first) {
        let mut callers = chain(&placed.fork);
        callers.pop();
        if callers != last_callers && !callers.is_empty() {
            write!(out, "\n{DIM}under {}{DIM:#}", printable(&callers.join(" > ")))?;
        }
        last_callers = callers;
        write_fork(number, placed, &labels, out)?;
    }
    if forks.left_out() > 0 {
        writeln!(
            out,
            "\n{DIM}and {} more forks, which are not listed{DIM:#}",
            grouped(forks.left_out())
        )?;
    }
    writeln!(out, "\n{HEADING}By function{HEADING:#}")?;
    changes::write(&comparison.changes, labels.each_ref().map(String::as_str), top, out)?;
    write_ledger(comparison, top, out)
}

fn write_ledger(comparison: &Comparison, top: usize, out: &mut dyn Write) -> io::Result<()> {
    if !comparison.item_changes.is_empty() {
        writeln!(out, "\n{HEADING}Cost{HEADING:#}")?;
        let [first, second] = comparison.totals;
        let totals = |item| Some((item, [first.get(item)? as f64, second.get(item)? as f64]));
        ledger::write_totals(
            &comparison.item_changes,
            Item::ALL.into_iter().filter_map(totals),
            out,
        )?;
        ledger::write(&comparison.item_changes, top, out)?;
    }
    verdict::write_left_out(comparison.scope, out)
}

fn write_fork(
    number: u64,
    placed: &PlacedFork,
    labels: &[String; 2],
    out: &mut dyn Write,
) -> io::Result<()> {
    let PlacedFork { fork, place, rejoin } = placed;
    let delta = signed(fork.sides.each_ref().map(|side| side.instructions));
    let (name, instruction) = (printable(&place.name), printable(&place.instruction));
    writeln!(
        out,
        "\n{number:>3}  {}{name}{NAME:#}  {instruction}  {HEADING}{delta}{HEADING:#}",
        NAME.bold()
    )?;
    place::write_source(place, 5, out)?;
    let width = labels[0].len().max(labels[1].len());
    for (index, (label, side)) in labels.iter().zip(&fork.sides).enumerate() {
        let way = match fork.kind {
            Kind::Branch { taken } if taken[index] => "taken, ",
            Kind::Branch { .. } => "not taken, ",
            Kind::Fault { side } if side == index => "faults, ",
            _ => "",
        };
        let alone = counted(side.instructions, "instruction");
        writeln!(
            out,
            "     {CAUTION}{label:width$}{CAUTION:#}  {way}{alone}{}",
            printable(&first_callees(side))
        )?;
    }
    match rejoin {
        Some(place) => writeln!(out, "     {DIM}rejoin at {}{DIM:#}", printable(place)),
        None => writeln!(out, "     {DIM}rejoin on return{DIM:#}"),
    }
}

fn chain(fork: &Fork) -> Vec<&str> {
    fork.chain.iter().map(|function| &*function.name).collect()
}

fn callees(side: &Side) -> Vec<String> {
    side.callees.iter().map(|callee| wording::function(callee)).collect()
}

fn first_callees(side: &Side) -> String {
    let mut names = callees(side);
    if names.len() > CALLEES + 1 {
        names.truncate(CALLEES);
        names.push(format!("{} more", side.callee_count - CALLEES as u64));
    }
    if names.is_empty() { String::new() } else { format!(": {}", names.join(", ")) }
}

pub fn write_json(
    recording: &Recording,
    comparison: &Comparison,
    out: &mut dyn Write,
) -> Result<()> {
    let Comparison { calls, forks, .. } = comparison;
    let mut value = json!(objects::header(recording));
    value["included"] = calls[0].classes.iter().map(Class::name).collect();
    value["windows"] = json!(calls.each_ref().map(|call| objects::window(recording, &call.window)));
    value["different"] = comparison.is_different().into();
    value["forks"] = forks.first.iter().map(fork_json).collect();
    if forks.left_out() > 0 {
        value["forks_left_out"] = forks.left_out().into();
    }
    value["functions"] = comparison.changes.iter().map(changes::to_json).collect();
    value["cost"] = json!(comparison.totals);
    value["cost_changes"] = comparison.item_changes.iter().map(ledger::to_json).collect();
    value["covers_entry"] = (comparison.scope == Scope::WithEntry).into();
    for status in [Status::Gained, Status::Lost] {
        let with_status = comparison.changes.iter().filter(|change| change.status() == status);
        value[changes::status_name(status)] = with_status.map(|change| &*change.name).collect();
    }
    json::write_line(&value, out)
}

fn fork_json(PlacedFork { fork, place, rejoin }: &PlacedFork) -> Value {
    let chain = chain(fork);
    let mut value = place::to_json(place, chain.last().unwrap_or(&""));
    let (kind, taken) = match fork.kind {
        Kind::Branch { taken } => ("branch", Some(taken)),
        Kind::Target => ("target", None),
        Kind::Fault { .. } => ("fault", None),
        Kind::Start => ("start", None),
    };
    value["kind"] = kind.into();
    value["taken"] = json!(taken);
    value["chain"] = chain.into();
    value["instructions"] = json!(fork.sides.each_ref().map(|side| side.instructions));
    value["calls"] = json!(fork.sides.each_ref().map(callees));
    let left_out = fork.sides.each_ref().map(|side| side.callee_count - side.callees.len() as u64);
    if left_out != [0, 0] {
        value["calls_left_out"] = json!(left_out);
    }
    value["rejoin"] = json!(rejoin);
    value
}
