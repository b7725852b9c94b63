//! The flags that choose a clock, a range of time and marks.

use ptslice_analysis::timeline::{Clock, Encoding, TimeSettings};
use std::path::PathBuf;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Time")]
pub struct TimelineArgs {
    /// The clock of all times that are shown or given
    #[arg(long, value_name = "NAME", value_enum, default_value_t, ignore_case = true)]
    clock: ClockName,
    /// Only windows that overlap this range: 51.2..51.3, ..09:30:05, 51.2..+5ms, or +1s.. from the start
    #[arg(long, value_name = "A..B")]
    time: Option<String>,
    /// Show a program's own events: a file with a timestamp and a label on each line
    #[arg(long, value_name = "FILE")]
    marks: Option<PathBuf>,
    /// That file's encoding, such as latin1 [default: UTF-8, or UTF-16 with a byte order mark]
    #[arg(long, value_name = "NAME", requires = "marks", value_parser = encoding, hide_short_help = true)]
    marks_encoding: Option<&'static Encoding>,
}

fn encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(name.as_bytes())
        .ok_or("give a name such as latin1, utf-16le or shift_jis")
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
enum ClockName {
    /// What perf and `ptslice clock` print
    #[default]
    Perf,
    /// CLOCK_MONOTONIC
    #[value(aliases = ["mono", "CLOCK_MONOTONIC"])]
    Monotonic,
    /// CLOCK_MONOTONIC_RAW
    #[value(aliases = ["monotonic_raw", "raw", "CLOCK_MONOTONIC_RAW"])]
    MonotonicRaw,
    /// CLOCK_BOOTTIME
    #[value(aliases = ["boot", "CLOCK_BOOTTIME"])]
    Boottime,
    /// CLOCK_REALTIME, since the Unix epoch
    #[value(aliases = ["real", "CLOCK_REALTIME"])]
    Realtime,
    /// The time stamp counter, in ticks
    Tsc,
}

impl TimelineArgs {
    pub fn settings(&self) -> TimeSettings {
        let clock = match self.clock {
            ClockName::Perf => Clock::Perf,
            ClockName::Monotonic => Clock::Monotonic,
            ClockName::MonotonicRaw => Clock::MonotonicRaw,
            ClockName::Boottime => Clock::Boottime,
            ClockName::Realtime => Clock::Realtime,
            ClockName::Tsc => Clock::Tsc,
        };
        TimeSettings {
            clock,
            range: self.time.clone(),
            marks: self.marks.clone(),
            marks_encoding: self.marks_encoding,
        }
    }
}
