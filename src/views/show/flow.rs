//! A call step by step: its source lines, its instructions or its decisions.

use super::notes::Notes;
use super::{Scope, label, left_out};
use crate::source::{Frame, Sources};
use crate::terminal::{CAUTION, DIM, GOOD, NAME, grouped, printable};
use crate::views::call::Item;
use crate::views::place::{disassemble, instruction_at, instructions, source_text, symbolic};
use crate::wording;
use anyhow::Result;
use ptslice_decoder::{Block, Branch, Entry};
use std::io::{self, Write};
use std::rc::Rc;

/// Deeper levels are indented no further.
const MAX_INDENT: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Source,
    Instructions,
    Branches,
}

struct Flow<'a, 's> {
    scope: &'a Scope<'a>,
    detail: Detail,
    sources: &'a mut Sources<'s>,
    out: &'a mut dyn Write,
    notes: Notes,
    /// The line of source that is running, with its level and its instructions so far.
    line: Option<(Rc<[Frame]>, usize, u64)>,
    /// The frames of the last line written, outermost first.
    written: Vec<Frame>,
    has_lines: bool,
}

/// Returns whether any source line was known.
pub fn write(
    scope: &Scope<'_>,
    detail: Detail,
    sources: &mut Sources<'_>,
    out: &mut dyn Write,
) -> Result<bool> {
    let notes = Notes::new(scope);
    let mut flow = Flow {
        scope,
        detail,
        sources,
        out,
        notes,
        line: None,
        written: Vec::new(),
        has_lines: false,
    };
    for &top in &scope.tops {
        flow.function(top, 0)?;
    }
    flow.notes_before(usize::MAX, 0)?;
    Ok(flow.has_lines)
}

impl Flow<'_, '_> {
    fn function(&mut self, id: usize, depth: usize) -> Result<()> {
        let call = self.scope.call;
        let node = &call.nodes[id];
        self.notes_before(node.blocks.start, depth)?;
        self.end_line()?;
        let is_open = call.covers(id) && depth < self.scope.depth;
        let label = label(call, id)
            .filter(|_| depth > 0)
            .map(|label| format!("{CAUTION}[{label}]{CAUTION:#} "));
        let remark = match node.entry {
            _ if !call.covers(id) => left_out(call, id),
            _ if !is_open => {
                format!("{} not shown", wording::counted(node.inclusive, "instruction"))
            }
            Entry::Tail if depth > 0 => "tail call".into(),
            _ => String::new(),
        };
        let remark = if remark.is_empty() { remark } else { format!("  {DIM}({remark}){DIM:#}") };
        let name = printable(&wording::function(&node.function)).into_owned();
        self.put(
            "",
            depth,
            format_args!("{}{}{name}{NAME:#}{remark}", label.unwrap_or_default(), NAME.bold()),
        )?;
        if !is_open {
            let inner = call.covered(&node.children).into_iter().filter(|_| !call.covers(id));
            return { inner }.try_for_each(|child| self.function(child, depth + 1));
        }
        let callers = std::mem::take(&mut self.written);
        for item in call.items(id) {
            match item {
                Item::Child(child) => self.function(child, depth + 1)?,
                Item::Block(at) => {
                    self.notes_before(at, depth + 1)?;
                    let block = &call.blocks[at].block;
                    match self.detail {
                        Detail::Source => self.lines(block, depth + 1)?,
                        Detail::Instructions => self.instructions(block, depth + 1)?,
                        Detail::Branches => self.decision(at, depth + 1)?,
                    }
                }
            }
        }
        self.end_line()?;
        self.written = callers;
        Ok(())
    }

    fn instructions(&mut self, block: &Block, depth: usize) -> Result<()> {
        let trace = &self.scope.input.trace;
        for instruction in instructions(trace, block) {
            let (address, text) = (instruction.ip(), disassemble(trace, block.view, &instruction));
            let way = match block.branch {
                Branch::Conditional if address == block.last => way(block),
                _ => String::new(),
            };
            let thunk = if block.is_thunk || block.symbol.name.contains(".cold") {
                format!("  {DIM}in {}{DIM:#}", printable(&block.symbol.name))
            } else {
                String::new()
            };
            let offset = format!("+{:#x}", address.wrapping_sub(block.symbol_start));
            let text = printable(&text);
            self.put(
                &format!("{address:x}"),
                depth,
                format_args!("{DIM}{offset:7}{DIM:#}{text}{way}{thunk}"),
            )?;
        }
        Ok(())
    }

    fn decision(&mut self, at: usize, depth: usize) -> Result<()> {
        let Scope { input, call, .. } = *self.scope;
        let (trace, block) = (&input.trace, &call.blocks[at].block);
        let later = call.blocks[at + 1..].iter().map(|ran| &ran.block);
        let mut later = later.filter(|next| !next.is_thunk && next.class == block.class);
        // Through a thunk, a jump or a call only looks direct.
        let is_indirect =
            |block: &Block| matches!(block.branch, Branch::IndirectCall | Branch::IndirectJump);
        let mut thunk = call.blocks[at + 1..].iter().take_while(|ran| ran.block.is_thunk);
        let outcome = match block.branch {
            _ if block.is_thunk => return Ok(()),
            Branch::Conditional => way(block),
            _ if is_indirect(block) || thunk.any(|ran| is_indirect(&ran.block)) => {
                let target = later
                    .next()
                    .map_or("?".into(), |next| symbolic(trace, next.view, next.address));
                format!("  {CAUTION}to {}{CAUTION:#}", printable(&target))
            }
            _ => return Ok(()),
        };
        let text = disassemble(trace, block.view, &instruction_at(trace, block.view, block.last));
        let frames = self.sources.frames(block.view, block.last)?;
        let line =
            frames.last().map(|frame| format!("  {DIM}{}{DIM:#}", printable(&frame.to_string())));
        let place = printable(&symbolic(trace, block.view, block.last)).into_owned();
        let (text, line) = (printable(&text), line.unwrap_or_default());
        Ok(self.put(
            &format!("{:x}", block.last),
            depth,
            format_args!("{DIM}{place}{DIM:#}  {text}{outcome}{line}"),
        )?)
    }

    /// Instructions without a line of their own count for the line before.
    fn lines(&mut self, block: &Block, depth: usize) -> Result<()> {
        let trace = &self.scope.input.trace;
        let mut unknown = 0;
        for instruction in instructions(trace, block) {
            let frames = self.sources.frames(block.view, instruction.ip())?;
            let is_nameless = block.is_thunk || frames.first().is_some_and(|frame| frame.line == 0);
            match &mut self.line {
                Some((running, _, count)) if is_nameless || *running == frames => *count += 1,
                _ if frames.is_empty() => unknown += 1,
                _ => {
                    self.end_line()?;
                    self.line = Some((frames, depth, 1));
                }
            }
        }
        if unknown > 0 {
            self.end_line()?;
            let place = symbolic(trace, block.view, block.address);
            self.put(&grouped(unknown), depth, format_args!("{}", printable(&place)))?;
        }
        Ok(())
    }

    /// Writes the running line, under those of the lines that inlined it which aren't written yet.
    fn end_line(&mut self) -> io::Result<()> {
        let Some((frames, depth, count)) = self.line.take() else { return Ok(()) };
        let frames: Vec<_> = frames.iter().rev().cloned().collect();
        let known = self
            .written
            .iter()
            .zip(&frames[..frames.len() - 1])
            .take_while(|(a, b)| a == b)
            .count();
        for (level, frame) in frames.iter().enumerate().skip(known) {
            let count = if level + 1 == frames.len() { grouped(count) } else { String::new() };
            let inlined = frame.function.as_deref().filter(|_| level > 0);
            let inlined = inlined
                .map(|name| format!(" {NAME}{}{NAME:#}", printable(name)))
                .unwrap_or_default();
            let text = self
                .sources
                .text(frame)
                .filter(|text| !text.trim().is_empty())
                .map(|text| format!("  {}", source_text(text)))
                .unwrap_or_default();
            let (bars, place) = ("· ".repeat(level), frame.to_string());
            self.put(
                &count,
                depth,
                format_args!("{DIM}{bars}{}{DIM:#}{inlined}{text}", printable(&place)),
            )?;
        }
        (self.written, self.has_lines) = (frames, true);
        Ok(())
    }

    fn notes_before(&mut self, block: usize, depth: usize) -> io::Result<()> {
        for (text, style) in self.notes.before(block).collect::<Vec<_>>() {
            self.end_line()?;
            self.put("", depth, format_args!("{style}{}{style:#}", printable(&text)))?;
        }
        Ok(())
    }

    /// `margin` is an address, or a line's count of instructions.
    fn put(&mut self, margin: &str, depth: usize, text: std::fmt::Arguments<'_>) -> io::Result<()> {
        let (width, indent) =
            (if self.detail == Detail::Source { 5 } else { 16 }, 2 * depth.min(MAX_INDENT));
        writeln!(self.out, "{DIM}{margin:>width$}{DIM:#}  {:indent$}{text}", "")
    }
}

fn way(block: &Block) -> String {
    if block.taken { format!("  {GOOD}taken{GOOD:#}") } else { format!("  {DIM}not taken{DIM:#}") }
}
