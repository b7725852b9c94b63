//! The findings of `ptslice doctor`, a line for each.

use crate::render::terminal::{BAD, CAUTION, GOOD, HEADING};
use ptslice_live::doctor::findings::{Finding, Status};
use ptslice_text::printable;
use std::io::{self, Write};

pub fn write_section(out: &mut dyn Write, heading: &str, findings: &[Finding]) -> io::Result<()> {
    writeln!(out, "{HEADING}{heading}{HEADING:#}")?;
    for Finding { title, status, text } in findings {
        let (style, verdict) = match status {
            Status::Fact => (HEADING, ""),
            Status::Passed => (GOOD, "ok"),
            Status::Limited => (CAUTION, "no"),
            Status::Failed => (BAD, "FAIL"),
        };
        let lines: Vec<_> = text.lines().map(|line| printable(line.trim())).collect();
        let text = lines.join(&format!("\n{:25}", ""));
        writeln!(out, "  {style}{verdict:4}{style:#}  {title:17}{text}")?;
    }
    Ok(())
}
