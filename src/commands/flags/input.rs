//! The flags of every command that reads a trace, and opening the trace by them.

use super::time::TimelineArgs;
use super::{engine, raw};
use crate::commands::flags::syscalls::SyscallArgs;
use crate::render::progress;
use anyhow::{Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use ptslice_analysis::{Recording, named};
use ptslice_decoder::{Class, Classes, Cut, Search, Trace};
use std::path::{Path, PathBuf};

const DEFAULT_TRACES: [&str; 2] = ["ptslice.data", "perf.data"];

/// Where a trace's code is, and how to decode it. The command adds its own TRACE argument.
#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Input")]
pub struct SourceArgs {
    /// Directory that has the traced programs and libraries at their recorded paths
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,
    /// The recording's kcore_dir, if it lies elsewhere
    #[arg(long, value_name = "DIR")]
    kcore: Option<PathBuf>,
    /// Kernel image with debug information [default: found by build id]
    #[arg(long, value_name = "FILE")]
    pub vmlinux: Option<PathBuf>,
    /// Threads to decode with [default: one for each CPU, up to 16]
    #[arg(short = 'j', long, value_name = "THREADS", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Work everything out each time, to check the decoder's caches
    #[arg(long, hide_short_help = true)]
    no_caches: bool,
    #[command(flatten)]
    engine: engine::EngineArgs,
    #[command(flatten)]
    raw: raw::RawArgs,
}

/// [`SourceArgs`], and how to cut the trace into windows.
#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Windows")]
pub struct InputArgs {
    #[command(flatten)]
    pub syscalls: SyscallArgs,
    /// Cut a trace that was never paused at this function's entry and return
    #[arg(short = 'f', long, value_name = "FUNCTION", conflicts_with = "syscalls")]
    cut_at: Option<String>,
    /// Open a window at each sample of this event, in its thread
    #[arg(long, value_name = "EVENT", requires = "switch_off", conflicts_with = "cut_at")]
    switch_on: Option<String>,
    /// Close it at the next sample of this one
    #[arg(long, value_name = "EVENT", requires = "switch_on")]
    switch_off: Option<String>,
    /// Make one window of each thread's whole trace
    #[arg(long, conflicts_with_all = ["syscalls", "cut_at", "switch_on"])]
    whole_threads: bool,
    /// Classes to cover beside own and fault
    #[arg(long, value_name = "CLASS", value_delimiter = ',', ignore_case = true, value_parser = class_parser())]
    include: Vec<Option<Class>>,
    #[command(flatten)]
    pub source: SourceArgs,
    #[command(flatten)]
    timeline: TimelineArgs,
}

/// `all` becomes `None`.
fn class_parser() -> impl TypedValueParser<Value = Option<Class>> {
    let names = Class::ALL.iter().map(|class| class.name()).chain(["all"]);
    let class =
        |name: String| Class::ALL.iter().copied().find(|c| c.name().eq_ignore_ascii_case(&name));
    PossibleValuesParser::new(names).map(class)
}

impl SourceArgs {
    /// Opens `trace`, `-` for stdin, or else the recording in the working directory.
    pub fn open(&self, trace: Option<&Path>) -> Result<Recording> {
        let engine = self.engine.engine()?;
        let mut search = Search::default();
        search.kcore = self.kcore.clone();
        search.symfs = self.symfs.clone();
        search.vmlinux = self.vmlinux.clone();
        let default =
            || DEFAULT_TRACES.iter().map(Path::new).find(|path| path.symlink_metadata().is_ok());
        let (path, opened) = match (self.raw.open(), trace.or_else(default)) {
            (Some(_), _) if trace.is_some() => {
                bail!("name either a recording or --raw FILE, not both")
            }
            (Some(raw), _) => raw,
            (None, Some(path)) if path == "-" => {
                (Path::new("stdin"), Trace::read(std::io::stdin(), &search))
            }
            (None, Some(path)) => (path, Trace::open(path, &search)),
            (None, None) => bail!(
                "there is no ptslice.data or perf.data here; name a recording, or run `ptslice record`"
            ),
        };
        let mut recording = Recording::new(path, named(opened, path)?);
        recording.show_progress = progress::bar;
        recording.options.threads = self.threads.map_or(recording.options.threads, Into::into);
        recording.options.caches = !self.no_caches;
        recording.options.engine = engine;
        self.engine.verify(&recording.trace, path)?;
        Ok(recording)
    }
}

impl InputArgs {
    pub fn open(&self, trace: Option<&Path>) -> Result<Recording> {
        let mut recording = self.source.open(trace)?;
        recording.options.cut = self.cut();
        let asked = self
            .include
            .iter()
            .flat_map(|class| class.map_or(Class::ALL.to_vec(), |one| vec![one]));
        recording.options.included = asked.fold(Classes::default(), Classes::with);
        recording.syscalls =
            self.syscalls.named().map(|calls| calls.iter().map(|call| call.name).collect());
        recording.timeline = self.timeline.settings().resolve(&recording.trace)?;
        Ok(recording)
    }

    fn cut(&self) -> Cut {
        match (&self.cut_at, self.switch_on.clone().zip(self.switch_off.clone())) {
            (Some(function), _) => Cut::Function(function.clone()),
            (_, Some((on, off))) => Cut::Events(on, off),
            _ if !self.syscalls.is_empty() => {
                Cut::Syscalls(self.syscalls.named().unwrap_or_default())
            }
            _ if self.whole_threads || self.source.raw.is_given() => Cut::Threads,
            _ => Cut::Triggers,
        }
    }
}
