//! Columns of text for the terminal. Every cell is made printable.

use crate::render::terminal::DIM;
use anstyle::Style;
use ptslice_text::printable;
use std::io::{self, Write};
use unicode_width::UnicodeWidthStr;

/// The spaces between two columns.
const GUTTER: usize = 2;

pub struct Cell {
    text: String,
    /// In the terminal's columns.
    width: usize,
    style: Style,
}

impl<T: AsRef<str>> From<T> for Cell {
    fn from(text: T) -> Self {
        styled(text, Style::new())
    }
}

pub fn styled(text: impl AsRef<str>, style: Style) -> Cell {
    let text = printable(text.as_ref()).into_owned();
    Cell { width: if text.is_ascii() { text.len() } else { text.width() }, text, style }
}

/// The headings and widths of a table.
pub struct Columns(Vec<Column>);

struct Column {
    heading: String,
    is_right_aligned: bool,
    /// 0 while it has no text, and then it is left out.
    width: usize,
}

impl Columns {
    /// A heading that starts with `>` is of a column that is aligned to the right.
    pub fn new(headings: &[&str]) -> Self {
        let column = |heading: &&str| Column {
            heading: printable(heading.trim_start_matches('>')).into_owned(),
            is_right_aligned: heading.starts_with('>'),
            width: 0,
        };
        Self(headings.iter().map(column).collect())
    }

    /// Makes room for a row.
    pub fn fit(&mut self, row: &[Cell]) {
        for (column, cell) in self.0.iter_mut().zip(row) {
            if cell.width > column.width {
                column.width = cell.width.max(column.heading.width());
            }
        }
    }

    pub fn write_headings(&self, out: &mut dyn Write, indent: usize) -> io::Result<()> {
        let headings: Vec<_> = self.0.iter().map(|column| styled(&column.heading, DIM)).collect();
        self.write_row(&headings, out, indent)
    }

    /// No line ends in spaces: they are written only when text follows.
    pub fn write_row(&self, row: &[Cell], out: &mut dyn Write, indent: usize) -> io::Result<()> {
        let mut spaces = indent;
        for (Cell { text, width, style }, column) in row.iter().zip(&self.0) {
            if column.width == 0 {
                continue;
            } else if text.is_empty() {
                spaces += column.width + GUTTER;
                continue;
            }
            let padding = column.width.saturating_sub(*width);
            let (before, after) = if column.is_right_aligned { (padding, 0) } else { (0, padding) };
            write!(out, "{}{style}{text}{style:#}", " ".repeat(spaces + before))?;
            spaces = after + GUTTER;
        }
        writeln!(out)
    }
}

pub struct Table {
    columns: Columns,
    rows: Vec<Vec<Cell>>,
}

impl Table {
    /// The headings are as for [`Columns::new`].
    pub fn new(headings: &[&str]) -> Self {
        Self { columns: Columns::new(headings), rows: Vec::new() }
    }

    pub fn add(&mut self, row: impl IntoIterator<Item = Cell>) {
        let row: Vec<_> = row.into_iter().collect();
        self.columns.fit(&row);
        self.rows.push(row);
    }

    /// Leaves out the columns that have only a heading.
    pub fn write(&self, out: &mut dyn Write, indent: usize) -> io::Result<()> {
        self.columns.write_headings(out, indent)?;
        self.rows.iter().try_for_each(|row| self.columns.write_row(row, out, indent))
    }
}
