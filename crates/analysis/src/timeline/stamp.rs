//! Timestamps as programs print them and people type them. Text such as `1,250` can mean several
//! instants, so each is listed; they lie far enough apart for the recording's own span to choose.

use jiff::civil::{Date, Time};
use jiff::tz::{Offset, TimeZone};
use ptslice_clock::duration::unit_length;

pub const SECOND: u64 = 1_000_000_000;

/// What a number without a unit may count, in nanoseconds.
const UNITS: [u64; 4] = [SECOND, 1_000_000, 1_000, 1];

/// One meaning of the start of a text.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    /// How many bytes it takes.
    pub length: usize,
    pub value: Value,
}

#[derive(Clone, Copy, Debug)]
pub enum Value {
    /// `billionths` of a unit, which is given in nanoseconds if it was named.
    Number {
        billionths: u128,
        unit: Option<u64>,
    },
    Civil {
        date: Option<Date>,
        time: Time,
        offset: Option<Offset>,
    },
}

impl Value {
    /// The nanoseconds that it may stand for. A time without a date lies within a day of `around`.
    pub fn meanings(self, around: Option<u64>, zone: &TimeZone) -> Vec<u64> {
        match self {
            Self::Number { billionths, unit } => {
                let units = unit.map_or(UNITS.to_vec(), |unit| vec![unit]);
                units.into_iter().filter_map(|unit| scaled(billionths, unit)).collect()
            }
            Self::Civil { date, time, offset } => {
                let zone = offset.map_or(zone.clone(), TimeZone::fixed);
                let nearby = || {
                    let today = local_date(around?, &zone)?;
                    Some(vec![today, today.yesterday().ok()?, today.tomorrow().ok()?])
                };
                let dates = date.map(|date| vec![date]).or_else(nearby).unwrap_or_default();
                let instant = |date: Date| zone.to_timestamp(date.to_datetime(time)).ok();
                let instants = dates.into_iter().filter_map(instant);
                instants.filter_map(|instant| instant.as_nanosecond().try_into().ok()).collect()
            }
        }
    }
}

pub fn scaled(billionths: u128, unit: u64) -> Option<u64> {
    (billionths.checked_mul(unit.into())? / u128::from(SECOND)).try_into().ok()
}

pub fn local_date(realtime: u64, zone: &TimeZone) -> Option<Date> {
    Some(zone.to_datetime(jiff::Timestamp::from_nanosecond(realtime.into()).ok()?).date())
}

/// Every way to read a timestamp at the start of `text`, the longest first.
pub fn read(text: &str) -> Vec<Stamp> {
    let stamp = |(rest, value): (Cursor, Value)| Stamp { length: text.len() - rest.0.len(), value };
    if let Some(found) = civil(Cursor(text)) {
        return vec![stamp(found)];
    }
    let numbers = [
        decimal(Cursor(text), "", "."),
        decimal(Cursor(text), "", ","),
        decimal(Cursor(text), ",_'", "."),
        decimal(Cursor(text), ". \u{a0}\u{202f}", ","),
        timespec(Cursor(text)),
        hexadecimal(Cursor(text)),
    ];
    let mut stamps: Vec<_> =
        numbers.into_iter().flatten().filter_map(with_unit).map(stamp).collect();
    stamps.sort_by_key(|stamp| std::cmp::Reverse(stamp.length));
    stamps
}

/// The text that is still to be read.
#[derive(Clone, Copy)]
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn run(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let (run, rest) = self.0.split_at(self.0.find(|c| !wanted(c)).unwrap_or(self.0.len()));
        self.0 = rest;
        run
    }

    fn digits(&mut self) -> Option<&'a str> {
        Some(self.run(|c| c.is_ascii_digit())).filter(|digits| !digits.is_empty())
    }

    fn number<T: std::str::FromStr>(&mut self) -> Option<T> {
        self.digits()?.parse().ok()
    }

    fn one_of(&mut self, set: &str) -> Option<char> {
        let next = self.0.chars().next().filter(|&next| set.contains(next))?;
        self.0 = &self.0[next.len_utf8()..];
        Some(next)
    }

    /// Moves on only if `read` succeeds.
    fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        read(&mut ahead).inspect(|_| *self = ahead)
    }

    fn digits_after(&mut self, set: &str) -> Option<&'a str> {
        self.attempt(|ahead| ahead.one_of(set).and_then(|_| ahead.digits()))
    }

    /// The value of the next word, which may follow one space, if `known` has one for it.
    fn word<T>(&mut self, known: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        self.attempt(|ahead| {
            ahead.one_of(" \u{a0}\u{202f}");
            known(&ahead.run(char::is_alphanumeric).to_lowercase())
        })
    }
}

fn decimal<'a>(mut text: Cursor<'a>, grouping: &str, point: &str) -> Option<(Cursor<'a>, u128)> {
    let mut digits = text.digits()?.to_owned();
    let leading = digits.len();
    let may_group = leading <= 3;
    while let Some(group) =
        text.attempt(|ahead| ahead.digits_after(grouping).filter(|g| may_group && g.len() == 3))
    {
        digits += group;
    }
    let fraction = text.digits_after(point).unwrap_or_default();
    let fraction = &fraction[..fraction.len().min(18)];
    let exponent = text.attempt(|ahead| {
        ahead.one_of("eE")?;
        let sign = if ahead.one_of("+-") == Some('-') { -1 } else { 1 };
        Some(sign * i32::from(ahead.number::<u8>()?))
    });
    // Nobody groups the digits of `4.286e6`.
    if exponent.is_some() && digits.len() > leading {
        return None;
    }
    let shift = 9 + exponent.unwrap_or(0) - fraction.len() as i32;
    let mantissa: u128 = (digits + fraction).parse().ok()?;
    let power = 10u128.checked_pow(shift.unsigned_abs())?;
    Some((text, if shift < 0 { mantissa / power } else { mantissa.checked_mul(power)? }))
}

/// The two fields of a `struct timespec`, side by side.
fn timespec(mut text: Cursor<'_>) -> Option<(Cursor<'_>, u128)> {
    let seconds: u64 = text.number()?;
    let nanoseconds = text.digits_after(" :;\t").filter(|digits| digits.len() == 9)?;
    Some((text, u128::from(seconds) * u128::from(SECOND) + nanoseconds.parse::<u128>().ok()?))
}

fn hexadecimal(text: Cursor<'_>) -> Option<(Cursor<'_>, u128)> {
    let mut text = Cursor(text.0.strip_prefix("0x")?);
    let value = u64::from_str_radix(text.run(|c| c.is_ascii_hexdigit()), 16).ok()?;
    Some((text, u128::from(value) * u128::from(SECOND)))
}

/// A number ends at its unit or at the end of a word: `4k` and the start of `1.2.3` are none.
fn with_unit((mut text, billionths): (Cursor<'_>, u128)) -> Option<(Cursor<'_>, Value)> {
    // A label may begin with a word such as `m` or `hours`, so only the units of a timestamp count.
    let unit = text.word(|word| {
        let length = u64::try_from(unit_length(word)?.as_nanos()).ok()?;
        UNITS.contains(&length).then_some(length)
    });
    let goes_on = text.0.starts_with(char::is_alphanumeric) || { text }.digits_after(".").is_some();
    (!goes_on).then_some((text, Value::Number { billionths, unit }))
}

/// `2026-03-01T09:30:05.25+01:00`, of which only the hours and minutes must be there.
fn civil(mut text: Cursor<'_>) -> Option<(Cursor<'_>, Value)> {
    let date = text.attempt(|ahead| {
        let year = ahead.digits().filter(|year| year.len() == 4)?.parse().ok()?;
        let month = ahead.digits_after("-/")?.parse().ok()?;
        let day = ahead.digits_after("-/")?.parse().ok()?;
        ahead.one_of("Tt _,;\t")?;
        Date::new(year, month, day).ok()
    });
    let two_digits =
        |digits: &str| if digits.len() == 2 { digits.parse::<i8>().ok() } else { None };
    let hour: i8 = text.number()?;
    let minute = two_digits(text.digits_after(":")?)?;
    let second = text.digits_after(":").map_or(Some(0), two_digits)?;
    let nanosecond = format!("{:0<9.9}", text.digits_after(".,").unwrap_or_default());
    let half_day = text.word(|word| ["am", "pm"].iter().position(|half| *half == word));
    let hour = half_day.map_or(hour, |half| hour % 12 + 12 * half as i8);
    let time = Time::new(hour, minute, second, nanosecond.parse().ok()?).ok()?;
    let utc = text.word(|word| ["z", "utc", "gmt"].contains(&word).then_some(Offset::UTC));
    let offset = text.attempt(zone_offset).or(utc);
    Some((text, Value::Civil { date, time, offset }))
}

fn zone_offset(text: &mut Cursor<'_>) -> Option<Offset> {
    text.one_of(" ");
    let sign = if text.one_of("+-")? == '-' { -1 } else { 1 };
    let digits = text.digits().filter(|digits| [2, 4].contains(&digits.len()))?;
    let (hours, minutes) = digits.split_at(2);
    let minutes = text.digits_after(":").unwrap_or(minutes).parse::<u8>().unwrap_or(0);
    Offset::from_seconds(sign * (hours.parse::<i32>().ok()? * 3600 + i32::from(minutes) * 60)).ok()
}
