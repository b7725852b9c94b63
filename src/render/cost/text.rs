//! The ledger for people.

use crate::render::table::{Cell, Table, styled};
use crate::render::terminal::{DIM, HEADING, NAME};
use crate::render::{head, wording};
use anyhow::Result;
use ptslice_analysis::cost::{
    Amount, CallCost, Charge, Item, Ledger, SharedLines, Statement, Totals, Use, rounded,
};
use ptslice_analysis::{Recording, Sources};
use ptslice_decoder::Class;
use ptslice_text::{counted, grouped, printable};
use std::cmp::Reverse;
use std::io::{self, Write};

const UNSEEN: &str = "\
Locks that are inlined, such as bit locks and folio locks, show only as their atomics; RCU's readers
don't show. A trylock counts whether or not it got the lock.";
const NO_VALUES: &str = "Data lines, bytes and the locks' names need `record --vm --values`.";

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum By {
    /// An instruction, under its item
    #[default]
    Place,
    /// A function, with what it does itself
    Function,
    /// One call
    Window,
}

pub struct Layout {
    pub by: By,
    pub items: Vec<Item>,
    /// At most, in each table.
    pub rows: usize,
}

pub fn write_text(
    recording: &Recording,
    statement: &Statement,
    layout: &Layout,
    sources: &mut Sources<'_>,
    out: &mut dyn Write,
) -> Result<()> {
    head::write_emulated(&[recording], out)?;
    for call in &statement.calls {
        write_heading(recording, statement, call, out)?;
        write_totals(call, &layout.items, out)?;
        match layout.by {
            By::Place => write_places(recording, &call.sum, layout, sources, out)?,
            By::Function => write_functions(&call.sum, layout, out)?,
            By::Window => write_windows(statement, call, layout, out)?,
        }
        writeln!(out)?;
    }
    if layout.items.iter().any(|item| item.is_data_lines()) {
        write_shared(statement.shared.as_deref().unwrap_or_default(), layout, out)?;
    }
    if layout.items.contains(&Item::Locks) {
        writeln!(out, "{DIM}{UNSEEN}{DIM:#}")?;
    }
    if !recording.trace.origin().covers_entry {
        writeln!(out, "{DIM}{}{DIM:#}", wording::ENTRY_CODE)?;
    }
    if statement.shared.is_none() {
        writeln!(out, "{DIM}{NO_VALUES}{DIM:#}")?;
    }
    Ok(())
}

/// For the end of another report.
pub fn write_totals_alone(
    recording: &Recording,
    statement: &Statement,
    out: &mut dyn Write,
) -> io::Result<()> {
    for call in &statement.calls {
        writeln!(out)?;
        write_heading(recording, statement, call, out)?;
        write_totals(call, &Item::ALL, out)?;
    }
    writeln!(out, "\n{DIM}{UNSEEN}{DIM:#}")
}

fn write_heading(
    recording: &Recording,
    statement: &Statement,
    call: &CallCost,
    out: &mut dyn Write,
) -> io::Result<()> {
    let calls = call.sum.calls;
    match statement.decoded.window(call.example) {
        Some(window) if calls == 1 => head::write_call(recording, window, out)?,
        _ => writeln!(
            out,
            "{HEADING}{}{HEADING:#}  {}",
            printable(&call.name),
            counted(calls, "call")
        )?,
    }
    let summaries = statement.decoded.summary.calls();
    let Some(summary) = summaries.iter().find(|summary| summary.name == call.name) else {
        return Ok(());
    };
    let included = recording.options.included;
    let ran = Class::ALL.iter().zip(summary.classes).filter(|&(_, sum)| sum > 0);
    let left_out = ran.filter(|&(&class, _)| !included.contains(class));
    let left_out: Vec<_> = left_out.map(|(class, _)| class.name()).collect();
    write!(out, "{DIM}of {}", wording::classes(included))?;
    if !left_out.is_empty() {
        write!(out, "; left out: {}", left_out.join(", "))?;
    }
    writeln!(out, "{DIM:#}")
}

fn write_totals(call: &CallCost, items: &[Item], out: &mut dyn Write) -> io::Result<()> {
    let sum = &call.sum;
    let mut table = Table::new(&["item", count_heading(sum), ">min", ">max", "of which"]);
    for &item in items {
        let Some(total) = sum.totals.get(item) else { continue };
        let [least, most] = [call.least, call.most].map(|totals| match totals.get(item) {
            Some(count) if sum.calls > 1 => grouped(count),
            _ => String::new(),
        });
        let cells = [item.key().into(), mean(total, sum), least, most, breakdown(sum, item)];
        table.add(cells.map(Cell::from));
    }
    table.write(out, 2)
}

/// `spinlock 4, mutex 1`.
fn breakdown(sum: &Ledger, item: Item) -> String {
    const KINDS: usize = 4;
    let holders = sum.by_holder(item);
    let holders = holders.iter().map(|(holder, &count)| (&**holder, count));
    let mut kinds: Vec<_> = holders.collect();
    kinds.extend(sum.by_kind(item));
    if item == Item::IrqsOff && !kinds.is_empty() {
        return length(&sum.amount_of(item), sum);
    }
    kinds.sort_by_key(|&(_, count)| Reverse(count));
    kinds.truncate(KINDS);
    let listed: u64 = kinds.iter().map(|&(_, count)| count).sum();
    let others = sum.amount_of(item).count.saturating_sub(listed);
    if listed > 0 && others > 0 {
        kinds.push(("others", others));
    }
    let kinds = kinds.into_iter().map(|(kind, count)| format!("{kind} {}", mean(count, sum)));
    kinds.collect::<Vec<_>>().join(", ")
}

fn length(amount: &Amount, sum: &Ledger) -> String {
    format!("{} instructions, longest {}", mean(amount.instructions, sum), grouped(amount.longest))
}

fn write_places(
    recording: &Recording,
    sum: &Ledger,
    layout: &Layout,
    sources: &mut Sources<'_>,
    out: &mut dyn Write,
) -> Result<()> {
    for &item in &layout.items {
        let entries = sum.entries_of(item);
        // Which function is the first in a page is of interest only to those who ask.
        let is_dull = item == Item::CodePages && layout.items.len() == Item::ALL.len();
        if entries.is_empty() || layout.rows == 0 || is_dull {
            continue;
        }
        let mut table = Table::new(&[count_heading(sum), item.plural(), "", "", ""]);
        for &(charge, amount) in entries.iter().take(layout.rows) {
            table.add(place_row(recording, charge, amount, sum, sources)?);
        }
        writeln!(out)?;
        table.write(out, 2)?;
        write_rest(entries.len(), layout, out)?;
    }
    Ok(())
}

fn place_row(
    recording: &Recording,
    charge: &Charge,
    amount: &Amount,
    sum: &Ledger,
    sources: &mut Sources<'_>,
) -> Result<[Cell; 5]> {
    let place = charge.site.map(|site| site.place(&recording.trace, sources)).transpose()?;
    // The innermost lines are those of the atomic or the lock itself.
    let line = place.as_ref().and_then(|place| place.source.last());
    let line = line.map(|line| line.frame.to_string()).unwrap_or_default();
    let name = place.map_or_else(|| wording::function(&charge.function), |place| place.name);
    let detail = match charge.object.as_ref().or(charge.holder.as_ref()) {
        _ if charge.item == Item::IrqsOff => length(amount, sum),
        object => object.map(|name| cut(name)).unwrap_or_default(),
    };
    let count = mean(amount.count, sum);
    let kind = charge.kind.unwrap_or_default();
    Ok([count.into(), styled(name, NAME), kind.into(), detail.into(), styled(line, DIM)])
}

fn write_shared(shared: &[SharedLines], layout: &Layout, out: &mut dyn Write) -> io::Result<()> {
    if shared.is_empty() {
        return Ok(());
    }
    let lines = counted(shared.iter().map(|lines| lines.count).sum(), "cache line");
    writeln!(out, "{HEADING}{lines}{HEADING:#} that one CPU wrote and another touched")?;
    let mut table = Table::new(&[">lines", "written in", "", "touched in", ""]);
    let cells = |Use { function, contents, .. }: &Use| {
        let name = contents.fields.as_ref().or(contents.holder.as_ref());
        [styled(wording::function(function), NAME), name.map_or("".into(), |name| cut(name)).into()]
    };
    for SharedLines { count, write, other } in shared.iter().take(layout.rows) {
        table.add([grouped(*count).into()].into_iter().chain(cells(write)).chain(cells(other)));
    }
    table.write(out, 2)?;
    write_rest(shared.len(), layout, out)?;
    writeln!(out)
}

/// The first few fields of a line. The JSON has them all.
fn cut(fields: &str) -> String {
    const WIDTH: usize = 48;
    match fields.match_indices(", ").find(|&(end, _)| end > WIDTH) {
        Some((end, _)) => format!("{}, ..", &fields[..end]),
        None => fields.into(),
    }
}

fn write_functions(sum: &Ledger, layout: &Layout, out: &mut dyn Write) -> io::Result<()> {
    let mut functions: Vec<_> = sum.by_function().into_iter().collect();
    let counts = |totals: &Totals| -> Vec<u64> {
        layout.items.iter().map(|&item| totals.get(item).unwrap_or(0)).collect()
    };
    functions.retain(|(_, totals)| counts(totals).iter().any(|&count| count > 0));
    functions.sort_by_cached_key(|(_, totals)| Reverse(counts(totals)));
    write_rows("function", &functions, sum.calls, layout, out)
}

fn write_windows(
    statement: &Statement,
    call: &CallCost,
    layout: &Layout,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut rows = Vec::new();
    for window in statement.decoded.windows.iter().filter(|window| window.name == call.name) {
        let remark = if window.is_complete() { "" } else { " (incomplete)" };
        rows.push((format!("#{}{remark}", window.id), statement.costs.of_window(window.id)));
    }
    write_rows("window", &rows, 1, layout, out)
}

/// A column for each item, with the mean over `calls`.
fn write_rows(
    heading: &str,
    rows: &[(String, Totals)],
    calls: u64,
    layout: &Layout,
    out: &mut dyn Write,
) -> io::Result<()> {
    let keys: Vec<_> = layout.items.iter().map(|item| format!(">{}", item.key())).collect();
    let headings: Vec<_> = [heading].into_iter().chain(keys.iter().map(String::as_str)).collect();
    let mut table = Table::new(&headings);
    for (name, totals) in rows.iter().take(layout.rows) {
        let counts = layout.items.iter().map(|&item| match totals.get(item) {
            Some(count @ 1..) => rounded(count as f64 / calls as f64).into(),
            _ => Cell::from(""),
        });
        table.add([styled(name, NAME)].into_iter().chain(counts));
    }
    writeln!(out)?;
    table.write(out, 2)?;
    write_rest(rows.len(), layout, out)
}

fn write_rest(rows: usize, layout: &Layout, out: &mut dyn Write) -> io::Result<()> {
    match rows.saturating_sub(layout.rows) {
        0 => Ok(()),
        rest => writeln!(out, "  {DIM}and {} more, see --top{DIM:#}", grouped(rest as u64)),
    }
}

fn count_heading(sum: &Ledger) -> &'static str {
    if sum.calls == 1 { ">count" } else { ">per call" }
}

fn mean(count: u64, sum: &Ledger) -> String {
    rounded(count as f64 / sum.calls as f64)
}
