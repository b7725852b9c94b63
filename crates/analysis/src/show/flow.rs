//! A call step by step: its source lines, its instructions or its decisions.

use super::notes::{Remark, Remarks};
use super::scope::{Label, Scope};
use crate::call::{Blocks, Invocation, Item};
use crate::code::{instruction_at, instructions_of, symbolic, text_of};
use crate::place::SourceLine;
use crate::source::{Frame, Sources};
use anyhow::Result;
use ptslice_decoder::{Block, Branch};
use std::io;
use std::ops::Range;
use std::rc::Rc;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Source,
    Instructions,
    Branches,
}

pub enum Line<'a> {
    /// A function begins. Its steps follow only if it is covered and not too deep.
    Function {
        invocation: Invocation<'a>,
        label: Option<Label>,
        is_open: bool,
    },
    Instruction {
        block: &'a Block,
        address: u64,
        position: u64,
        text: String,
    },
    Decision(Decision),
    /// A line of source, at a level of inlining. Only the innermost has instructions.
    Source {
        line: SourceLine,
        level: usize,
        /// Of its first instruction.
        position: u64,
        instructions: Option<u64>,
    },
    /// Instructions without debug information.
    Unknown {
        place: String,
        position: u64,
        instructions: u64,
    },
    Remark(Remark<'a>),
}

/// A conditional or indirect branch.
pub struct Decision {
    pub address: u64,
    pub position: u64,
    /// Such as `vfs_read+0x1c`.
    pub place: String,
    pub text: String,
    pub outcome: Outcome,
    /// Its own line, in the innermost inlined function that has one.
    pub frame: Option<Frame>,
}

pub enum Outcome {
    Conditional {
        taken: bool,
    },
    /// The target, unless the trace ends first.
    Indirect(Option<String>),
}

/// Takes a line, after its depth.
pub type EachLine<'e, 'a> = dyn FnMut(usize, Line<'a>) -> io::Result<()> + 'e;

/// Gives `each` the lines in order.
pub fn lines<'a>(
    scope: &Scope<'a>,
    detail: Detail,
    sources: &mut Sources<'_>,
    each: &mut EachLine<'_, 'a>,
) -> Result<()> {
    lines_within(scope, 0..u64::MAX, detail, sources, each)
}

/// The same for only the blocks and callees that begin at some positions.
pub fn lines_within<'a>(
    scope: &Scope<'a>,
    positions: Range<u64>,
    detail: Detail,
    sources: &mut Sources<'_>,
    each: &mut EachLine<'_, 'a>,
) -> Result<()> {
    let mut flow = Flow {
        scope,
        positions,
        detail,
        sources,
        each,
        remarks: Remarks::new(scope),
        ahead: scope.call.blocks(),
        running: None,
        written: Vec::new(),
    };
    for &top in &scope.tops {
        flow.function(top, 0)?;
    }
    Ok(flow.remarks_before(u64::MAX, 0)?)
}

struct Flow<'f, 'a, 's, 'e> {
    scope: &'f Scope<'a>,
    positions: Range<u64>,
    detail: Detail,
    sources: &'f mut Sources<'s>,
    each: &'f mut EachLine<'e, 'a>,
    remarks: Remarks<'a>,
    /// Follows the walk, to look at what comes after a branch.
    ahead: Blocks<'a>,
    running: Option<RunningLine>,
    /// The frames of the last line written, outermost first.
    written: Vec<Frame>,
}

struct RunningLine {
    frames: Rc<[Frame]>,
    depth: usize,
    position: u64,
    instructions: u64,
}

impl<'a> Flow<'_, 'a, '_, '_> {
    fn function(&mut self, invocation: Invocation<'a>, depth: usize) -> Result<()> {
        self.remarks_before(invocation.start(), depth)?;
        self.end_line()?;
        let is_open = invocation.is_covered() && depth < self.scope.depth;
        let label = if depth > 0 { Label::of(invocation) } else { None };
        (self.each)(depth, Line::Function { invocation, label, is_open })?;
        if !invocation.is_covered() {
            let mut inner = invocation.covered_children().into_iter();
            return inner.try_for_each(|child| self.function(child, depth + 1));
        } else if !is_open {
            return Ok(());
        }
        let callers = std::mem::take(&mut self.written);
        for item in invocation.items() {
            let start = match item {
                Item::Child(child) => child.start(),
                Item::Block(_, position) => position,
            };
            match item {
                _ if start >= self.positions.end => break,
                _ if start < self.positions.start => {
                    while self.remarks.next_before(start).is_some() {}
                }
                Item::Child(child) => self.function(child, depth + 1)?,
                Item::Block(block, position) => {
                    self.remarks_before(position, depth + 1)?;
                    match self.detail {
                        Detail::Source => self.source_lines(block, position, depth + 1)?,
                        Detail::Instructions => self.instructions(block, position, depth + 1)?,
                        Detail::Branches => self.decision(block, position, depth + 1)?,
                    }
                }
            }
        }
        self.end_line()?;
        self.written = callers;
        Ok(())
    }

    fn instructions(&mut self, block: &'a Block, start: u64, depth: usize) -> io::Result<()> {
        let trace = &self.scope.recording.trace;
        for (position, instruction) in (start..).zip(instructions_of(trace, block)) {
            let (address, text) = (instruction.ip(), text_of(trace, block.view, &instruction));
            (self.each)(depth, Line::Instruction { block, address, position, text })?;
        }
        Ok(())
    }

    fn decision(&mut self, block: &Block, position: u64, depth: usize) -> Result<()> {
        let Some(outcome) = self.outcome(block, position) else { return Ok(()) };
        let (trace, address) = (&self.scope.recording.trace, block.last);
        let decision = Decision {
            address,
            position: position + u64::from(block.instructions).saturating_sub(1),
            place: symbolic(trace, block.view, address),
            text: text_of(trace, block.view, &instruction_at(trace, block.view, address)),
            outcome,
            frame: self
                .sources
                .frames(block.view, address)?
                .iter()
                .find(|frame| frame.line > 0)
                .cloned(),
        };
        Ok((self.each)(depth, Line::Decision(decision))?)
    }

    /// `None` if the block decides nothing.
    fn outcome(&mut self, block: &Block, position: u64) -> Option<Outcome> {
        if block.is_thunk {
            return None;
        } else if block.branch == Branch::Conditional {
            return Some(Outcome::Conditional { taken: block.taken });
        }
        self.ahead.next_from(position);
        let later = || self.ahead.clone().map(|(block, _)| block);
        let is_indirect =
            |block: &Block| matches!(block.branch, Branch::IndirectCall | Branch::IndirectJump);
        // Through a thunk, a jump or a call only looks direct.
        if !is_indirect(block) && !later().take_while(|next| next.is_thunk).any(is_indirect) {
            return None;
        }
        let target = later().find(|next| !next.is_thunk && next.class == block.class);
        let trace = &self.scope.recording.trace;
        Some(Outcome::Indirect(target.map(|next| symbolic(trace, next.view, next.address))))
    }

    /// Instructions without a line of their own count for the line before.
    fn source_lines(&mut self, block: &Block, start: u64, depth: usize) -> Result<()> {
        let trace = &self.scope.recording.trace;
        let mut unknown = 0;
        for (position, instruction) in (start..).zip(instructions_of(trace, block)) {
            let frames = self.sources.frames(block.view, instruction.ip())?;
            let is_nameless = block.is_thunk || frames.first().is_some_and(|frame| frame.line == 0);
            match &mut self.running {
                Some(running) if is_nameless || running.frames == frames => {
                    running.instructions += 1
                }
                _ if frames.is_empty() => unknown += 1,
                _ => {
                    self.end_line()?;
                    self.running = Some(RunningLine { frames, depth, position, instructions: 1 });
                }
            }
        }
        if unknown > 0 {
            self.end_line()?;
            let place = symbolic(trace, block.view, block.address);
            (self.each)(depth, Line::Unknown { place, position: start, instructions: unknown })?;
        }
        Ok(())
    }

    /// Writes the running line, under those of the lines that inlined it which aren't written yet.
    fn end_line(&mut self) -> io::Result<()> {
        let Some(running) = self.running.take() else { return Ok(()) };
        let frames: Vec<_> = running.frames.iter().rev().cloned().collect();
        let innermost = frames.len() - 1;
        let known =
            self.written.iter().zip(&frames[..innermost]).take_while(|(a, b)| a == b).count();
        for (level, frame) in frames.iter().enumerate().skip(known) {
            let line = SourceLine::new(self.sources, frame);
            let instructions = (level == innermost).then_some(running.instructions);
            let position = running.position;
            (self.each)(running.depth, Line::Source { line, level, position, instructions })?;
        }
        self.written = frames;
        Ok(())
    }

    fn remarks_before(&mut self, position: u64, depth: usize) -> io::Result<()> {
        while let Some(remark) = self.remarks.next_before(position) {
            self.end_line()?;
            (self.each)(depth, Line::Remark(remark))?;
        }
        Ok(())
    }
}
