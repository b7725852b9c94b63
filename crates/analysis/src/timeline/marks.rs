//! `--marks`: a program's own log, of which each line has a timestamp somewhere.

use super::placing::{Placed, Placer};
use super::stamp::{self, SECOND, Stamp, Value};
use anyhow::{Context, Result, bail};

/// A stamp further into a line is part of its message.
const SEARCHED_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mark {
    /// On perf's clock, like every time before it is shown.
    pub perf: u64,
    /// The user's own text: print it through `terminal::printable`.
    pub label: String,
}

/// The marks that lie in the recording, in order of time, and a warning for each kind left out.
pub fn parse(bytes: &[u8], placer: &Placer) -> Result<(Vec<Mark>, Vec<String>)> {
    let text = decode(bytes).replace("\r\n", "\n");
    let (mut marks, mut outside, mut unstamped) = (Vec::new(), Vec::new(), Vec::new());
    let mut may_be_header = true;
    for (line, number) in text.split(['\n', '\r']).map(str::trim).zip(1usize..) {
        if line.starts_with('#') || !line.contains(char::is_alphanumeric) {
            continue;
        }
        let is_first = std::mem::take(&mut may_be_header);
        match find_stamp(line, placer) {
            Some((at, placed))
                if placed.distance == 0 && day_agrees(&line[..at], placed, placer) =>
            {
                let label = label(&line[..at], &line[at + placed.stamp.length..]);
                marks.push(Mark { perf: placed.perf, label });
            }
            Some((at, placed)) => outside.push((number, &line[at..][..placed.stamp.length])),
            None if is_first && !line.contains(char::is_numeric) => {}
            None => unstamped.push(number),
        }
    }
    if marks.is_empty() {
        let (number, stamp) = outside
            .first()
            .context("no line has a timestamp; write lines such as `5123.250041 request read`")?;
        bail!(
            "no mark lies in the recording: line {number} says {stamp}, but {}",
            placer.explain_miss(stamp)
        );
    }
    marks.sort_by_key(|mark| mark.perf);
    let left_out = |count: usize, first: Option<usize>, why: &str| {
        let lines = if count == 1 { "line" } else { "lines" };
        first.map(|first| format!("left out {count} {lines} {why}, from line {first} on"))
    };
    let warnings = [
        left_out(outside.len(), outside.first().map(|line| line.0), "outside the recording"),
        left_out(unstamped.len(), unstamped.first().copied(), "without a timestamp"),
    ];
    Ok((marks, warnings.into_iter().flatten().collect()))
}

/// UTF-8, UTF-16 as Windows writes it, or else Latin-1.
fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8(bytes.to_vec())
            .unwrap_or_else(|_| bytes.iter().copied().map(char::from).collect()),
    };
    text.replace('\u{feff}', "")
}

/// The line's timestamp and where it starts. A process id or a row number may come before it, and
/// any number after it, so a short whole number counts only where there is nothing else.
fn find_stamp(line: &str, placer: &Placer) -> Option<(usize, Placed)> {
    let starts_number = |&(at, c): &(usize, char)| {
        let joined = |before: char| before.is_alphanumeric() || "._".contains(before);
        c.is_ascii_digit() && !line[..at].ends_with(joined)
    };
    let starts =
        line.char_indices().take_while(|&(at, _)| at < SEARCHED_BYTES).filter(starts_number);
    let (mut best, mut end) = (None::<(bool, u64, usize, Placed)>, 0);
    for (at, _) in starts {
        let stamps = if at < end { continue } else { stamp::read(&line[at..]) };
        let Some(&longest) = stamps.first() else { continue };
        let unplaced = Placed { stamp: longest, perf: 0, distance: u64::MAX };
        let placed = placer.place(stamps).unwrap_or(unplaced);
        let doubtful = is_short_integer(placed.stamp);
        if doubtful && line[..at].contains(char::is_alphanumeric) {
            continue;
        }
        if best.is_none_or(|best| (doubtful, placed.distance) < (best.0, best.1)) {
            best = Some((doubtful, placed.distance, at, placed));
        }
        if matches!(longest.value, Value::Civil { .. }) {
            end = at + longest.length;
        }
    }
    best.map(|(_, _, at, placed)| (at, placed))
}

fn is_short_integer(stamp: Stamp) -> bool {
    let whole = |billionths| billionths % u128::from(SECOND) == 0;
    matches!(stamp.value, Value::Number { billionths, unit: None } if whole(billionths) && stamp.length < 8)
}

/// A date such as `Mar 1` or `01/03/26` before a time of day has many spellings, but each of them
/// holds the day of the month.
fn day_agrees(before: &str, placed: Placed, placer: &Placer) -> bool {
    const MONTHS: [&str; 12] =
        ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
    let Value::Civil { date: None, offset, .. } = placed.stamp.value else { return true };
    let before = before.to_lowercase();
    let numbers: Vec<i16> =
        before.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse).collect();
    let has_month = before.split(|c: char| !c.is_alphabetic()).any(|word| MONTHS.contains(&word));
    let is_date = has_month || ['/', '.', '-'].iter().any(|&c| before.matches(c).count() == 2);
    let zone = offset.map_or(placer.zone.clone(), jiff::tz::TimeZone::fixed);
    let date = placer.realtime_at(placed.perf).and_then(|time| stamp::local_date(time, &zone));
    !is_date || numbers.is_empty() || date.is_some_and(|date| numbers.contains(&date.day().into()))
}

/// The line without its stamp, the stamp's brackets, and the quotes and separators of a table.
fn label(before: &str, after: &str) -> String {
    let enclosed = [('[', ']'), ('(', ')'), ('<', '>'), ('"', '"'), ('\'', '\'')].iter().find_map(
        |&(open, close)| {
            before.trim_end().strip_suffix(open).zip(after.trim_start().strip_prefix(close))
        },
    );
    let (before, after) = enclosed.unwrap_or((before, after));
    let tidy = |part: &str| {
        let part = part.trim_matches(|c: char| c.is_whitespace() || ",;|:=".contains(c));
        let part = part.strip_prefix("- ").unwrap_or(part);
        match part.strip_prefix('"').and_then(|part| part.strip_suffix('"')) {
            Some(quoted) if !quoted.replace("\"\"", "").contains('"') => {
                quoted.replace("\"\"", "\"")
            }
            _ => part.to_owned(),
        }
    };
    format!("{} {}", tidy(before), tidy(after)).trim().to_owned()
}
