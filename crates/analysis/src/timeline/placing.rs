//! Finding the instant of a recording that a timestamp means.

use super::clock::{Clock, Relation};
use super::recorded::RecordedTimes;
use super::stamp::{self, SECOND, Stamp, Value};
use anyhow::Result;
use jiff::tz::TimeZone;
use std::ops::RangeInclusive;

/// So far outside the recording, a stamp still counts as belonging to it.
const MARGIN: u64 = SECOND;

pub struct Placer<'a> {
    recorded: &'a RecordedTimes<'a>,
    /// The clock of plain numbers.
    clock: Clock,
    relation: Relation,
    /// Dates and times since the epoch can't be mistaken, so they work beside any clock.
    realtime: Option<Relation>,
    pub zone: TimeZone,
}

#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub stamp: Stamp,
    pub perf: u64,
    /// How far it lies outside the recording and its margin.
    pub distance: u64,
}

impl<'a> Placer<'a> {
    pub fn new(recorded: &'a RecordedTimes<'a>, clock: Clock, zone: TimeZone) -> Result<Self> {
        let realtime = recorded.relation(Clock::Realtime).ok();
        Ok(Self { recorded, clock, relation: recorded.relation(clock)?, realtime, zone })
    }

    /// Of all that the stamps may mean, the first that is nearest to the recording.
    pub fn place(&self, stamps: impl IntoIterator<Item = Stamp>) -> Option<Placed> {
        let span = self.recorded.extent();
        let placed = stamps.into_iter().flat_map(|stamp| {
            let span = span.clone();
            self.instants(stamp.value).into_iter().map(move |perf| Placed {
                stamp,
                perf,
                distance: distance(perf, &span),
            })
        });
        placed.min_by_key(|placed| placed.distance)
    }

    pub fn realtime_at(&self, perf: u64) -> Option<u64> {
        Some(self.realtime.as_ref()?.time_at(perf))
    }

    /// Says where the recording lies, and on which other clock `text` would have been inside it.
    pub fn explain_miss(&self, text: &str) -> String {
        let span = self.recorded.extent();
        let [start, end] =
            [span.start(), span.end()].map(|&perf| self.clock.format(self.relation.time_at(perf)));
        let fits = |clock: &&Clock| {
            let other = Placer::new(self.recorded, **clock, self.zone.clone()).ok();
            other.and_then(|other| other.place(stamp::read(text))).is_some_and(|p| p.distance == 0)
        };
        let fitting: Vec<_> = Clock::ALL.iter().filter(fits).map(|c| c.name()).collect();
        let cure = match stamp::read(text).first().map(|stamp| stamp.value) {
            Some(Value::Civil { .. }) if self.realtime.is_none() => {
                "; only a recording by `ptslice record` knows the time of day".into()
            }
            Some(Value::Civil { offset: None, .. }) => "; set TZ to the log's time zone".into(),
            _ if fitting.is_empty() => String::new(),
            _ => format!("; it would fit with --clock {}", fitting.join(" or ")),
        };
        format!("the recording runs from {start} to {end} on the {} clock{cure}", self.clock)
    }

    fn instants(&self, value: Value) -> Vec<u64> {
        let span = self.recorded.extent();
        let meanings = value.meanings(self.realtime_at(*span.start()), &self.zone);
        // Units are a thousand times apart, so only one comes within a factor of two.
        let plausible_on = |relation: &Relation| {
            let (start, end) = (relation.time_at(*span.start()), relation.time_at(*span.end()));
            let near = meanings.iter().filter(|&&time| time >= start / 2 && time / 2 <= end);
            near.map(|&time| relation.perf_at(time)).collect::<Vec<_>>()
        };
        let mut instants = self.realtime.as_ref().map(plausible_on).unwrap_or_default();
        match value {
            Value::Civil { .. } => {}
            Value::Number { billionths, unit } if self.clock == Clock::Tsc => {
                if unit.is_none() {
                    instants.extend(
                        stamp::scaled(billionths, 1).map(|ticks| self.relation.perf_at(ticks)),
                    );
                }
            }
            Value::Number { .. } => {
                instants.extend(meanings.first().map(|&time| self.relation.perf_at(time)));
                instants.extend(plausible_on(&self.relation));
            }
        }
        instants
    }
}

fn distance(perf: u64, span: &RangeInclusive<u64>) -> u64 {
    let outside = span.start().saturating_sub(perf).max(perf.saturating_sub(*span.end()));
    // Perf's zero stands for every time before it.
    if perf == 0 { outside.max(1) } else { outside.saturating_sub(MARGIN) }
}
