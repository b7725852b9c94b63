//! The flags of `ptslice stat`.

use super::method::Method;
use crate::commands::syscalls::SyscallArgs;
use crate::commands::target::TargetArgs;
use crate::commands::vm::VmOptions;
use clap::value_parser;
use ptslice_clock::duration::parse_duration;
use std::path::PathBuf;
use std::time::Duration;

pub const DEFAULT_EVENTS: &str =
    "cycles,instructions,cache-misses,branch-misses,page-faults,context-switches";

/// Count events and time inside system calls only; needs no Intel PT and writes no data file
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    pub calls: SyscallArgs,
    #[arg(short, long = "event", value_name = "EVENT")]
    #[arg(help = format!("Events as perf names them [default: {DEFAULT_EVENTS}]"))]
    pub events: Vec<String>,
    /// How to add up [default: bpf where it is allowed]
    #[arg(long, value_enum)]
    pub method: Option<Method>,

    /// A row for each thread
    #[arg(long, help_heading = "Report")]
    pub per_thread: bool,
    /// A row for each process
    #[arg(long, help_heading = "Report")]
    pub per_process: bool,
    /// A row for each CPU, with the calls that began there
    #[arg(long, help_heading = "Report")]
    pub per_cpu: bool,
    /// Room for so many rows; further calls count only in the totals
    #[arg(long, value_name = "N", default_value_t = 100_000, help_heading = "Report")]
    #[arg(value_parser = value_parser!(u32).range(1..=4_000_000))]
    pub max_rows: u32,
    /// Draw how the calls spread over wall, on-cpu or an event
    #[arg(long, value_name = "WHAT", num_args = 0..=1, default_missing_value = "wall")]
    #[arg(require_equals = true, conflicts_with = "csv", help_heading = "Report")]
    pub histogram: Option<String>,
    /// Also report at this interval: 500 (milliseconds, as in perf), 2s
    #[arg(short = 'I', long, value_name = "TIME", value_parser = parse_interval, help_heading = "Report")]
    pub interval: Option<Duration>,
    /// Show so many lines of a table; 0 for all
    #[arg(long, value_name = "N", default_value_t = 25, help_heading = "Report")]
    pub top: usize,
    /// Report as JSON; with -I, one object on each line
    #[arg(long, help_heading = "Report")]
    pub json: bool,
    /// Report as CSV
    #[arg(long, conflicts_with = "json", help_heading = "Report")]
    pub csv: bool,
    /// Write the report here, and not to stderr; - is stdout
    #[arg(short, long, value_name = "FILE", help_heading = "Report")]
    pub output: Option<PathBuf>,

    /// Sample each event, and list the hot kernel functions inside the calls
    #[arg(long, conflicts_with = "csv", help_heading = "Profile")]
    pub profile: bool,
    /// Samples per second [default: 3999; every page fault or other software event]
    #[arg(short = 'F', long, value_name = "HZ", requires = "profile", help_heading = "Profile")]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    pub frequency: Option<u64>,
    /// Take a sample every so many events
    #[arg(short = 'c', long, value_name = "N", requires = "profile", help_heading = "Profile")]
    #[arg(conflicts_with = "frequency", value_parser = value_parser!(u64).range(1..1 << 63))]
    pub period: Option<u64>,

    #[command(flatten)]
    pub target: TargetArgs,
    #[command(flatten)]
    pub vm: VmOptions,
}

const EXAMPLES: &str = "\
Examples:
  ptslice stat -s write -e cycles,instructions,cache-misses -- make -j128
  ptslice stat -s all -a -d 10                   what the machine's system calls cost
  ptslice stat -s fsync --histogram -p 4242      how long they take in a running process
  ptslice stat -s openat --profile -- find /usr  where their time goes";

fn parse_interval(text: &str) -> Result<Duration, String> {
    let unit = if text.ends_with(char::is_alphabetic) { "" } else { "ms" };
    let interval = parse_duration(&format!("{text}{unit}"))?;
    let range = Duration::from_millis(1)..Duration::from_secs(1 << 30);
    Some(interval).filter(|interval| range.contains(interval)).ok_or("expected 1 ms or more".into())
}
