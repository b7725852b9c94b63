//! The short tree as a table.

use super::tree::branch_lines;
use crate::render::table::{Cell, Table, styled};
use crate::render::terminal::{CAUTION, DIM};
use crate::render::wording;
use anstyle::Style;
use ptslice_analysis::show::outline::{Outline, OutlineRow};
use ptslice_analysis::show::tree::Sibling;
use ptslice_text::{counted, grouped, percent};
use std::io::{self, Write};

pub fn write(outline: &Outline<'_>, out: &mut dyn Write) -> io::Result<()> {
    let mut table = Table::new(&[">calls", ">self", ">folded", ">inclusive", ">share", "function"]);
    let mut path = Vec::new();
    for row in &outline.rows {
        let node = &row.node;
        path.truncate(node.depth.saturating_sub(1));
        if node.depth > 0 {
            path.push(row.sibling);
        }
        let folded = if node.hidden > 0 { grouped(node.hidden) } else { String::new() };
        table.add([
            styled(grouped(node.calls), DIM),
            grouped(node.self_instructions).into(),
            styled(folded, DIM),
            grouped(node.inclusive).into(),
            styled(percent(node.inclusive, outline.total), DIM),
            function(&path, row),
        ]);
    }
    table.write(out, 0)?;
    writeln!(out, "\n{DIM}a row sums all calls of a function from the same callers{DIM:#}")?;
    if outline.folded_rows > 0 {
        writeln!(
            out,
            "{DIM}folded: {} with {}; open them with --function NAME, --min N% or --full{DIM:#}",
            counted(outline.folded_rows as u64, "row"),
            counted(outline.folded_instructions, "instruction"),
        )?;
    }
    if outline.remarks > 0 {
        let count = grouped(outline.remarks as u64);
        writeln!(
            out,
            "{CAUTION}gaps, marks and PTWRITE values: {count}; --full places them{CAUTION:#}"
        )?;
    }
    Ok(())
}

fn function(path: &[Sibling], row: &OutlineRow<'_>) -> Cell {
    let (lines, name) = (branch_lines(path), wording::function(row.node.function));
    match row.new_class {
        Some(class) => styled(format!("{lines}[{}] {name}", class.name()), CAUTION),
        None => styled(format!("{lines}{name}"), Style::new()),
    }
}
