//! The pane with one function's source lines, instructions or branches.

use super::pane::{Contents, Focus, Pane};
use super::styled;
use crate::render::place::source_text;
use crate::render::show::flow;
use crate::render::terminal::{CAUTION, DIM};
use anyhow::Result;
use ptslice_analysis::browse::part::Part;
use ptslice_analysis::call::Invocation;
use ptslice_analysis::show::Scope;
use ptslice_analysis::show::flow::{Decision, Detail, Line};
use ptslice_analysis::show::values::ScopeValues;
use ptslice_analysis::{SourceLine, Sources};
use ptslice_text::{grouped, printable};
use ratatui::Frame;
use ratatui::layout::Rect;
use std::ops::Range;

/// One part of a function.
#[derive(Default)]
pub struct Code<'a> {
    pub pane: Pane,
    /// Whether instructions stand in for source lines.
    pub lacks_source: bool,
    title: String,
    /// Each after its depth.
    lines: Vec<(usize, Line<'a>)>,
    /// By line.
    steps: Vec<Step>,
    /// By line, as far as they have been read.
    values: Vec<String>,
    count_width: usize,
    place_width: usize,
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

impl<'a> Code<'a> {
    /// With the cursor at a position. Instructions stand in for source lines that aren't known.
    pub fn at(
        scope: &Scope<'a>,
        invocation: Invocation<'a>,
        position: Option<u64>,
        detail: Detail,
        sources: &mut Sources<'_>,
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
        for (_, line) in &part.lines {
            code.count_width = code.count_width.max(count(line).len());
            code.place_width = code.place_width.max(place(line).len());
        }
        code.lines = part.lines;
        Ok(code)
    }

    pub fn awaits_values(&self) -> bool {
        self.values.len() < self.lines.len()
    }

    /// Reads those of the next line, or gets nearer to them.
    pub fn read_values(&mut self, values: &mut ScopeValues<'_>) {
        let Some((_, line)) = self.lines.get(self.values.len()) else { return };
        if let Line::Instruction { position, .. } | Line::Decision(Decision { position, .. }) = line
            && !values.approach(*position)
        {
            return;
        }
        self.values.push(flow::values_of(line, values).unwrap_or_default());
    }

    pub fn rows(&self) -> usize {
        self.lines.len()
    }

    pub fn step(&self) -> Option<Step> {
        self.steps.get(self.pane.cursor).copied()
    }

    pub fn draw(&mut self, scope: &Scope<'_>, frame: &mut Frame<'_>, area: Rect, focus: Focus) {
        let mut title = self.title.clone();
        if let Some((_, Line::Source { line, .. })) = self.lines.get(self.pane.cursor) {
            title += &format!(" {DIM}{}{DIM:#}", printable(&line.frame.to_string()));
        }
        let contents = Contents { title, heading_rows: 0, rows: self.rows(), focus };
        let Self { count_width, place_width, .. } = *self;
        let row = |index: usize| {
            let (depth, line) = &self.lines[index];
            let values = self.values.get(index).map_or("", String::as_str);
            let text = match line {
                Line::Source { line, level, .. } => source_line(line, *level),
                _ => flow::text(scope, *depth, line, values),
            };
            let place_width = if *depth > 0 { place_width } else { 0 };
            let margin = format!("{:>count_width$} {:place_width$}", count(line), place(line));
            styled::line(&format!("{DIM}{margin}{DIM:#}{}{text}", "  ".repeat(*depth)))
        };
        self.pane.draw(frame, area, contents, |in_sight| in_sight.map(row).collect());
    }
}

/// Unlike in `show`, the text comes first, and what was inlined recedes.
fn source_line(SourceLine { frame, text, .. }: &SourceLine, level: usize) -> String {
    let text = text.as_deref().map(source_text).unwrap_or_default();
    if level == 0 {
        return text;
    }
    let origin = format!("{} {frame}", frame.function.as_deref().unwrap_or_default());
    let parts = [text, format!("({})", printable(origin.trim_start()))];
    format!("{DIM}{}{}{DIM:#}", "· ".repeat(level), parts.join("  ").trim_start())
}

/// Such as `mmap.c:458`, for a line of the function itself.
fn place(line: &Line<'_>) -> String {
    let Line::Source { line, level: 0, .. } = line else { return String::new() };
    let place = line.frame.to_string();
    printable(place.rsplit_once('/').map_or(&*place, |(_, name)| name)).into()
}

/// A source line's count of instructions. There is no room for addresses.
fn count(line: &Line<'_>) -> String {
    match line {
        Line::Instruction { .. } | Line::Decision(_) => String::new(),
        line => flow::margin(line),
    }
}
