//! A time that a log splits into seconds and a fraction, such as the two fields of a `timespec`.

use super::stamp::SECOND;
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

#[derive(Clone, Copy)]
struct SplitTime {
    /// The column of the seconds. The fraction is in the next.
    column: usize,
    /// The fraction's unit, in nanoseconds.
    unit: u64,
}

impl Header {
    pub fn new(line: &str) -> Self {
        let separator = SEPARATORS.into_iter().find(|&separator| line.contains(separator));
        let names: Vec<_> = cells(line, separator).iter().map(|name| name.to_lowercase()).collect();
        let split_time = names.windows(2).enumerate().find_map(|(column, pair)| {
            let ((stem, whole), (other_stem, unit)) = (with_unit(&pair[0])?, with_unit(&pair[1])?);
            // `time_s,duration_ms` are two times, not the parts of one.
            let is_split = stem == other_stem && whole == SECOND && unit < SECOND;
            is_split.then_some(SplitTime { column, unit })
        });
        Self { separator, split_time }
    }

    /// A row with its two parts of a time made into one, if the header names them and they are numbers.
    pub fn join_time(&self, row: &str) -> Option<String> {
        let SplitTime { column, unit } = self.split_time?;
        let mut cells = cells(row, self.separator);
        let number = |column: usize| bare(cells.get(column)?).parse::<u64>().ok();
        let fraction = number(column + 1)?.checked_mul(unit).filter(|&ns| ns < SECOND)?;
        let time = format!("{}.{fraction:09}s", number(column)?);
        cells.splice(column..column + 2, [&time[..]]);
        Some(cells.join(&self.separator.unwrap_or(' ').to_string()))
    }

    pub fn is_comma_separated(&self) -> bool {
        self.separator == Some(',')
    }
}

fn cells(line: &str, separator: Option<char>) -> Vec<&str> {
    match separator {
        Some(separator) => line.split(separator).collect(),
        None => line.split_whitespace().collect(),
    }
}

fn bare(cell: &str) -> &str {
    cell.trim_matches([' ', '"'])
}

/// `tv_nsec` or `time (ns)` as what comes before the unit, and the unit in nanoseconds.
fn with_unit(name: &str) -> Option<(&str, u64)> {
    let name = bare(name).trim_end_matches([')', ']']);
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
