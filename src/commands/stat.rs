//! `ptslice stat`: counters, times and hot functions inside chosen system calls.

use super::flags::syscalls::SyscallArgs;
use super::flags::target::{TargetArgs, chosen_syscalls};
use super::vm::{self, VmOptions};
use crate::render::stat::Format;
use crate::render::terminal;
use anyhow::{Context, Result};
use clap::value_parser;
use ptslice_clock::duration::parse_duration;
use ptslice_live::stat::{self, DEFAULT_EVENTS, Sampling, Session, Settings, Split};
use ptslice_system::output;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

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

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Method {
    /// Add up in the kernel
    Bpf,
    /// Add up samples of the counters as they arrive; slower, but needs fewer rights
    Samples,
    /// Samples from the named calls' own tracepoints; cheapest for other calls, but blind to 32-bit ones
    Tracepoints,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let settings = args.settings()?;
    settings.target.check()?;
    let file = args.output.as_deref().filter(|path| *path != Path::new("-"));
    if args.vm.wants_guest() {
        let outputs = file.filter(|path| !path.starts_with("/dev") || path.starts_with("/dev/shm"));
        return vm::rerun_in_guest(&args.vm, outputs.as_slice()).map(ExitCode::from);
    }

    let session = Session::open(&settings)?;
    let (setup, format) = (session.setup().clone(), args.format());
    let mut out = BufWriter::new(match file {
        Some(path) => Box::new(anstream::AutoStream::auto(output::create(path)?)) as Box<dyn Write>,
        None if args.output.is_some() => Box::new(anstream::stdout()),
        None => Box::new(anstream::stderr()),
    });
    format.write_start(&mut out, &setup)?;
    let is_endless = args.target.command.is_empty() && args.target.duration.is_none();
    if is_endless && matches!(format, Format::Text { .. }) {
        terminal::note("counting; Ctrl-C stops");
    }
    let outcome = session.run(|tally, at| {
        format.write_interval(&mut out, &setup, tally, at)?;
        Ok(out.flush()?)
    })?;
    format.write_end(&mut out, &setup, &outcome)?;
    out.flush().context("can't write the report")?;
    // CSV has no place for warnings, and those in a file could go unseen.
    if format == Format::Csv || file.is_some() {
        if !args.events.is_empty() {
            for event in &setup.plan.unsupported {
                terminal::warn(format!(
                    "{}: not supported ({})",
                    event.name, event.why_unsupported
                ));
            }
        }
        outcome.warnings.iter().for_each(terminal::warn);
    }
    Ok(outcome.exit_code.into())
}

impl Args {
    fn settings(&self) -> Result<Settings> {
        let sampling = match (self.period, self.frequency) {
            (Some(period), _) => Sampling::Period(period),
            (None, Some(frequency)) => Sampling::Frequency(frequency),
            (None, None) => Sampling::Usual,
        };
        Ok(Settings {
            syscalls: chosen_syscalls(&self.calls)
                .context("name the calls to count, as in -s write, or -s all")?,
            target: self.target.settings(),
            events: self.events.clone(),
            method: self.method.map(|method| match method {
                Method::Bpf => stat::Method::Bpf,
                Method::Samples => stat::Method::Samples,
                Method::Tracepoints => stat::Method::Tracepoints,
            }),
            split: Split {
                thread: self.per_thread,
                process: self.per_thread || self.per_process,
                cpu: self.per_cpu,
            },
            max_rows: self.max_rows,
            histogram: self.histogram.clone(),
            interval: self.interval,
            profile: self.profile.then_some(sampling),
        })
    }

    fn format(&self) -> Format {
        if self.json && self.interval.is_some() {
            Format::JsonLines
        } else if self.json {
            Format::Json
        } else if self.csv {
            Format::Csv
        } else {
            Format::Text { top: if self.top == 0 { usize::MAX } else { self.top } }
        }
    }
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    let unit = if text.ends_with(char::is_alphabetic) { "" } else { "ms" };
    let interval = parse_duration(&format!("{text}{unit}"))?;
    let range = Duration::from_millis(1)..Duration::from_secs(1 << 30);
    Some(interval).filter(|interval| range.contains(interval)).ok_or("expected 1 ms or more".into())
}
