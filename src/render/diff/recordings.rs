//! Two recordings, compared name by name.

use super::{changes, findings, usual, verdict};
use crate::render::terminal::{CAUTION, DIM, HEADING, NAME};
use crate::render::{head, json, objects, wording};
use anyhow::Result;
use ptslice_analysis::diff::recordings::{Comparison, Row};
use ptslice_analysis::diff::usual::Paths;
use ptslice_analysis::diff::{Gate, Outcome, Scope};
use ptslice_text::{grouped, printable};
use serde_json::{Value, json};
use std::io::{self, Write};

pub fn write_text(comparison: &Comparison<'_>, top: usize, out: &mut dyn Write) -> io::Result<()> {
    for (label, recording) in ["before", "after "].into_iter().zip(comparison.recordings) {
        let machine =
            wording::machine(&recording.trace.origin()).map(|machine| format!(": {machine}"));
        let (path, machine) = (recording.path.display().to_string(), machine.unwrap_or_default());
        writeln!(
            out,
            "{DIM}{label}{DIM:#}  {HEADING}{}{HEADING:#}{}",
            printable(&path),
            printable(&machine)
        )?;
    }
    head::write_emulated(&comparison.recordings, out)?;
    for row in &comparison.rows {
        write_row(row, comparison.gate, top, out)?;
    }
    verdict::write(comparison, out)
}

fn write_row(row: &Row, gate: &Gate, top: usize, out: &mut dyn Write) -> io::Result<()> {
    write!(out, "\n{}{}{NAME:#}  ", NAME.bold(), printable(&row.name))?;
    let Some((found, compared)) = row.findings.as_ref().zip(row.compared.as_ref()) else {
        let [before, after] =
            row.paths.each_ref().map(|paths| match paths.as_ref().map(Paths::usual) {
                Some(Some(usual)) => format!("own {}", grouped(usual.own)),
                Some(None) => "never complete".into(),
                None => "not called".into(),
            });
        return writeln!(out, "{CAUTION}not compared{CAUTION:#}: {before} before, {after} after");
    };
    findings::write(row, found, top, out)?;
    // Two calls that chance has picked would only distract from a gate's verdict.
    if gate.is_set() && row.lacks_majority() {
        return Ok(());
    }
    usual::write(row, compared, top, out)
}

pub fn write_json(comparison: &Comparison<'_>, out: &mut dyn Write) -> Result<()> {
    let Comparison { recordings, rows, gate, .. } = comparison;
    let is_over = match (gate.is_set(), comparison.outcome()) {
        (false, _) | (_, Outcome::CantCompare) => None,
        (_, outcome) => Some(outcome == Outcome::Fail),
    };
    let object = json!({
        "schema": json::SCHEMA,
        "emulated": recordings.iter().any(|recording| recording.trace.origin().emulated),
        "recordings": recordings.map(objects::header),
        "different": rows.iter().any(Row::is_different),
        "over": is_over,
        "in_doubt": verdict::in_doubt(comparison),
        "covers_entry": comparison.scope == Scope::WithEntry,
        "syscalls": rows.iter().map(|row| row_json(row, gate)).collect::<Vec<_>>(),
        "forks": [],
    });
    json::write_line(&object, out)
}

fn row_json(row: &Row, gate: &Gate) -> Value {
    let (compared, paths) = (row.compared.as_ref(), row.paths.each_ref().map(Option::as_ref));
    let functions = compared.into_iter().flat_map(|compared| &compared.changes);
    let edits = compared.into_iter().flat_map(|compared| &compared.edits.first);
    let mut value = json!({
        "name": *row.name,
        "different": row.is_different(),
        "over": if gate.is_set() { Some(row.outcome(gate) == Outcome::Fail) } else { None },
        "own": row.usual().map(|usual| Some(usual?.own)),
        "own_change": compared.map(|compared| compared.judged[1] as i64 - compared.judged[0] as i64),
        "calls": paths.map(|paths| paths.map_or(0, |paths| paths.calls)),
        "incomplete": paths.map(|paths| paths.map_or(0, |paths| paths.incomplete)),
        "on_path": row.usual().map(|usual| usual.map_or(0, |usual| usual.count)),
        "example": row.usual().map(|usual| Some(usual?.example)),
        "functions": functions.map(changes::to_json).collect::<Vec<_>>(),
        "edits": edits.map(usual::edit_json).collect::<Vec<_>>(),
    });
    if let Some(found) = &row.findings {
        findings::add_json(row, found, &mut value);
    }
    if let Some(left_out @ 1..) = compared.map(|compared| compared.edits.left_out()) {
        value["edits_left_out"] = left_out.into();
    }
    value
}
