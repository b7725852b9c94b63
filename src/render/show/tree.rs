//! The call tree as a table.

use super::{phrases, values};
use crate::render::table::{Cell, Columns, styled};
use crate::render::terminal::{CAUTION, DIM};
use crate::render::wording;
use anstyle::Style;
use ptslice_analysis::show::Scope;
use ptslice_analysis::show::tree::{FunctionRow, Repeat, Row, Sibling, Tree};
use ptslice_analysis::show::values::ScopeValues;
use ptslice_decoder::Entry;
use ptslice_text::{counted, duration, grouped};
use std::io::{self, Write};

/// Deeper levels are numbered instead of indented further.
const MAX_INDENT: usize = 64;

pub const HEADINGS: [&str; 4] = [">self", ">inclusive", ">time", "function"];

/// The tree is walked twice, first for the columns' widths, so that no row needs to be kept.
pub fn write(
    scope: &Scope<'_>,
    tree: &Tree<'_, '_>,
    values: Option<&ScopeValues<'_>>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut columns = Columns::new(&HEADINGS);
    let mut greatest = [0; 2];
    tree.rows(&mut |_, row| {
        let [own, inclusive] = counts(&row);
        greatest = [greatest[0].max(own), greatest[1].max(inclusive)];
        columns.fit(&["".into(), "".into(), time(&row)]);
        Ok(())
    })?;
    let [own, inclusive] = greatest.map(number);
    columns.fit(&[own, inclusive, "".into(), "function".into()]);
    columns.write_headings(out, 0)?;
    tree.rows(&mut |path, row| columns.write_row(&cells(scope, values, path, &row), out, 0))
}

/// One for each of the [`HEADINGS`].
pub fn cells(
    scope: &Scope<'_>,
    values: Option<&ScopeValues<'_>>,
    path: &[Sibling],
    row: &Row<'_>,
) -> [Cell; 4] {
    let [own, inclusive] = counts(row).map(number);
    let text = match row {
        Row::Function(row) => function(scope, values, path, row),
        Row::Remark(remark) => {
            let (text, style) = phrases::remark(scope, *remark);
            let bar = if path.is_empty() { "" } else { "│ " };
            styled(format!("{}{bar}{text}", stem(path)), style)
        }
    };
    [own, inclusive, time(row), text]
}

/// The instructions in the function itself, and with all below it.
fn counts(row: &Row<'_>) -> [u64; 2] {
    let Row::Function(FunctionRow { first, count, .. }) = row else { return [0, 0] };
    let own = if first.is_covered() { first.self_instructions } else { 0 };
    [own * count, first.inclusive * count]
}

fn number(count: u64) -> Cell {
    if count > 0 { grouped(count).into() } else { "".into() }
}

fn time(row: &Row<'_>) -> Cell {
    match row {
        Row::Function(FunctionRow { time: Some(ns), .. }) => styled(duration(*ns), DIM),
        _ => "".into(),
    }
}

/// The lines of the row's callers.
fn stem(path: &[Sibling]) -> String {
    let callers = &path[..path.len().min(MAX_INDENT).saturating_sub(1)];
    callers.iter().map(|&caller| if caller == Sibling::Last { "  " } else { "│ " }).collect()
}

/// All that stands before a function's name.
pub(super) fn branch_lines(path: &[Sibling]) -> String {
    let mut text = stem(path);
    match path.last() {
        _ if path.len() >= MAX_INDENT => text += &format!("({}) ", path.len()),
        Some(Sibling::MoreFollow) => text += "├ ",
        Some(Sibling::Last) => text += "└ ",
        None => {}
    }
    text
}

fn function(
    scope: &Scope<'_>,
    values: Option<&ScopeValues<'_>>,
    path: &[Sibling],
    row: &FunctionRow<'_>,
) -> Cell {
    let mut text = branch_lines(path);
    text.extend(row.label.map(|label| format!("[{}] ", label.name())));
    text += &wording::function(&row.first.function);
    text.extend(values.and_then(|known| known.call(row.first)).as_ref().map(values::call));
    text += match row.first.entry {
        Entry::Tail if !path.is_empty() => " (tail call)",
        Entry::Return => " (already running)",
        _ => "",
    };
    if let Some(Repeat { rounds, period, member }) = row.repeat {
        text += &format!("  ×{}", grouped(rounds as u64));
        if period > 1 {
            text += &format!(" ({} of {period} in turn)", member + 1);
        }
    }
    if !row.first.is_covered() {
        let each = if row.count > 1 { " each" } else { "" };
        return styled(format!("{text}  ({}{each})", phrases::left_out(scope, row.first)), DIM);
    }
    text.extend(row.hidden_calls.map(|calls| format!("  (+{})", counted(calls, "call"))));
    styled(text, if row.label.is_some() { CAUTION } else { Style::new() })
}
