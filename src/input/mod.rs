//! The flags and the work that every command which reads a trace shares.

mod engine;
pub mod progress;
mod raw;
pub mod select;

use crate::commands::syscalls::SyscallArgs;
use crate::timeline::{Recording, Timeline, TimelineArgs};
use anyhow::{Context, Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use ptslice_decoder::{
    Class, Classes, Cut, Error, Options, Report, Search, Trace, Visitor, records,
};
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
    /// Threads to decode with [default: one for each CPU, up to 8]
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
    syscalls: SyscallArgs,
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

/// An opened trace, ready to decode.
pub struct Input {
    /// As the user would name it.
    pub path: PathBuf,
    pub trace: Trace,
    pub options: Options,
    pub timeline: Timeline,
    /// The names given with `-s`.
    pub syscalls: Option<Vec<&'static str>>,
}

impl SourceArgs {
    /// Opens `trace`, `-` for stdin, or else the recording in the working directory.
    pub fn open(&self, trace: Option<&Path>) -> Result<Input> {
        let engine = self.engine.engine()?;
        let mut search = Search::default();
        (search.kcore, search.symfs) = (self.kcore.clone(), self.symfs.clone());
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
        let mut options = Options::default();
        options.threads = self.threads.map_or(options.threads, Into::into);
        options.caches = !self.no_caches;
        options.engine = engine;
        let trace = named(opened, path)?;
        self.engine.verify(&trace, path)?;
        Ok(Input {
            path: path.into(),
            trace,
            options,
            timeline: Timeline::default(),
            syscalls: None,
        })
    }
}

impl InputArgs {
    pub fn open(&self, trace: Option<&Path>) -> Result<Input> {
        let mut input = self.source.open(trace)?;
        input.options.cut = self.cut();
        let asked = self
            .include
            .iter()
            .flat_map(|class| class.map_or(Class::ALL.to_vec(), |one| vec![one]));
        input.options.included = asked.fold(Classes::default(), Classes::with);
        input.syscalls =
            self.syscalls.named().map(|calls| calls.iter().map(|call| call.name).collect());
        input.timeline = self.timeline.resolve(&Recording {
            samples: records::clock_samples(&input.trace),
            tsc: records::tsc_conversion(&input.trace),
            span: records::span(&input.trace),
        })?;
        Ok(input)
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

impl Input {
    /// Decodes the trace, with a progress bar if that takes long.
    pub fn decode(&self, visitor: &mut dyn Visitor) -> Result<Report> {
        let mut shown = progress::Progress::new(visitor, self.trace.size());
        named(self.trace.decode(&self.options, &mut shown), &self.path)
    }

    /// As `decode`, but may pass over what lies outside these windows, and so leave out others.
    pub fn decode_only(&self, ids: &[u64], visitor: &mut dyn Visitor) -> Result<Report> {
        let mut options = self.options.clone();
        options.only = Some(ids.into());
        named(
            self.trace.decode(&options, &mut progress::Progress::new(visitor, self.trace.size())),
            &self.path,
        )
    }

    /// What every view must tell beside its result. They are text from the trace.
    pub fn warnings<'a>(&'a self, report: &'a Report) -> impl Iterator<Item = &'a String> {
        report.warnings.iter().chain(&self.timeline.warnings)
    }
}

/// Puts the trace's name before an error that doesn't have a file's name already.
pub fn named<T>(result: Result<T, Error>, path: &Path) -> Result<T> {
    match result {
        Err(error @ Error::Read { .. }) => Err(error.into()),
        result => result.with_context(|| path.display().to_string()),
    }
}
