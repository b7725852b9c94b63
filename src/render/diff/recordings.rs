//! Two recordings, compared by each call's usual path.

use super::changes::{self, change, signed};
use crate::render::table::{Table, styled};
use crate::render::terminal::{BAD, CAUTION, DIM, GOOD, HEADING, NAME};
use crate::render::wording;
use crate::render::{head, json, objects};
use anyhow::Result;
use ptslice_analysis::diff::edits::{Edit, EditKind};
use ptslice_analysis::diff::recordings::{Comparison, Row};
use ptslice_analysis::diff::usual::Paths;
use ptslice_analysis::diff::{Gate, Listed, Outcome};
use ptslice_text::{counted, grouped, printable};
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
        write_row(row, top, out)?;
    }
    let style = if comparison.outcome() == Outcome::Pass { GOOD } else { BAD }.bold();
    writeln!(
        out,
        "\n{style}{}{style:#}  {DIM}(own instructions on each call's most common path; other classes left out){DIM:#}",
        printable(&verdict(comparison))
    )?;
    writeln!(out, "{DIM}{}{DIM:#}", wording::ENTRY_CODE)
}

fn verdict(comparison: &Comparison<'_>) -> String {
    let Comparison { rows, gate, .. } = comparison;
    match (gate.percent, comparison.outcome()) {
        (None, Outcome::Pass) => "no change".into(),
        (None, _) => {
            let changed = rows.iter().filter(|row| row.is_different()).count() as u64;
            format!("{} of {} changed", grouped(changed), counted(rows.len() as u64, "call"))
        }
        (Some(bound), Outcome::Pass) => format!("no call grew by more than {bound}%"),
        (Some(_), Outcome::CantCompare) => {
            "can't compare: the second recording lacks a call of the first".into()
        }
        (Some(bound), Outcome::Fail) => {
            let over = rows.iter().filter(|row| row.outcome(*gate) == Outcome::Fail);
            let names: Vec<_> = over.map(|row| &*row.name).collect();
            format!("grew by more than {bound}%: {}", names.join(", "))
        }
    }
}

fn write_row(row: &Row, top: usize, out: &mut dyn Write) -> io::Result<()> {
    write!(out, "\n{}{}{NAME:#}  ", NAME.bold(), printable(&row.name))?;
    let Some(compared) = &row.compared else {
        let [before, after] =
            row.paths.each_ref().map(|paths| match paths.as_ref().map(Paths::usual) {
                Some(Some(usual)) => format!("own {}", grouped(usual.own)),
                Some(None) => "never complete".into(),
                None => "not called".into(),
            });
        return writeln!(out, "{CAUTION}not compared{CAUTION:#}: {before} before, {after} after");
    };
    let same = if compared.is_different { "" } else { ", unchanged" };
    writeln!(out, "own {}{same}", change(compared.own))?;
    let shares: Vec<_> = row.paths.iter().flatten().filter_map(share_of_usual).collect();
    writeln!(out, "  {DIM}on this path: {} after{DIM:#}", shares.join(" before, "))?;
    if compared.is_different && row.lacks_majority() {
        writeln!(out, "  {CAUTION}no path has a majority, so the change may be chance{CAUTION:#}")?;
    }
    if compared.windows[0].errno() != compared.windows[1].errno() {
        let [before, after] = compared.windows.each_ref().map(wording::result);
        writeln!(out, "  {CAUTION}the result went from {before} to {after}{CAUTION:#}")?;
    }
    if compared.judged != compared.own {
        let thunks = signed([compared.judged[1], compared.own[1]]);
        writeln!(
            out,
            "  {thunks} in ITS thunks, which come and go as code shifts, is not counted"
        )?;
    }
    if compared.is_different && compared.changes.is_empty() && compared.edits.is_empty() {
        writeln!(out, "  the counts are the same, but branches went other ways")?;
    }
    changes::write(&compared.changes, ["before", "after"], top, out)?;
    write_edits(&compared.edits, top, out)
}

/// `12 of 15 calls (-w 3, 1 incomplete)`.
fn share_of_usual(paths: &Paths) -> Option<String> {
    let usual = paths.usual()?;
    let incomplete = match paths.incomplete {
        0 => String::new(),
        count => format!(", {} incomplete", grouped(count)),
    };
    let (some, all) = (grouped(usual.count), counted(paths.calls, "call"));
    Some(format!("{some} of {all} (-w {}{incomplete})", usual.example))
}

fn write_edits(edits: &Listed<Edit>, top: usize, out: &mut dyn Write) -> io::Result<()> {
    if edits.is_empty() || top == 0 {
        return Ok(());
    }
    let mut table = Table::new(&["call", ">own", "of", "in"]);
    for edit in edits.first.iter().take(top) {
        table.add([
            match edit.kind {
                EditKind::Lost => styled("gone", GOOD),
                EditKind::Gained => styled("new", BAD),
            },
            grouped(edit.own).into(),
            styled(&edit.function, NAME),
            edit.caller.as_deref().unwrap_or_default().into(),
        ]);
    }
    table.write(out, 2)?;
    changes::write_more(edits.count, top.min(edits.first.len()), out)
}

pub fn write_json(comparison: &Comparison<'_>, out: &mut dyn Write) -> Result<()> {
    let Comparison { recordings, rows, gate, .. } = comparison;
    let is_over = match (gate.percent, comparison.outcome()) {
        (None, _) | (_, Outcome::CantCompare) => None,
        (_, outcome) => Some(outcome == Outcome::Fail),
    };
    let object = json!({
        "schema": json::SCHEMA,
        "emulated": recordings.iter().any(|recording| recording.trace.origin().emulated),
        "recordings": recordings.map(objects::header),
        "different": rows.iter().any(Row::is_different),
        "over": is_over,
        "syscalls": rows.iter().map(|row| row_json(row, *gate)).collect::<Vec<_>>(),
        "forks": [],
    });
    json::write_line(&object, out)
}

fn row_json(row: &Row, gate: Gate) -> Value {
    let (compared, paths) = (row.compared.as_ref(), row.paths.each_ref().map(Option::as_ref));
    let functions = compared.into_iter().flat_map(|compared| &compared.changes);
    let edits = compared.into_iter().flat_map(|compared| &compared.edits.first);
    let mut value = json!({
        "name": *row.name,
        "different": row.is_different(),
        "over": gate.percent.map(|_| row.outcome(gate) == Outcome::Fail),
        "own": row.usual().map(|usual| Some(usual?.own)),
        "own_change": compared.map(|compared| compared.judged[1] as i64 - compared.judged[0] as i64),
        "calls": paths.map(|paths| paths.map_or(0, |paths| paths.calls)),
        "incomplete": paths.map(|paths| paths.map_or(0, |paths| paths.incomplete)),
        "on_path": row.usual().map(|usual| usual.map_or(0, |usual| usual.count)),
        "example": row.usual().map(|usual| Some(usual?.example)),
        "functions": functions.map(changes::to_json).collect::<Vec<_>>(),
        "edits": edits.map(edit_json).collect::<Vec<_>>(),
    });
    if let Some(left_out @ 1..) = compared.map(|compared| compared.edits.left_out()) {
        value["edits_left_out"] = left_out.into();
    }
    value
}

fn edit_json(edit: &Edit) -> Value {
    let status = match edit.kind {
        EditKind::Lost => "lost",
        EditKind::Gained => "gained",
    };
    json!({"status": status, "function": edit.function, "caller": edit.caller, "own": edit.own})
}
