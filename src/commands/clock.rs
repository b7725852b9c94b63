//! `ptslice clock`: the time now on perf's clock, or on all of them.

use crate::render::clock;
use ptslice_clock::ClockSample;
use ptslice_system::Unsupported;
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
    let out = &mut std::io::stdout().lock();
    if args.json {
        clock::write_json(out, &sample)?;
    } else if args.all {
        clock::write_all(out, &sample)?;
    } else {
        clock::write_perf_time(out, &sample)?;
    }
    Ok(ExitCode::SUCCESS)
}
