//! Columns of text for the terminal. Every cell is made printable.

use crate::terminal::{DIM, printable};
use anstyle::Style;
use std::io::{self, Write};
use unicode_width::UnicodeWidthStr;

pub struct Cell {
    text: String,
    style: Style,
}

impl<T: AsRef<str>> From<T> for Cell {
    fn from(text: T) -> Self {
        styled(text, Style::new())
    }
}

pub fn styled(text: impl AsRef<str>, style: Style) -> Cell {
    Cell { text: printable(text.as_ref()).into_owned(), style }
}

pub struct Table {
    is_right: Vec<bool>,
    rows: Vec<Vec<Cell>>,
}

impl Table {
    /// A heading that starts with `>` is of a column that is aligned to the right.
    pub fn new(headings: &[&str]) -> Self {
        let is_right = headings.iter().map(|heading| heading.starts_with('>')).collect();
        let headings = headings.iter().map(|heading| styled(heading.trim_start_matches('>'), DIM));
        Self { is_right, rows: vec![headings.collect()] }
    }

    pub fn add(&mut self, row: impl IntoIterator<Item = Cell>) {
        self.rows.push(row.into_iter().collect());
    }

    /// Leaves out the columns that have only a heading.
    pub fn write(&self, out: &mut dyn Write, indent: usize) -> io::Result<()> {
        let width_of = |column: usize| {
            let mut widths =
                self.rows.iter().map(|row| row.get(column).map_or(0, |cell| cell.text.width()));
            let heading = widths.next().unwrap_or(0);
            widths.max().filter(|&widest| widest > 0).map_or(0, |widest| widest.max(heading))
        };
        let widths: Vec<_> = (0..self.is_right.len()).map(width_of).collect();
        for row in &self.rows {
            let mut owed = indent;
            for ((Cell { text, style }, &width), &is_right) in
                row.iter().zip(&widths).zip(&self.is_right)
            {
                if width > 0 && !text.is_empty() {
                    let padding = width - text.width();
                    let (before, after) = if is_right { (padding, 0) } else { (0, padding) };
                    write!(out, "{}{style}{text}{style:#}", " ".repeat(owed + before))?;
                    owed = after + 2;
                } else if width > 0 {
                    owed += width + 2;
                }
            }
            writeln!(out)?;
        }
        Ok(())
    }
}
