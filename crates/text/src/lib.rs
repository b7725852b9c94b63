//! How ptslice words numbers, and keeps text from a trace harmless.
//!
//! This crate is a part of ptslice, and makes no promise to other users.

#![doc(hidden)]

use std::borrow::Cow;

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

/// `1 window`, `2 windows`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// A share in percent, which shows as 0 or 100 only if it is.
pub fn percent(part: u64, whole: u64) -> String {
    match part as f64 * 100.0 / whole.max(1) as f64 {
        share if part > 0 && share < 0.05 => "<0.1%".into(),
        share if part < whole && share >= 99.95 => ">99.9%".into(),
        share => format!("{share:.1}%"),
    }
}

/// A decimal number, or a hexadecimal one after `0x`.
pub fn parse_number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => text.parse().ok(),
    }
}

/// `; did you mean NAME?` for the known name closest to a typo, or nothing if none is close.
pub fn suggestion<S: AsRef<str>>(typo: &str, known: impl IntoIterator<Item = S>) -> String {
    let scored = known.into_iter().map(|k| (strsim::damerau_levenshtein(typo, k.as_ref()), k));
    match scored.min_by_key(|(distance, _)| *distance) {
        Some((distance, name)) if distance <= typo.len().div_ceil(3).min(4) => {
            format!("; did you mean {}?", name.as_ref())
        }
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_codes_and_direction_overrides_are_spelled_out() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é"), "a\\u{1b}[2J\\n\\u{202e}é");
    }
}
