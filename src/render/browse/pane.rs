//! A framed list of rows with a cursor. Only the rows in sight are ever made.

use super::keys::Motion;
use super::styled::{self, Lines};
use crate::render::table::{Cell, Columns};
use ptslice_analysis::browse::find::Direction::{Backward, Forward};
use ptslice_text::grouped;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, BorderType, Paragraph};
use std::ops::Range;

/// How many columns one key scrolls sideways.
const STRIDE: u16 = 16;

#[derive(Default)]
pub struct Pane {
    pub cursor: usize,
    top: usize,
    left: u16,
    /// How many rows fitted when it was last drawn.
    height: usize,
    /// Whether the cursor has jumped, and is to be drawn with the rows around it.
    has_jumped: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Focus {
    Here,
    Elsewhere,
}

/// What a pane shows.
pub struct Contents {
    /// In the other views' colours.
    pub title: String,
    pub heading_rows: u16,
    pub rows: usize,
    pub focus: Focus,
}

/// A border with a title, which may have the other views' colours.
pub fn framed(title: &str, focus: Focus) -> Block<'static> {
    let colour = if focus == Focus::Here { Color::Cyan } else { Color::DarkGray };
    let title = styled::line(&format!(" {title} ")).fg(Color::Reset);
    Block::bordered().border_type(BorderType::Rounded).border_style(colour).title(title)
}

/// The headings, and then the rows. The columns only ever grow, so they stay put while one scrolls.
pub fn table(columns: &mut Columns, rows: &[Vec<Cell>]) -> Lines {
    rows.iter().for_each(|row| columns.fit(row));
    let lines = styled::written(|out| {
        columns.write_headings(out, 1)?;
        rows.iter().try_for_each(|row| columns.write_row(row, out, 1))
    });
    lines.expect("a vector takes any write")
}

impl Pane {
    pub fn apply(&mut self, motion: Motion, rows: usize) {
        let page = self.height.max(1);
        match motion {
            Motion::Row(Forward) => self.cursor += 1,
            Motion::Row(Backward) => self.cursor = self.cursor.saturating_sub(1),
            Motion::Page(Forward) => {
                (self.cursor, self.top) = (self.cursor + page, self.top + page)
            }
            Motion::Page(Backward) => {
                self.cursor = self.cursor.saturating_sub(page);
                self.top = self.top.saturating_sub(page);
            }
            Motion::Sideways(Forward) => self.left = self.left.saturating_add(STRIDE).min(4096),
            Motion::Sideways(Backward) => self.left = self.left.saturating_sub(STRIDE),
            Motion::First => self.cursor = 0,
            Motion::Last => self.cursor = rows,
        }
        self.cursor = self.cursor.min(rows.saturating_sub(1));
    }

    pub fn jump_to(&mut self, row: usize) {
        (self.cursor, self.has_jumped) = (row, true);
    }

    /// `lines` makes the heading and some rows.
    pub fn draw(
        &mut self,
        frame: &mut Frame<'_>,
        area: Rect,
        contents: Contents,
        lines: impl FnOnce(Range<usize>) -> Lines,
    ) {
        let Contents { title, heading_rows, rows, focus } = contents;
        let [at, of] = [rows.min(self.cursor + 1), rows].map(|count| grouped(count as u64));
        let count = Line::from(format!(" {at}/{of} ")).right_aligned();
        let block = framed(&title, focus).title_bottom(count);
        let inner = block.inner(area);
        self.scroll(usize::from(inner.height.saturating_sub(heading_rows)), rows);
        let in_sight = self.top..rows.min(self.top + self.height);
        let lines = lines(in_sight.clone());
        let is_cut =
            |line: &Line<'_>| line.width() > usize::from(self.left) + usize::from(inner.width);
        let rows_of_lines = lines.iter().zip(inner.rows());
        let cut_rows: Vec<_> =
            rows_of_lines.filter(|(line, _)| is_cut(line)).map(|(_, row)| row).collect();
        frame.render_widget(Paragraph::new(lines).scroll((0, self.left)).block(block), area);
        for row in cut_rows {
            frame.render_widget(Line::from("…").right_aligned(), row);
        }
        if in_sight.contains(&self.cursor) {
            let y = inner.y + heading_rows + (self.cursor - self.top) as u16;
            let colour = if focus == Focus::Here { Color::Cyan } else { Color::Gray };
            let bar = Style::new().fg(colour).reversed().remove_modifier(Modifier::DIM);
            frame.buffer_mut().set_style(Rect { y, height: 1, ..inner }, bar);
        }
    }

    fn scroll(&mut self, height: usize, rows: usize) {
        self.height = height;
        let is_in_sight = (self.top..self.top + height).contains(&self.cursor);
        if std::mem::take(&mut self.has_jumped) && !is_in_sight {
            self.top = self.cursor.saturating_sub(height * 2 / 3);
        }
        let least = (self.cursor + 1).saturating_sub(height);
        self.top = self.top.max(least).min(self.cursor).min(rows.saturating_sub(height));
    }
}
