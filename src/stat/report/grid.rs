//! Columns of text, and the numbers in them.

use crate::terminal::{DIM, printable};
use std::io::{self, Write};
use unicode_width::UnicodeWidthStr;

pub struct Grid {
    /// The first is the heading.
    rows: Vec<Vec<String>>,
    left_aligned: Vec<usize>,
}

impl Grid {
    pub fn new<S: Into<String>>(heading: impl IntoIterator<Item = S>) -> Self {
        let mut grid = Self { rows: Vec::new(), left_aligned: Vec::new() };
        grid.row(heading.into_iter().map(Into::into));
        grid
    }

    pub fn left_aligned(self, columns: &[usize]) -> Self {
        Self { left_aligned: columns.to_vec(), ..self }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(|cell| printable(&cell).into_owned()).collect());
    }

    /// Writes nothing if there is only the heading.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let widest = |column| {
            self.rows
                .iter()
                .filter_map(|row| row.get(column))
                .map(|cell: &String| cell.width())
                .max()
        };
        let widths: Vec<usize> = (0..).map_while(widest).collect();
        for (index, row) in self.rows.iter().enumerate().filter(|_| self.rows.len() > 1) {
            let mut line = String::new();
            for (column, (cell, width)) in row.iter().zip(&widths).enumerate() {
                let padding = " ".repeat(width - cell.width());
                let is_left = self.left_aligned.contains(&column);
                line.extend(if is_left { ["  ", cell, &padding] } else { ["  ", &padding, cell] });
            }
            let style = if index == 0 { DIM } else { anstyle::Style::new() };
            writeln!(out, "{style}{}{style:#}", line.trim_end())?;
        }
        Ok(())
    }
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}
