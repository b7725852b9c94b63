//! What a recording knows about time.

use super::clock::{Clock, Relation};
use anyhow::{Context, Result};
use ptslice_decoder::format::layout::TimeConv;
use ptslice_decoder::format::notes::ClockSample;
use ptslice_decoder::{Trace, records};
use std::ops::RangeInclusive;

#[derive(Clone, Debug, Default)]
pub struct RecordedTimes<'a> {
    /// Empty if stock perf made it.
    pub samples: &'a [ClockSample],
    pub tsc: Option<TimeConv>,
    /// perf's times of its first and last record, if it has times.
    pub span: Option<(u64, u64)>,
}

impl<'a> RecordedTimes<'a> {
    pub fn of(trace: &'a Trace) -> Self {
        Self {
            samples: records::clock_samples(trace),
            tsc: records::tsc_conversion(trace),
            span: records::span(trace),
        }
    }

    pub fn relation(&self, clock: Clock) -> Result<Relation> {
        Relation::new(clock, self.samples, self.tsc.as_ref()).with_context(|| {
            let known =
                if self.tsc.is_some() && clock != Clock::Tsc { "perf or tsc" } else { "perf" };
            format!(
                "this recording doesn't relate the {clock} clock to perf's\n  \
                 use --clock {known}, or record with `ptslice record`"
            )
        })
    }

    pub fn extent(&self) -> RangeInclusive<u64> {
        let sampled = [self.samples.first(), self.samples.last()].map(|s| s.map(|s| s.perf));
        let times = sampled.into_iter().chain([self.span.map(|s| s.0), self.span.map(|s| s.1)]);
        times.clone().flatten().min().unwrap_or(0)..=times.flatten().max().unwrap_or(0)
    }
}
