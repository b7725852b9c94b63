//! A recording's times as the user wants them: on another clock, cut to a range, and with the
//! program's own marks among them. Everything stays on perf's clock until it is shown.

mod clock;
mod marks;
mod placing;
mod stamp;
#[cfg(test)]
mod tests;

pub use clock::Clock;
pub use marks::Mark;

use anyhow::{Context, Result, ensure};
use clock::Relation;
use jiff::tz::TimeZone;
use placing::Placer;
use ptslice_clock::duration::parse_duration;
use ptslice_decoder::format::layout::TimeConv;
use ptslice_decoder::format::notes::ClockSample;
use std::ops::RangeInclusive;
use std::path::PathBuf;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Time")]
pub struct TimelineArgs {
    /// The clock of all times that are shown or given
    #[arg(long, value_name = "NAME", value_enum, default_value_t, ignore_case = true)]
    pub clock: Clock,
    /// Only windows that overlap this range: 51.2..51.3, ..09:30:05, 51.2..+5ms, or +1s.. from the start
    #[arg(long, value_name = "A..B")]
    pub time: Option<String>,
    /// Show a program's own events: a file with a timestamp and a label on each line
    #[arg(long, value_name = "FILE")]
    pub marks: Option<PathBuf>,
}

/// What a recording knows about time.
#[derive(Clone, Debug, Default)]
pub struct Recording<'a> {
    /// Empty if stock perf made it.
    pub samples: &'a [ClockSample],
    pub tsc: Option<TimeConv>,
    /// perf's times of its first and last record, if it has times.
    pub span: Option<(u64, u64)>,
}

#[derive(Clone, Debug, Default)]
pub struct Timeline {
    pub clock: Clock,
    /// Those within `--time`, in order.
    pub marks: Vec<Mark>,
    /// For the caller to show.
    pub warnings: Vec<String>,
    relation: Relation,
    range: Option<RangeInclusive<u64>>,
}

impl TimelineArgs {
    pub fn resolve(&self, recording: &Recording) -> Result<Timeline> {
        let relation = recording.relation(self.clock)?;
        let mut timeline = Timeline { clock: self.clock, relation, ..Timeline::default() };
        if timeline.relation.has_step() {
            timeline.warnings.push(format!(
                "the {} clock jumped during the recording; times near the jump may be off by its size",
                self.clock
            ));
        }
        if self.time.is_none() && self.marks.is_none() {
            return Ok(timeline);
        }
        ensure!(
            recording.span.is_some() || !recording.samples.is_empty(),
            "this recording has no timestamps, so --time and --marks can't apply"
        );
        let placer = Placer::new(recording, self.clock, TimeZone::system())?;
        if let Some(text) = &self.time {
            let range = parse_range(text, recording, &placer);
            timeline.range = Some(range.with_context(|| format!("--time {text}"))?);
        }
        if let Some(path) = &self.marks {
            let name = path.display();
            let bytes = std::fs::read(path).with_context(|| format!("can't read {name}"))?;
            let (mut marks, warnings) = marks::parse(&bytes, &placer).context(name.to_string())?;
            marks.retain(|mark| timeline.selects(mark.perf, mark.perf));
            timeline.marks = marks;
            timeline.warnings.extend(warnings.iter().map(|warning| format!("{name}: {warning}")));
        }
        Ok(timeline)
    }
}

impl Timeline {
    /// One of perf's times on the chosen clock: nanoseconds, or ticks of the TSC.
    pub fn convert(&self, perf: u64) -> u64 {
        self.relation.time_at(perf)
    }

    /// The same as text, which `--time` reads back.
    pub fn format(&self, perf: u64) -> String {
        self.clock.format(self.convert(perf))
    }

    /// Whether `--time` keeps what ran between two of perf's times.
    pub fn selects(&self, start: u64, end: u64) -> bool {
        self.range.as_ref().is_none_or(|range| start <= *range.end() && end >= *range.start())
    }
}

impl Recording<'_> {
    fn relation(&self, clock: Clock) -> Result<Relation> {
        Relation::new(clock, self.samples, self.tsc.as_ref()).with_context(|| {
            let known =
                if self.tsc.is_some() && clock != Clock::Tsc { "perf or tsc" } else { "perf" };
            format!(
                "this recording doesn't relate the {clock} clock to perf's\n  \
                 use --clock {known}, or record with `ptslice record`"
            )
        })
    }

    fn extent(&self) -> RangeInclusive<u64> {
        let sampled = [self.samples.first(), self.samples.last()].map(|s| s.map(|s| s.perf));
        let times = sampled.into_iter().chain([self.span.map(|s| s.0), self.span.map(|s| s.1)]);
        times.clone().flatten().min().unwrap_or(0)..=times.flatten().max().unwrap_or(0)
    }
}

fn parse_range(text: &str, recording: &Recording, placer: &Placer) -> Result<RangeInclusive<u64>> {
    let (first, last) = text.split_once("..").context("expected A..B, A.. or ..B")?;
    let bound = |text: &str, base: u64| -> Result<Option<u64>> {
        let text = text.trim();
        if let Some(length) = text.strip_prefix('+') {
            let length = parse_duration(length).map_err(anyhow::Error::msg)?.as_nanos();
            return Ok(Some(base.saturating_add(length.try_into().unwrap_or(u64::MAX))));
        } else if text.is_empty() {
            return Ok(None);
        }
        let mut stamps = stamp::read(text);
        stamps.retain(|stamp| stamp.length == text.len());
        ensure!(!stamps.is_empty(), "`{text}` is not a time such as 51.25, 51250ms or 09:30:05");
        Ok(Some(placer.place(stamps).with_context(|| placer.explain_miss(text))?.perf))
    };
    let extent = recording.extent();
    let start = bound(first, *extent.start())?;
    let end = bound(last, start.unwrap_or(*extent.start()))?.unwrap_or(u64::MAX);
    let start = start.unwrap_or(0);
    let given = if first.trim().is_empty() { last } else { first };
    ensure!(start <= end, "it ends before it starts");
    ensure!(
        start <= *extent.end() && end >= *extent.start(),
        "{}",
        placer.explain_miss(given.trim())
    );
    Ok(start..=end)
}
