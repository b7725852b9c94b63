//! `ptslice decode`: the report, the list of windows, and the same as JSON.

pub mod json;
mod listing;
pub mod parting;
mod report;
mod stream;
pub mod summary;

use crate::input::select::{SelectArgs, Selection};
use crate::input::{Input, InputArgs};
use crate::terminal;
use anyhow::Result;
use ptslice_decoder::{Report, Step, Verdict, Visitor, Window};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use summary::Summary;

/// Report on a recording: calls, instructions, paths and hot functions
#[derive(clap::Args, Default)]
#[command(after_help = "\
Examples:
  ptslice decode                              the report on ptslice.data or perf.data
  ptslice decode --windows --sort own         one line for each call, the longest first
  ptslice decode -s openat --errno ENOENT     only the calls that failed that way
  ptslice decode plain.data -s uname          cut windows from a trace that was never paused
  ptslice decode --json | jq .totals")]
pub struct Args {
    /// A recording, a pack, or - for stdin [default: ptslice.data, then perf.data]
    trace: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long, group = "form")]
    json: bool,
    /// Print one JSON object a line, each window as it ends
    #[arg(long, group = "form")]
    jsonl: bool,
    /// List the windows, one a line
    #[arg(long)]
    windows: bool,
    /// The order of the list; sizes and times put the greatest first
    #[arg(long, value_name = "KEY", value_enum, ignore_case = true)]
    sort: Option<listing::Order>,
    /// How many rows the tables have [default: 15 functions; all windows]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Tell on stderr how the decoder's caches did
    #[arg(long, hide_short_help = true)]
    cache_stats: bool,
    #[command(flatten)]
    select: SelectArgs,
    #[command(flatten)]
    input: InputArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let input = args.input.open(args.trace.as_deref())?;
    let stdout = anstream::AutoStream::auto(std::io::stdout().lock());
    write(&args, &input, &mut BufWriter::with_capacity(64 << 10, stdout))?;
    Ok(ExitCode::SUCCESS)
}

/// Prints the report on stderr, since stdout was the traced command's.
pub fn report_after_recording(path: &Path) -> Result<()> {
    let args = Args::default();
    write(&args, &args.input.open(Some(path))?, &mut BufWriter::new(anstream::stderr()))
}

fn write(args: &Args, input: &Input, out: &mut dyn Write) -> Result<()> {
    let selection = args.select.resolve(input)?;
    let (as_json, top) = (args.json || args.jsonl, args.top.unwrap_or(25));
    if crate::recorded_profile::write(input, &selection, as_json, top, out)? {
        return Ok(());
    }
    let is_listing = args.windows || args.sort.is_some();
    let keeps_windows = args.json || is_listing && !args.jsonl;
    let mut decoded = match args.jsonl {
        true => stream::write_lines(input, &selection, out)?,
        false => Decoded::new(input, &selection, keeps_windows, &mut |_| Ok(()))?,
    };
    if let Some(order) = args.sort {
        order.sort(&mut decoded.windows, &decoded.summary);
    }
    if args.json {
        stream::write_object(input, &decoded, out)?;
    } else if is_listing && !args.jsonl {
        listing::write(input, &decoded, args.sort, args.top, out)?;
    } else if !args.jsonl {
        report::write(input, &selection, &decoded, args.top, out)?;
    }
    out.flush()?;
    input.warnings(&decoded.report).for_each(terminal::warn);
    if args.cache_stats {
        for (name, counts) in [("legs", decoded.report.legs), ("moves", decoded.report.moves)] {
            terminal::note(format_args!(
                "{name}: {} lookups, {} misses",
                counts.lookups, counts.misses
            ));
        }
    }
    Ok(())
}

/// A trace, decoded to its end.
pub struct Decoded {
    pub report: Report,
    pub summary: Summary,
    /// The selected ones by id, if they were kept.
    pub windows: Vec<Window>,
}

type EachWindow<'a> = dyn FnMut(&Window) -> Result<()> + 'a;

impl Decoded {
    pub fn new(
        input: &Input,
        selection: &Selection<'_>,
        keeps_windows: bool,
        each: &mut EachWindow<'_>,
    ) -> Result<Self> {
        let windows = keeps_windows.then(Vec::new);
        let mut collector =
            Collector { selection, summary: Summary::default(), windows, each, result: Ok(()) };
        let report = input.decode(&mut collector)?;
        collector.result?;
        selection.check_ids(&report)?;
        let mut windows = collector.windows.unwrap_or_default();
        windows.sort_by_key(|window| window.id);
        Ok(Self { report, summary: collector.summary, windows })
    }
}

struct Collector<'a, 'e> {
    selection: &'a Selection<'a>,
    summary: Summary,
    windows: Option<Vec<Window>>,
    each: &'a mut EachWindow<'e>,
    result: Result<()>,
}

impl Visitor for Collector<'_, '_> {
    fn window(&mut self, window: Window, _: Option<Vec<Step>>) -> Verdict {
        if !self.selection.matches(&window) {
            return Verdict::Skip;
        }
        let is_counted = self.selection.counts(&window);
        self.summary.add(&window, is_counted);
        self.result = (self.each)(&window);
        if let Some(windows) = &mut self.windows {
            windows.push(window);
        }
        match (&self.result, is_counted) {
            (Err(_), _) => Verdict::Stop,
            (_, true) => Verdict::Count,
            (_, false) => Verdict::Skip,
        }
    }
}
