//! A time that a log splits into seconds and a fraction, such as the two fields of a `timespec`.

use super::stamp::{self, SECOND, Value};
use ptslice_clock::duration::unit_length;

/// What may stand between the cells of a table, in order of likelihood.
const SEPARATORS: [char; 4] = ['\t', ';', ',', '|'];

pub fn has_separator(line: &str) -> bool {
    line.contains(SEPARATORS)
}

/// What a table's header says about its time.
pub struct Header {
    /// `None` for white space.
    separator: Option<char>,
    split_time: Option<SplitTime>,
}

/// The columns of a time's two parts.
#[derive(Clone, Copy)]
struct SplitTime {
    seconds: usize,
    fraction: usize,
    /// The fraction's, in nanoseconds.
    unit: u64,
}

impl Header {
    pub fn new(line: &str) -> Self {
        let separator = SEPARATORS.into_iter().find(|&separator| line.contains(separator));
        let names = cells(&line.to_lowercase(), separator);
        let with_units =
            || (0..).zip(&names).filter_map(|(column, name)| Some((column, with_unit(name)?)));
        let split_time = with_units().find_map(|(seconds, (stem, whole))| {
            // `time_s,duration_ms` are two times, not the parts of one.
            let (fraction, (_, unit)) =
                with_units().find(|&(_, (other, unit))| other == stem && unit < whole)?;
            (whole == SECOND).then_some(SplitTime { seconds, fraction, unit })
        });
        Self { separator, split_time }
    }

    pub fn splits_time(&self) -> bool {
        self.split_time.is_some()
    }

    /// A row with the two parts of its time made into one, at its start; `None` if one is no whole number.
    pub fn join_time(&self, row: &str) -> Option<String> {
        let SplitTime { seconds, fraction, unit } = self.split_time?;
        let cells = cells(row, self.separator);
        let ns = whole_number(cells.get(fraction)?)?.checked_mul(unit)?;
        let time = whole_number(cells.get(seconds)?)?.checked_mul(SECOND)?.checked_add(ns)?;
        // With a whole second or more in it, the second column repeats the time in another unit.
        let time = if ns < SECOND { time } else { ns };
        let others =
            (0..).zip(&cells).filter(|&(column, _)| column != seconds && column != fraction);
        let label: Vec<_> = others.map(|(_, cell)| &cell[..]).collect();
        let label = label.join(&self.separator.unwrap_or(' ').to_string());
        Some(format!("{}.{:09}s {label}", time / SECOND, time % SECOND))
    }

    pub fn is_comma_separated(&self) -> bool {
        self.separator == Some(',')
    }
}

fn cells(line: &str, separator: Option<char>) -> Vec<String> {
    let Some(separator) = separator else {
        return line.split_whitespace().map(Into::into).collect();
    };
    let mut format = csv::ReaderBuilder::new();
    format.delimiter(separator as u8).has_headers(false).trim(csv::Trim::All);
    let record = format.from_reader(line.as_bytes()).into_records().flatten().next();
    record.iter().flatten().map(Into::into).collect()
}

/// In any spelling, if only one reading of the cell is a whole number.
fn whole_number(cell: &str) -> Option<u64> {
    let readings = stamp::read(cell).into_iter().filter(|stamp| stamp.length == cell.len());
    let mut numbers = readings.filter_map(|stamp| match stamp.value {
        Value::Number { billionths, unit: None } if billionths % u128::from(SECOND) == 0 => {
            stamp::scaled(billionths, 1)
        }
        _ => None,
    });
    let first = numbers.next()?;
    numbers.all(|other| other == first).then_some(first)
}

/// `tv_nsec` or `time (ns)` as what comes before the unit, and the unit in nanoseconds.
fn with_unit(name: &str) -> Option<(&str, u64)> {
    let name = name.trim_matches('"').trim_end_matches([')', ']']);
    let stem = name.trim_end_matches(char::is_alphabetic);
    Some((stem, unit_length(&name[stem.len()..])?.as_nanos().try_into().ok()?))
}

/// Two whole numbers side by side.
pub struct Pair<'a> {
    pub first: &'a str,
    pub between: &'a str,
    pub second: &'a str,
    pub rest: &'a str,
}

impl<'a> Pair<'a> {
    /// The one at the start of `text`, if its second number could be a fraction in nanoseconds.
    pub fn read(text: &'a str) -> Option<Self> {
        let (first, rest) = split_while(text, |c| c.is_ascii_digit());
        let (between, rest) = split_while(rest, is_between);
        let (second, rest) = split_while(rest, |c| c.is_ascii_digit());
        let is_whole = !rest.starts_with(|c: char| c.is_alphanumeric() || c == '.');
        let is_pair = !first.is_empty() && (1..=9).contains(&second.len()) && is_whole;
        is_pair.then_some(Self { first, between, second, rest })
    }

    /// The one whose second number starts at `at`.
    pub fn ending_at(line: &'a str, at: usize) -> Option<Self> {
        let before = line[..at].trim_end_matches(is_between);
        let outside = before.trim_end_matches(|c: char| c.is_ascii_digit());
        if outside.ends_with(|c: char| c.is_alphanumeric() || c == '.') {
            return None;
        }
        Self::read(&line[outside.len()..])
    }
}

fn is_between(c: char) -> bool {
    SEPARATORS.contains(&c) || matches!(c, ' ' | ':' | '"')
}

fn split_while(text: &str, wanted: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !wanted(c)).unwrap_or(text.len()))
}
