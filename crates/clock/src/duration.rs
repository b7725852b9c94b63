//! Lengths of time as people type them. Flags and timestamps take the same units.

use jiff::SignedDuration;
use std::time::Duration;

/// A time above zero with a unit from `ns` to `h`, such as `500ms` or `1m 30s`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = if unit.is_empty() { "s" } else { unit };
    let scaled = || {
        let count: f64 = number.trim().parse().ok()?;
        Duration::try_from_secs_f64(count * unit_length(unit)?.as_secs_f64()).ok()
    };
    match scaled().or_else(|| friendly(text)) {
        Some(time) if !time.is_zero() => Ok(time),
        _ => Err("expected a time above zero, such as 10s, 500ms or 20us".into()),
    }
}

/// How long a unit such as `ms` or `seconds` is.
pub fn unit_length(unit: &str) -> Option<Duration> {
    if !unit.chars().all(char::is_alphabetic) {
        return None;
    }
    // Keyboards offer the Greek letter as well as the micro sign.
    friendly(&format!("1{}", unit.replace('μ', "µ")))
}

fn friendly(text: &str) -> Option<Duration> {
    text.parse::<SignedDuration>().ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_time_gives_its_length() {
        for text in ["90", "90s", "1.5m", "1.5 min", "1m 30s", ".025h", "90000msec", "90000000μs"]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(90)), "{text}");
        }
        for text in ["", "0", "-1s", "fast", "5 parsecs", "inf", "99999999999999999999999h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
