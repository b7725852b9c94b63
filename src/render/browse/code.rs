//! The pane with one function's source lines, instructions or branches.

use super::pane::{Contents, Focus, Pane};
use super::styled::{self, Lines};
use crate::render::show::flow;
use crate::render::terminal::{CAUTION, DIM};
use anyhow::Result;
use ptslice_analysis::Sources;
use ptslice_analysis::browse::part::Part;
use ptslice_analysis::call::Invocation;
use ptslice_analysis::show::Scope;
use ptslice_analysis::show::flow::{Detail, Line};
use ptslice_analysis::show::values::ScopeValues;
use ptslice_text::grouped;
use ratatui::Frame;
use ratatui::layout::Rect;
use std::ops::Range;

/// One part of a function, ready to be drawn.
#[derive(Default)]
pub struct Code {
    pub pane: Pane,
    /// Whether instructions stand in for source lines.
    pub lacks_source: bool,
    title: String,
    lines: Lines,
    /// By line.
    steps: Vec<Step>,
    /// A position in the part before, and one in the part after.
    pub before: Option<u64>,
    pub after: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Step {
    pub position: Option<u64>,
    /// How far below the function it lies, if it is a call.
    pub callee_depth: Option<usize>,
}

impl Code {
    /// With the cursor at a position. Instructions stand in for source lines that aren't known.
    pub fn at<'a>(
        scope: &Scope<'a>,
        invocation: Invocation<'a>,
        position: Option<u64>,
        detail: Detail,
        sources: &mut Sources<'_>,
        mut values: Option<&mut ScopeValues<'_>>,
    ) -> Result<Self> {
        let at = position.unwrap_or(invocation.start());
        let mut part = Part::at(scope, invocation, at, detail, sources)?;
        let lacks_source = part.lacks_source();
        let mut title = match detail {
            Detail::Source if lacks_source => {
                part = Part::at(scope, invocation, at, Detail::Instructions, sources)?;
                format!("instructions {DIM}(no source lines){DIM:#}")
            }
            Detail::Source => "source".into(),
            Detail::Instructions => "instructions".into(),
            Detail::Branches => "branches".into(),
        };
        if part.among > 1 {
            let [number, among] = [part.number, part.among].map(|count| grouped(count as u64));
            title += &format!(", {CAUTION}part {number} of {among}{CAUTION:#}");
        }
        let Range { start, end } = part.positions;
        let mut code = Self { title, lacks_source, ..Self::default() };
        code.before = (part.number > 1).then(|| start - 1);
        code.after = (part.number < part.among).then_some(end);
        code.pane.jump_to(position.map_or(0, |position| part.line_at(position)));
        for (index, (depth, line)) in part.lines.iter().enumerate() {
            let is_callee = *depth > 0 && matches!(line, Line::Function { .. });
            let callee_depth = is_callee.then_some(*depth);
            code.steps.push(Step { position: part.position_of(index), callee_depth });
        }
        let counts = part.lines.iter().map(|(_, line)| count(line).len());
        let width = counts.max().unwrap_or(0);
        for (depth, line) in part.lines {
            let known = values.as_mut().and_then(|values| flow::values_of(&line, values));
            let (count, indent) = (count(&line), "  ".repeat(depth));
            let text = flow::text(scope, depth, line, &known.unwrap_or_default());
            code.lines.push(styled::line(&format!("{DIM}{count:>width$}{DIM:#} {indent}{text}")));
        }
        Ok(code)
    }

    pub fn rows(&self) -> usize {
        self.lines.len()
    }

    pub fn step(&self) -> Option<Step> {
        self.steps.get(self.pane.cursor).copied()
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>, area: Rect, focus: Focus) {
        let contents =
            Contents { title: self.title.clone(), heading_rows: 0, rows: self.rows(), focus };
        self.pane.draw(frame, area, contents, |in_sight| self.lines[in_sight].to_vec());
    }
}

/// A source line's count of instructions. There is no room for addresses.
fn count(line: &Line<'_>) -> String {
    match line {
        Line::Instruction { .. } | Line::Decision(_) => String::new(),
        line => flow::margin(line),
    }
}
