//! A call's source lines, instructions or decisions, indented by depth.

use super::{phrases, values};
use crate::render::place::source_text;
use crate::render::terminal::{CAUTION, DIM, GOOD, NAME};
use crate::render::wording;
use anyhow::Result;
use ptslice_analysis::show::Scope;
use ptslice_analysis::show::flow::{self, Decision, Detail, Line, Outcome};
use ptslice_analysis::show::values::ScopeValues;
use ptslice_analysis::{SourceLine, Sources};
use ptslice_decoder::{Block, Branch, Entry};
use ptslice_text::{counted, grouped, printable};
use std::io::Write;

/// Deeper levels are indented no further.
const MAX_INDENT: usize = 40;

pub fn no_lines() -> String {
    let cure = Sources::CURE;
    format!("no debug information was found, so code is shown by symbol and offset; {cure}")
}

pub fn write(
    scope: &Scope<'_>,
    detail: Detail,
    mut known: Option<&mut ScopeValues<'_>>,
    sources: &mut Sources<'_>,
    warnings: &mut Vec<String>,
    out: &mut dyn Write,
) -> Result<()> {
    let width = if detail == Detail::Source { 5 } else { 16 };
    let mut has_lines = false;
    flow::lines(scope, detail, sources, &mut |depth, line| {
        has_lines |= matches!(line, Line::Source { .. });
        let (margin, indent) = (margin(&line), 2 * depth.min(MAX_INDENT));
        let values = known.as_mut().and_then(|known| values_of(&line, known)).unwrap_or_default();
        let text = text(scope, depth, &line, &values);
        writeln!(out, "{DIM}{margin:>width$}{DIM:#}  {:indent$}{text}", "")
    })?;
    if detail == Detail::Source && !has_lines && !scope.tops.is_empty() {
        warnings.push(no_lines());
    }
    Ok(())
}

/// An address, or a line's count of instructions.
pub fn margin(line: &Line<'_>) -> String {
    match *line {
        Line::Instruction { address, .. } | Line::Decision(Decision { address, .. }) => {
            format!("{address:x}")
        }
        Line::Source { instructions: Some(instructions), .. }
        | Line::Unknown { instructions, .. } => grouped(instructions),
        _ => String::new(),
    }
}

pub fn values_of(line: &Line<'_>, known: &mut ScopeValues<'_>) -> Option<String> {
    Some(match *line {
        Line::Function { invocation, .. } => {
            printable(&values::call(&known.call(invocation)?)).into()
        }
        Line::Instruction { position, .. } => values::operands(&known.operands(position)?),
        Line::Decision(Decision { position, .. }) => {
            values::comparison(&known.comparison(position)?)
        }
        _ => return None,
    })
}

pub fn text(scope: &Scope<'_>, depth: usize, line: &Line<'_>, values: &str) -> String {
    match *line {
        Line::Function { invocation, label, is_open } => {
            let label = label.map(|label| format!("{CAUTION}[{}]{CAUTION:#} ", label.name()));
            let name = wording::function(&invocation.function);
            let title = format!(
                "{}{}{}{NAME:#}{values}",
                label.unwrap_or_default(),
                NAME.bold(),
                printable(&name)
            );
            let remark = if !invocation.is_covered() {
                phrases::left_out(scope, invocation)
            } else if !is_open {
                format!("{} not shown", counted(invocation.inclusive, "instruction"))
            } else if invocation.entry == Entry::Tail && depth > 0 {
                "tail call".into()
            } else {
                return title;
            };
            format!("{title}  {DIM}({remark}){DIM:#}")
        }
        Line::Instruction { block, address, ref text, .. } => {
            instruction(block, address, text) + values
        }
        Line::Decision(ref found) => decision(found) + values,
        Line::Source { ref line, level, .. } => source_line(line, level),
        Line::Unknown { ref place, .. } => printable(place).into_owned(),
        Line::Remark(remark) => {
            let (text, style) = phrases::remark(scope, remark);
            format!("{style}{}{style:#}", printable(&text))
        }
    }
}

fn instruction(block: &Block, address: u64, text: &str) -> String {
    let offset = format!("+{:#x}", address.wrapping_sub(block.symbol_start));
    let mut line = format!("{DIM}{offset:6}{DIM:#} {}", printable(text));
    if block.branch == Branch::Conditional && address == block.last {
        line += &way(&Outcome::Conditional { taken: block.taken });
    }
    if block.is_thunk || block.symbol.name.contains(".cold") {
        line += &format!("  {DIM}in {}{DIM:#}", printable(&block.symbol.name));
    }
    line
}

fn decision(Decision { place, text, outcome, frame, .. }: &Decision) -> String {
    let mut line = format!("{DIM}{}{DIM:#}  {}{}", printable(place), printable(text), way(outcome));
    if let Some(frame) = frame {
        line += &format!("  {DIM}{}{DIM:#}", printable(&frame.to_string()));
    }
    line
}

fn way(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Conditional { taken: true } => format!("  {GOOD}taken{GOOD:#}"),
        Outcome::Conditional { taken: false } => format!("  {DIM}not taken{DIM:#}"),
        Outcome::Indirect(target) => {
            format!("  {CAUTION}to {}{CAUTION:#}", printable(target.as_deref().unwrap_or("?")))
        }
    }
}

fn source_line(SourceLine { frame, text, .. }: &SourceLine, level: usize) -> String {
    let mut line = format!("{DIM}{}{}{DIM:#}", "· ".repeat(level), printable(&frame.to_string()));
    if level > 0
        && let Some(inlined) = &frame.function
    {
        line += &format!(" {NAME}{}{NAME:#}", printable(inlined));
    }
    if let Some(text) = text.as_deref().filter(|text| !text.is_empty()) {
        line += &format!("  {}", source_text(text));
    }
    line
}
