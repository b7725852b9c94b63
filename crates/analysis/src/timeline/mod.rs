//! A recording's times as the user wants them: on another clock, cut to a range, and with the
//! program's own marks among them. Everything stays on perf's clock until it is shown.

mod clock;
mod columns;
mod line;
mod marks;
mod placing;
mod recorded;
mod stamp;
#[cfg(test)]
mod tests;

pub use clock::Clock;
pub use encoding_rs::Encoding;
pub use marks::Mark;

use anyhow::{Context, Result, ensure};
use clock::Relation;
use jiff::tz::TimeZone;
use marks::Marks;
use placing::Placer;
use ptslice_clock::duration::parse_duration;
use ptslice_decoder::Trace;
use recorded::RecordedTimes;
use std::ops::RangeInclusive;
use std::path::PathBuf;

/// What the user asks of a recording's times.
#[derive(Clone, Debug, Default)]
pub struct TimeSettings {
    /// The clock of all times that are shown or given.
    pub clock: Clock,
    /// Such as `51.2..51.3`.
    pub range: Option<String>,
    /// A file with a timestamp and a label on each line.
    pub marks: Option<PathBuf>,
    /// That file's, unless it is UTF-8 or starts with a byte order mark.
    pub marks_encoding: Option<&'static Encoding>,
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

impl TimeSettings {
    pub fn resolve(&self, trace: &Trace) -> Result<Timeline> {
        let recorded = &RecordedTimes::of(trace);
        let relation = recorded.relation(self.clock)?;
        let mut timeline = Timeline { clock: self.clock, relation, ..Timeline::default() };
        if timeline.relation.has_step() {
            timeline.warnings.push(format!(
                "the {} clock jumped during the recording; times near the jump may be off by its size",
                self.clock
            ));
        }
        if self.range.is_none() && self.marks.is_none() {
            return Ok(timeline);
        }
        ensure!(
            recorded.span.is_some() || !recorded.samples.is_empty(),
            "this recording has no timestamps, so --time and --marks can't apply"
        );
        let placer = Placer::new(recorded, self.clock, TimeZone::system())?;
        if let Some(text) = &self.range {
            let range = parse_range(text, recorded, &placer);
            timeline.range = Some(range.with_context(|| format!("--time {text}"))?);
        }
        if let Some(path) = &self.marks {
            let name = path.display();
            let bytes = marks::read_file(path)?;
            let encoding = self.marks_encoding.unwrap_or(encoding_rs::UTF_8);
            let Marks { mut marks, warnings } =
                marks::parse(&bytes, encoding, &placer).context(name.to_string())?;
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

fn parse_range(
    text: &str,
    recorded: &RecordedTimes,
    placer: &Placer,
) -> Result<RangeInclusive<u64>> {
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
    let extent = recorded.extent();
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
