//! Finding the timestamp in a line of a log, and the label beside it.

use super::columns::{Header, Pair};
use super::placing::{Placed, Placer};
use super::stamp::{self, SECOND, Stamp, Value};

/// A stamp further into a line is part of its message.
const SEARCHED_BYTES: usize = 256;

pub enum Reading<'a> {
    Mark {
        perf: u64,
        label: String,
    },
    /// With the text of its timestamp.
    Outside(&'a str),
    /// Either seconds and a fraction, or a time and another number.
    Ambiguous(Pair<'a>),
    NoStamp,
}

pub struct LineReader<'a> {
    pub placer: &'a Placer<'a>,
    pub header: Option<Header>,
}

/// A timestamp, and where it starts in its line.
#[derive(Clone, Copy)]
struct Found {
    at: usize,
    placed: Placed,
}

impl LineReader<'_> {
    pub fn read<'l>(&self, line: &'l str) -> Reading<'l> {
        let Some(found @ Found { at, placed }) = self.find_stamp(line) else {
            return Reading::NoStamp;
        };
        let (before, after) = (&line[..at], &line[at + placed.stamp.length..]);
        if let Some(pair) = self.ambiguous_pair(line, found) {
            Reading::Ambiguous(pair)
        } else if placed.distance == 0 && day_agrees(before, placed, self.placer) {
            Reading::Mark { perf: placed.perf, label: label(before, after) }
        } else {
            Reading::Outside(&line[at..][..placed.stamp.length])
        }
    }

    /// A process id or a row number may come before the timestamp, and any number after it, so a short
    /// whole number counts only where there is nothing else.
    fn find_stamp(&self, line: &str) -> Option<Found> {
        let starts_number = |&(at, c): &(usize, char)| {
            let joined = |before: char| before.is_alphanumeric() || "._".contains(before);
            c.is_ascii_digit() && !line[..at].ends_with(joined)
        };
        let starts =
            line.char_indices().take_while(|&(at, _)| at < SEARCHED_BYTES).filter(starts_number);
        let (mut candidates, mut end_of_date) = (Vec::new(), 0);
        for (at, _) in starts {
            let stamps = if at < end_of_date { continue } else { self.stamps_at(line, at) };
            let Some(&longest) = stamps.first() else { continue };
            let unplaced = Placed { stamp: longest, perf: 0, distance: u64::MAX };
            let placed = self.placer.place(stamps).unwrap_or(unplaced);
            if is_short_integer(placed.stamp) && line[..at].contains(char::is_alphanumeric) {
                continue;
            }
            candidates.push(Found { at, placed });
            if matches!(longest.value, Value::Civil { .. }) {
                end_of_date = at + longest.length;
            }
        }
        candidates
            .into_iter()
            .min_by_key(|found| (is_short_integer(found.placed.stamp), found.placed.distance))
    }

    /// In `5834647993,42` the comma ends a cell: the whole number is a time already, in a small unit.
    fn stamps_at(&self, line: &str, at: usize) -> Vec<Stamp> {
        let mut stamps = stamp::read(&line[at..]);
        if let Some(pair) = Pair::read(&line[at..])
            && pair.between == ","
            && !line[..at].ends_with('"')
            && (pair.rest.is_empty() || self.commas_separate(&pair))
            && !self.fits_as_seconds(pair.first)
            && self.fits(pair.first)
        {
            stamps.retain(|stamp| stamp.length == pair.first.len());
        }
        stamps
    }

    fn commas_separate(&self, pair: &Pair<'_>) -> bool {
        let is_grouped = pair.first.len() <= 3 && has_further_group(pair);
        pair.rest.starts_with(',') && !is_grouped
            || self.header.as_ref().is_some_and(Header::is_comma_separated)
    }

    /// `9 4286566` may be 9.004286566 s, 9.4286566 s, 9 s with a label, or row 9 at 4.286566 s.
    fn ambiguous_pair<'l>(&self, line: &'l str, Found { at, placed }: Found) -> Option<Pair<'l>> {
        if !matches!(placed.stamp.value, Value::Number { unit: None, .. }) {
            return None;
        }
        // Under a header, a number before the timestamp is in a column of its own.
        if self.header.is_none()
            && let Some(pair) = Pair::ending_at(line, at)
            && pair.second.len() == placed.stamp.length
            && self.fits_as_seconds(pair.first)
        {
            return Some(pair);
        }
        let pair = Pair::read(&line[at..]).filter(|pair| self.fits_as_seconds(pair.first))?;
        let is_read_whole =
            placed.stamp.length >= pair.first.len() + pair.between.len() + pair.second.len();
        let has_decimal_comma =
            pair.between == "," && (line[..at].ends_with('"') || !self.commas_separate(&pair));
        let is_certain = is_read_whole
            && (pair.second.len() == 9 || has_decimal_comma || has_further_group(&pair));
        if is_certain { None } else { Some(pair) }
    }

    fn fits(&self, text: &str) -> bool {
        self.placer.place(stamp::read(text)).is_some_and(|placed| placed.distance == 0)
    }

    fn fits_as_seconds(&self, digits: &str) -> bool {
        self.fits(&format!("{digits}s"))
    }
}

/// As in `5 834 647`, whose parts are no cells.
fn has_further_group(pair: &Pair<'_>) -> bool {
    let further = pair.rest.strip_prefix(pair.between).unwrap_or_default();
    pair.second.len() == 3 && further.bytes().take_while(u8::is_ascii_digit).count() == 3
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
