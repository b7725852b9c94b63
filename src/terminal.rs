//! Messages on stderr, the palette, and making text from a trace safe to print.

use anstyle::{AnsiColor, Style};
use std::borrow::Cow;
use std::fmt::Display;
use std::io::Write;

pub const HEADING: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const NAME: Style = AnsiColor::Cyan.on_default();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const CAUTION: Style = AnsiColor::Yellow.on_default();

/// Spells out control characters, so that a process or symbol name can't drive the terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_active =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_active) {
        return text.into();
    }
    let spell = |c: char| if is_active(c) { c.escape_default().collect() } else { c.to_string() };
    text.chars().map(spell).collect::<String>().into()
}

/// A spreadsheet would run a name that begins like a formula.
pub fn inert(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{guard}{}", printable(text))
}

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// Nanoseconds in the unit that suits them.
pub fn duration(ns: u64) -> String {
    match ns {
        0..1_000 => format!("{ns} ns"),
        1_000..1_000_000 => format!("{:.1} µs", ns as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.1} ms", ns as f64 / 1e6),
        _ => format!("{:.2} s", ns as f64 / 1e9),
    }
}

pub fn error(message: impl Display) {
    tell(BAD.bold(), "error", message);
}

pub fn warn(message: impl Display) {
    tell(CAUTION.bold(), "warning", message);
}

pub fn note(message: impl Display) {
    tell(HEADING, "ptslice", message);
}

fn tell(style: Style, label: &str, message: impl Display) {
    let message = message.to_string();
    let lines: Vec<_> = message.lines().map(printable).collect();
    // With stderr gone there is nobody left to tell.
    let _ = writeln!(anstream::stderr(), "{style}{label}:{style:#} {}", lines.join("\n"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_codes_and_direction_overrides_are_spelled_out() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é"), "a\\u{1b}[2J\\n\\u{202e}é");
    }
}
