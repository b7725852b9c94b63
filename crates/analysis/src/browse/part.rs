//! One function's own steps, a part at a time, since a loop may have millions.

use crate::call::{Invocation, Item};
use crate::show::Scope;
use crate::show::flow::{self, Detail, Line};
use crate::source::Sources;
use anyhow::Result;
use std::ops::Range;

/// How many blocks and calls make a part.
const ITEMS: usize = 400;

pub struct Part<'a> {
    /// From 1.
    pub number: usize,
    /// How many parts the function has.
    pub among: usize,
    pub positions: Range<u64>,
    /// Each after its depth. The first names the function.
    pub lines: Vec<(usize, Line<'a>)>,
}

impl<'a> Part<'a> {
    /// The part of an invocation that has a position.
    pub fn at(
        scope: &Scope<'a>,
        invocation: Invocation<'a>,
        position: u64,
        detail: Detail,
        sources: &mut Sources<'_>,
    ) -> Result<Self> {
        let start_of = |item| match item {
            Item::Block(_, start) => start,
            Item::Child(child) => child.start(),
        };
        let mut starts = vec![invocation.start()];
        if invocation.is_covered() {
            starts.extend(invocation.items().step_by(ITEMS).skip(1).map(start_of));
        }
        let number = starts.partition_point(|&start| start <= position).max(1);
        let positions = starts[number - 1]..starts.get(number).copied().unwrap_or(u64::MAX);
        let alone = Scope { tops: vec![invocation], depth: 1, ..*scope };
        let mut lines = Vec::new();
        flow::lines_within(&alone, positions.clone(), detail, sources, &mut |depth, line| {
            let is_outside = depth == 0 && matches!(line, Line::Remark(_));
            if !is_outside {
                lines.push((depth, line));
            }
            Ok(())
        })?;
        Ok(Self { number, among: starts.len(), positions, lines })
    }

    /// Whether it has code to show, but no line of source.
    pub fn lacks_source(&self) -> bool {
        let has = |is_kind: fn(&Line<'_>) -> bool| self.lines.iter().any(|(_, line)| is_kind(line));
        has(|line| matches!(line, Line::Unknown { .. }))
            && !has(|line| matches!(line, Line::Source { .. }))
    }

    /// The last line that begins at or before a position.
    pub fn line_at(&self, position: u64) -> usize {
        let has_begun = |index: &usize| self.position_of(*index).is_some_and(|at| at <= position);
        (0..self.lines.len()).rfind(has_begun).unwrap_or(0)
    }

    /// Where a line begins. A remark has no position.
    pub fn position_of(&self, index: usize) -> Option<u64> {
        match &self.lines.get(index)?.1 {
            Line::Function { invocation, .. } => Some(invocation.start()),
            Line::Instruction { position, .. }
            | Line::Source { position, .. }
            | Line::Unknown { position, .. } => Some(*position),
            Line::Decision(decision) => Some(decision.position),
            Line::Remark(_) => None,
        }
    }
}
