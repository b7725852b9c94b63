//! Counts before and after, and the table of functions whose counts differ.

use crate::render::table::{Table, styled};
use crate::render::terminal::{BAD, DIM, GOOD, NAME};
use ptslice_analysis::diff::functions::{Change, Status};
use ptslice_text::grouped;
use serde_json::{Value, json};
use std::cmp::Ordering;
use std::io::{self, Write};

/// `+3`, `-1,200` or `0`.
pub fn signed([a, b]: [u64; 2]) -> String {
    let sign = match b.cmp(&a) {
        Ordering::Less => "-",
        Ordering::Equal => "",
        Ordering::Greater => "+",
    };
    format!("{sign}{}", grouped(a.abs_diff(b)))
}

/// `161 → 158 (-3, -1.9%)`.
pub fn change([a, b]: [u64; 2]) -> String {
    if a == b {
        return grouped(a);
    }
    let share = if a > 0 {
        format!(", {}{}", if b > a { '+' } else { '-' }, percent(a.abs_diff(b) as f64, a as f64))
    } else {
        String::new()
    };
    format!("{} → {} ({}{share})", grouped(a), grouped(b), signed([a, b]))
}

/// The same for two means, rounded.
pub fn change_of_mean(means: [f64; 2]) -> String {
    change(means.map(|mean| mean.round() as u64))
}

pub fn percent(part: f64, whole: f64) -> String {
    let share = part * 100.0 / whole;
    format!("{share:.*}%", if share < 0.1 { 3 } else { 1 })
}

pub fn status_name(status: Status) -> &'static str {
    match status {
        Status::Gained => "gained",
        Status::Lost => "lost",
        Status::Changed => "changed",
    }
}

pub fn to_json(change: &Change) -> Value {
    json!({"name": change.name, "status": status_name(change.status()), "self": change.instructions, "calls": change.calls})
}

pub fn write(
    changes: &[Change],
    labels: [&str; 2],
    top: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    let [first, second] = labels.map(|label| format!(">{label}"));
    let mut table = Table::new(&[">self", &first, &second, ">calls", "function", ""]);
    for change in changes.iter().take(top) {
        let ([a, b], [calls_a, calls_b]) = (change.instructions, change.calls);
        let calls = if calls_a == calls_b {
            grouped(calls_a)
        } else {
            format!("{} → {}", grouped(calls_a), grouped(calls_b))
        };
        table.add([
            styled(signed([a, b]), if b > a { BAD } else { GOOD }),
            grouped(a).into(),
            grouped(b).into(),
            calls.into(),
            styled(&change.name, NAME),
            styled(
                if change.status() == Status::Changed { "" } else { status_name(change.status()) },
                DIM,
            ),
        ]);
    }
    if top > 0 {
        table.write(out, 2)?;
    }
    write_more(changes.len() as u64, top, out)
}

pub fn write_more(all: u64, top: usize, out: &mut dyn Write) -> io::Result<()> {
    match all.saturating_sub(top as u64) {
        0 => Ok(()),
        more => writeln!(out, "  {DIM}and {} more, see --top{DIM:#}", grouped(more)),
    }
}
