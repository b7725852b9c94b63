//! `ptslice clock`: the time now on perf's clock, or on all of them.

use crate::exit::Unsupported;
use ptslice::ClockSample;
use serde_json::{Map, json};
use std::io::Write;
use std::process::ExitCode;

/// Print the time now on the clock that perf and Intel PT use
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Show the same instant on every clock
    #[arg(short, long)]
    all: bool,
    /// Every clock as JSON, in nanoseconds
    #[arg(long, conflicts_with = "all")]
    json: bool,
}

const EXAMPLES: &str = "\
Examples:
  ptslice clock                                  seconds, as `perf script --ns` prints them
  ptslice clock --all                            beside monotonic, realtime and the TSC
  echo \"$(ptslice clock) cache dropped\" >> marks   a line for `decode --marks marks`";

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let sample = ClockSample::take().map_err(|error| Unsupported(error.to_string()))?;
    let clocks = [
        ("perf", sample.perf),
        ("monotonic", sample.monotonic),
        ("monotonic-raw", sample.monotonic_raw),
        ("boottime", sample.boottime),
        ("realtime", sample.realtime),
    ];
    let mut out = std::io::stdout().lock();
    if args.json {
        let mut object = Map::new();
        let times = clocks.map(|(name, ns)| (format!("{}_ns", name.replace('-', "_")), ns));
        for (key, value) in times.into_iter().chain([("tsc".into(), sample.tsc)]) {
            object.insert(format!("{key}_str"), json!(value.to_string()));
            object.insert(key, json!(value));
        }
        object.insert("uncertainty_ns".into(), json!(sample.uncertainty_ns));
        writeln!(out, "{}", serde_json::to_string_pretty(&object)?)?;
    } else if args.all {
        for (name, ns) in clocks {
            writeln!(out, "{name:<14}{:>21} s", seconds(ns))?;
        }
        writeln!(out, "{:<14}{:>21} ticks", "tsc", sample.tsc)?;
        writeln!(out, "{:<14}{:>21} ns", "uncertainty", sample.uncertainty_ns)?;
    } else {
        writeln!(out, "{}", seconds(sample.perf))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn seconds(ns: u64) -> String {
    format!("{}.{:09}", ns / 1_000_000_000, ns % 1_000_000_000)
}
