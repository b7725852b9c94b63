//! The report of `ptslice stat`, as text, JSON or CSV.

mod csv;
mod json;
mod text;

use anyhow::Result;
use json::Layout;
use ptslice_live::stat::figures::Setup;
use ptslice_live::stat::{Outcome, Tally};
use std::io::Write;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// With at most `top` lines in a table.
    Text {
        top: usize,
    },
    Json,
    /// One object on each line.
    JsonLines,
    Csv,
}

impl Format {
    pub fn write_start(self, out: &mut dyn Write, setup: &Setup) -> Result<()> {
        if self == Self::Csv { csv::write_heading(setup, out) } else { Ok(()) }
    }

    /// `tally` holds what happened in the interval that ended `at` after the start.
    pub fn write_interval(
        self,
        out: &mut dyn Write,
        setup: &Setup,
        tally: &Tally,
        at: Duration,
    ) -> Result<()> {
        match self {
            Self::Text { top } => Ok(text::write_interval(setup, out, tally, at, top)?),
            Self::Json | Self::JsonLines => json::write_interval(setup, out, tally, at),
            Self::Csv => csv::write_lines(setup, out, tally, Some(at)),
        }
    }

    pub fn write_end(self, out: &mut dyn Write, setup: &Setup, outcome: &Outcome) -> Result<()> {
        match self {
            Self::Text { top } => Ok(text::write_end(setup, out, outcome, top)?),
            Self::Json => json::write_end(setup, out, outcome, Layout::Indented),
            Self::JsonLines => json::write_end(setup, out, outcome, Layout::OneLine),
            Self::Csv => csv::write_lines(setup, out, &outcome.tally, None),
        }
    }
}
