//! One call on the screen: its head, its tree, and the code of the function under the cursor.

use super::code::{Code, Step};
use super::keys::Motion;
use super::pane::{self, Contents, Focus, Pane};
use super::styled::{self, Lines};
use crate::render::show::tree;
use crate::render::table::{Cell, Columns, styled};
use crate::render::terminal::{self, BAD, CAUTION, DIM};
use crate::render::{head, wording};
use anyhow::Result;
use ptslice_analysis::browse::find::Direction::{Backward, Forward};
use ptslice_analysis::browse::folds::{FoldRow, Folds, Spot, State};
use ptslice_analysis::show::Scope;
use ptslice_analysis::show::flow::Detail;
use ptslice_analysis::show::values::{Logged, ScopeValues};
use ptslice_analysis::why::Explainer;
use ptslice_analysis::{Recording, Sources};
use ratatui::Frame;
use ratatui::layout::Rect;
use std::io::{self, Write};

/// What lasts from one call to the next.
pub struct Reader<'r> {
    pub recording: &'r Recording,
    pub sources: Sources<'r>,
    pub explainer: Explainer<'r>,
    pub detail: Detail,
    pub shows_values: bool,
}

pub struct Side<'a> {
    pub scope: &'a Scope<'a>,
    pub head: Lines,
    pub folds: Folds<'a>,
    pub tree: Pane,
    pub code: Code<'a>,
    columns: Columns,
    values: Option<ScopeValues<'a>>,
    shows_values: bool,
}

impl<'a> Side<'a> {
    pub fn new(scope: &'a Scope<'a>, logged: Option<&'a Logged<'a>>) -> Result<Self> {
        let values = logged.and_then(|logged| logged.unread(scope));
        let [own, inclusive, time, function] = tree::HEADINGS;
        Ok(Self {
            scope,
            head: styled::written(|out| write_head(scope, out))?,
            folds: Folds::new(scope),
            tree: Pane::default(),
            code: Code::default(),
            columns: Columns::new(&[own, inclusive, time, "result", "", function]),
            values,
            shows_values: false,
        })
    }

    pub fn id(&self) -> u64 {
        self.scope.call.window.id
    }

    pub fn row(&self) -> Option<&FoldRow<'a>> {
        self.folds.rows().get(self.tree.cursor)
    }

    pub fn has_values(&self) -> bool {
        self.values.is_some()
    }

    /// Values take a replay of the call, so they are filled in between keys.
    pub fn awaits_values(&self) -> bool {
        let awaits = |values: &ScopeValues<'_>| !values.is_read() || self.code.awaits_values();
        self.shows_values && self.values.as_ref().is_some_and(awaits)
    }

    /// Does a small part of that.
    pub fn read_values(&mut self) {
        let Some(values) = &mut self.values else { return };
        if values.is_read() {
            self.code.read_values(values);
        } else {
            values.read_on();
            values.warning().into_iter().for_each(terminal::warn);
        }
    }

    /// Fills the code pane from the function under the cursor, at a position or at its start.
    pub fn load_code(&mut self, reader: &mut Reader<'_>, position: Option<u64>) -> Result<()> {
        self.shows_values = reader.shows_values;
        let Some(invocation) = self.row().and_then(FoldRow::invocation) else {
            self.code = Code::default();
            return Ok(());
        };
        let told = reader.sources.warnings().count();
        let Reader { detail, sources, .. } = reader;
        self.code = Code::at(self.scope, invocation, position, *detail, sources)?;
        if sources.warnings().count() > told {
            sources.warnings().for_each(terminal::warn);
        }
        Ok(())
    }

    /// Loads the code again after a change of how it is shown, and keeps the place in it.
    pub fn reload_code(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        let is_on_title = self.code.pane.cursor == 0 && self.code.before.is_none();
        let position = self.code.step().and_then(|step| step.position);
        self.load_code(reader, if is_on_title { None } else { position })
    }

    pub fn go_to_row(&mut self, reader: &mut Reader<'_>, row: Option<usize>) -> Result<()> {
        let Some(row) = row else { return Ok(()) };
        self.tree.jump_to(row);
        self.load_code(reader, None)
    }

    /// Puts both cursors on an instruction.
    pub fn go_to_position(&mut self, reader: &mut Reader<'_>, position: u64) -> Result<()> {
        let row = self.folds.reveal(Spot::innermost(position));
        self.tree.jump_to(row.unwrap_or(0));
        self.load_code(reader, Some(position))
    }

    /// In the caller's code, the cursor is on the call.
    pub fn go_to_caller(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        let Some(caller) = self.folds.caller(self.tree.cursor) else { return Ok(()) };
        let position = self.row().map(|row| row.spot().position);
        self.tree.jump_to(caller);
        self.load_code(reader, position)
    }

    /// Goes into the call that the code's cursor is on, if it is on one.
    pub fn go_to_callee(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        let Some((Step { position: Some(position), callee_depth: Some(below) }, row)) =
            self.code.step().zip(self.row())
        else {
            return Ok(());
        };
        let callee = self.folds.reveal(Spot { position, depth: row.spot().depth + below });
        self.go_to_row(reader, callee)
    }

    pub fn move_in_tree(&mut self, reader: &mut Reader<'_>, motion: Motion) -> Result<()> {
        let before = self.tree.cursor;
        self.tree.apply(motion, self.folds.rows().len());
        if self.tree.cursor == before { Ok(()) } else { self.load_code(reader, None) }
    }

    /// Past either end of a part lies the next.
    pub fn move_in_code(&mut self, reader: &mut Reader<'_>, motion: Motion) -> Result<()> {
        let (code, cursor) = (&self.code, self.code.pane.cursor);
        let elsewhere = match motion {
            Motion::Row(Forward) | Motion::Page(Forward) if cursor + 1 == code.rows() => code.after,
            Motion::Row(Backward) | Motion::Page(Backward) if cursor == 0 => code.before,
            Motion::First if code.before.is_some() => Some(0),
            Motion::Last if code.after.is_some() => Some(u64::MAX),
            _ => None,
        };
        if elsewhere.is_some() {
            return self.load_code(reader, elsewhere);
        }
        self.code.pane.apply(motion, self.code.rows());
        Ok(())
    }

    pub fn draw_tree(&mut self, frame: &mut Frame<'_>, area: Rect, focus: Focus) {
        let window = &self.scope.call.window;
        let mut title = format!("calls of #{}", window.id);
        if !window.is_complete() {
            title += &format!(", {CAUTION}incomplete{CAUTION:#}");
        }
        title += &format!(" {DIM}({}){DIM:#}", wording::classes(self.scope.call.classes));
        let rows = self.folds.rows();
        let values = self.values.as_ref().filter(|values| self.shows_values && values.is_read());
        let contents = Contents { title, heading_rows: 1, rows: rows.len(), focus };
        self.tree.draw(frame, area, contents, |in_sight| {
            let each = rows[in_sight].iter().map(|row| cells(self.scope, values, row));
            pane::table(&mut self.columns, &each.collect::<Vec<_>>())
        });
    }

    pub fn draw_code(&mut self, frame: &mut Frame<'_>, area: Rect, focus: Focus) {
        self.code.draw(self.scope, frame, area, focus);
    }
}

fn write_head(Scope { recording, call, .. }: &Scope<'_>, out: &mut dyn Write) -> io::Result<()> {
    head::write_call(recording, &call.window, out)?;
    head::write_details(recording, &call.window, out)?;
    writeln!(out, "{DIM}{}{DIM:#}", head::coverage(call))
}

fn cells(scope: &Scope<'_>, values: Option<&ScopeValues<'_>>, row: &FoldRow<'_>) -> Vec<Cell> {
    // The calls of a repeat each have their own values.
    let values = if row.state == State::Repeated { None } else { values };
    let [own, inclusive, time, function] = tree::cells(scope, values, &row.path, &row.row);
    let handle = match row.state {
        State::Leaf => " ",
        State::Closed | State::Repeated => "▸",
        State::Open => "▾",
    };
    let handle = if row.hides_remarks { styled("!", CAUTION) } else { styled(handle, DIM) };
    let has_failed =
        values.zip(row.invocation()).is_some_and(|(values, first)| values.returns_the_error(first));
    let error =
        if has_failed { styled(wording::result(&scope.call.window), BAD) } else { "".into() };
    vec![own, inclusive, time, error, handle, function]
}
