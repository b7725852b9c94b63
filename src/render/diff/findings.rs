//! What all calls of one name say, as text and as JSON.

use super::changes::{change, change_of_mean, percent};
use super::ledger;
use crate::render::table::{Table, styled};
use crate::render::terminal::{BAD, CAUTION, DIM, NAME};
use crate::render::{objects, place, wording};
use ptslice_analysis::diff::overall::{Cause, Culprit, Doubt, Findings, Growth};
use ptslice_analysis::diff::recordings::Row;
use ptslice_analysis::summary::ShapeSummary;
use ptslice_text::{counted, grouped, printable};
use serde_json::{Map, Value, json};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

const SHAPES: usize = 6;
const NO_EDIT: &str = "no edited function was found: look for a changed constant or workload, or \
    rule out ASLR with `record --vm --steady`";

pub fn write(row: &Row, findings: &Findings, top: usize, out: &mut dyn Write) -> io::Result<()> {
    let Findings { instructions, counted: without_incidental, examined, .. } = *findings;
    let complete =
        row.paths.each_ref().map(|paths| paths.as_ref().map_or(0, |p| p.calls - p.incomplete));
    let calls = match complete {
        [before, after] if before == after => counted(after, "call"),
        [before, after] => format!("{} → {}", grouped(before), counted(after, "call")),
    };
    writeln!(out, "{calls}, mean {}", change_of_mean(instructions))?;
    if examined.map(|count| count as u64) != complete {
        let [before, after] = examined.map(|count| grouped(count as u64));
        writeln!(out, "  {DIM}judged by a random sample of {before} and {after} calls{DIM:#}")?;
    }
    if (0..2).any(|side| instructions[side] - without_incidental[side] > 0.05 * instructions[side])
    {
        let means = change_of_mean(without_incidental);
        writeln!(out, "  {DIM}without incidental work: {means}{DIM:#}")?;
    }
    if let Some(Growth { at_least, cause }) = findings.growth {
        let (share, how) = (percent(at_least, instructions[0]), cause_words(cause).1);
        writeln!(out, "  {BAD}grew by at least {share}{BAD:#}: {how}")?;
    }
    findings.culprits.iter().try_for_each(|culprit| write_culprit(culprit, out))?;
    if let Some(doubt) = findings.doubt {
        writeln!(out, "  {CAUTION}{}{CAUTION:#}", doubt_text(doubt, instructions[0]))?;
    }
    ledger::write_totals(
        &findings.changes,
        findings.items.iter().map(|i| (i.item, i.counted)),
        out,
    )?;
    ledger::write(&findings.changes, top, out)?;
    if findings.fails() && !findings.has_edits {
        writeln!(out, "  {DIM}{NO_EDIT}{DIM:#}")?;
    }
    write_shapes(row, out)
}

/// Its name in JSON, and the same for people.
fn cause_words(cause: Cause) -> (&'static str, &'static str) {
    match cause {
        Cause::MostCalls => ("most_calls", "most calls are longer than their like"),
        Cause::LongCalls => ("long_calls", "some calls are much longer than their like"),
        Cause::Mean => ("mean", "like calls are longer on average"),
        Cause::Mix => ("mix", "the longer shapes are more common"),
        Cause::Incidental => ("incidental", "the incidental work is far more in most calls"),
    }
}

fn doubt_text(doubt: Doubt, before: f64) -> String {
    match doubt {
        Doubt::FewCalls => "too few calls to tell noise from change".into(),
        Doubt::Spread(at_most) => {
            format!("too few calls to rule out a growth of up to {}", percent(at_most, before))
        }
        Doubt::Timing(growth) => format!(
            "can't tell whether another task's timing explains a growth of {}",
            percent(growth, before)
        ),
    }
}

fn write_culprit(culprit: &Culprit, out: &mut dyn Write) -> io::Result<()> {
    let (name, gain) = (printable(&culprit.function), change_of_mean(culprit.instructions));
    let edited = if culprit.is_edited { ", edited" } else { "" };
    write!(out, "  in {NAME}{name}{NAME:#}{edited}: {gain}")?;
    let Some(place) = &culprit.place else { return writeln!(out) };
    writeln!(
        out,
        "  {DIM}at {}  {}{DIM:#}",
        printable(&place.name),
        printable(&place.instruction)
    )?;
    place::write_source(place, 4, out)
}

/// Each shape in both recordings, the most common first.
fn shapes(row: &Row) -> Vec<(u64, [Option<&ShapeSummary>; 2])> {
    let mut by_id = BTreeMap::<u64, [Option<&ShapeSummary>; 2]>::new();
    for (side, paths) in row.paths.iter().enumerate() {
        for shape in paths.iter().flat_map(|paths| paths.shapes.values()) {
            by_id.entry(shape.id).or_default()[side] = Some(shape);
        }
    }
    let mut shapes: Vec<_> = by_id.into_iter().collect();
    shapes.sort_by_key(|(_, sides)| Reverse(counts(sides).iter().sum::<u64>()));
    shapes
}

fn counts(sides: &[Option<&ShapeSummary>; 2]) -> [u64; 2] {
    sides.map(|shape| shape.map_or(0, |shape| shape.count))
}

fn write_shapes(row: &Row, out: &mut dyn Write) -> io::Result<()> {
    let shapes = shapes(row);
    if shapes.len() < 2 {
        return Ok(());
    }
    let mut table = Table::new(&["shape", ">before", ">after", "mean own", "error"]);
    for (id, sides) in shapes.iter().take(SHAPES) {
        let means: Vec<_> = sides.iter().flatten().map(|shape| shape.mean_own()).collect();
        let errno = sides.iter().flatten().find_map(|shape| shape.errno);
        let [before, after] = counts(sides).map(grouped);
        table.add([
            wording::short_path(*id).into(),
            before.into(),
            after.into(),
            change([means[0], means[means.len() - 1]]).into(),
            styled(errno.map(wording::errno).unwrap_or_default(), BAD),
        ]);
    }
    if shapes.len() > SHAPES {
        table.add([styled(format!("{} more", grouped((shapes.len() - SHAPES) as u64)), DIM)]);
    }
    table.write(out, 2)
}

/// Adds to a row's object.
pub fn add_json(row: &Row, findings: &Findings, value: &mut Value) {
    let before = findings.instructions[0];
    let growth = |Growth { at_least, cause }| {
        let percent = at_least * 100.0 / before;
        json!({"at_least": at_least, "percent": percent, "cause": cause_words(cause).0})
    };
    let shape = |(id, sides): &(u64, [Option<&ShapeSummary>; 2])| {
        json!({
            "id": objects::path_id(*id),
            "calls": counts(sides),
            "own": sides.map(|shape| Some(shape?.mean_own())),
            "example": sides.map(|shape| Some(shape?.example)),
        })
    };
    let items = findings.items.iter();
    let cost: Map<_, _> = items.clone().map(|i| (i.item.key().into(), json!(i.counted))).collect();
    value["examined"] = json!(findings.examined);
    value["mean"] = json!(findings.instructions);
    value["mean_counted"] = json!(findings.counted);
    value["growth"] = json!(findings.growth.map(growth));
    value["doubt"] = json!(findings.doubt.map(|doubt| doubt_text(doubt, before)));
    value["culprits"] = findings.culprits.iter().map(culprit_json).collect();
    value["shapes"] = shapes(row).iter().map(shape).collect();
    value["cost"] = cost.into();
    value["cost_over"] = items.filter(|item| item.is_over).map(|item| item.item.key()).collect();
    value["cost_changes"] = findings.changes.iter().map(ledger::to_json).collect();
}

fn culprit_json(Culprit { function, is_edited, instructions, place }: &Culprit) -> Value {
    let place = place.as_ref().map(|place| place::to_json(place, function));
    json!({"function": function, "edited": is_edited, "self": instructions, "place": place})
}
