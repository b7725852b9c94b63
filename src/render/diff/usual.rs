//! A call on each recording's usual path: the functions that differ, and the calls that came and went.

use super::changes::{self, change, signed};
use crate::render::table::{Table, styled};
use crate::render::terminal::{BAD, CAUTION, DIM, GOOD, NAME};
use crate::render::wording;
use ptslice_analysis::diff::Listed;
use ptslice_analysis::diff::edits::{Edit, EditKind};
use ptslice_analysis::diff::recordings::Row;
use ptslice_analysis::diff::usual::{Compared, Paths};
use ptslice_decoder::Class;
use ptslice_text::{counted, grouped};
use serde_json::{Value, json};
use std::io::{self, Write};

pub fn write(row: &Row, compared: &Compared, top: usize, out: &mut dyn Write) -> io::Result<()> {
    let same = if compared.is_different { "" } else { ", unchanged" };
    let entry = compared.windows.each_ref().map(|w| w.instructions.of(Class::Entry).unwrap_or(0));
    let entry =
        if entry.contains(&0) { String::new() } else { format!(", entry {}", change(entry)) };
    writeln!(out, "  most common path: own {}{entry}{same}", change(compared.own))?;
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

pub fn edit_json(edit: &Edit) -> Value {
    let status = match edit.kind {
        EditKind::Lost => "lost",
        EditKind::Gained => "gained",
    };
    json!({"status": status, "function": edit.function, "caller": edit.caller, "own": edit.own})
}
