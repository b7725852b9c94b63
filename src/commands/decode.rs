//! `ptslice decode`: the report, the list of windows, and the same as JSON.

use super::flags::{InputArgs, LineArgs, SelectArgs};
use crate::render::cost;
use crate::render::decode::{json, listing, report};
use crate::render::sampled;
use crate::render::terminal;
use anyhow::{Result, ensure};
use ptslice_analysis::Recording;
use ptslice_analysis::cost::Statement;
use ptslice_analysis::profile::sampled::SampledProfile;
use ptslice_analysis::select::Selection;
use ptslice_analysis::summary::Decoded;
use std::io::{BufWriter, Write, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// How many functions of a sampled profile are shown.
const SAMPLED_FUNCTIONS: usize = 25;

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
    /// Add the ledger, as `ptslice cost` counts it; it takes several times as long
    #[arg(long)]
    cost: bool,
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
    let recording = args.input.open(args.trace.as_deref())?;
    // JSON has no colours, and searching it for some would take a third as long as decoding.
    if args.json || args.jsonl {
        write(&args, &recording, &mut BufWriter::with_capacity(64 << 10, stdout().lock()))?;
    } else {
        write(&args, &recording, &mut terminal::in_stdouts_colours(stdout()))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints the report on stderr, since stdout was the traced command's.
pub fn report_after_recording(path: &Path) -> Result<()> {
    let args = Args::default();
    write(&args, &args.input.open(Some(path))?, &mut BufWriter::new(anstream::stderr()))
}

fn write(args: &Args, recording: &Recording, out: &mut dyn Write) -> Result<()> {
    let selection = Selection::new(recording, args.select.filter())?;
    if let Some(profile) = SampledProfile::of(&selection)? {
        ensure!(!args.cost, "--cost needs a trace, and this recording has only samples");
        if args.json || args.jsonl {
            sampled::write_recorded_json(recording, &profile, out)?;
        } else {
            sampled::write_recorded_text(&profile, args.top.unwrap_or(SAMPLED_FUNCTIONS), out)?;
        }
        out.flush()?;
        profile.warnings.iter().for_each(terminal::warn);
        return Ok(());
    }
    let write = if args.cost { write_priced_windows } else { write_windows };
    let report = write(args, &selection, out)?.report;
    out.flush()?;
    recording.warnings(&report).for_each(terminal::warn);
    if args.cache_stats {
        for (name, counts) in [("legs", report.legs), ("moves", report.moves)] {
            terminal::note(format_args!(
                "{name}: {} lookups, {} misses",
                counts.lookups, counts.misses
            ));
        }
    }
    Ok(())
}

fn write_windows(args: &Args, selection: &Selection<'_>, out: &mut dyn Write) -> Result<Decoded> {
    let recording = selection.recording;
    if args.jsonl {
        return json::write_lines(selection, out);
    } else if !args.json && !args.windows && args.sort.is_none() {
        let decoded = Decoded::of(selection)?;
        report::write(selection, &decoded, args.top, out)?;
        return Ok(decoded);
    }
    let mut decoded = Decoded::with_windows(selection)?;
    if let Some(order) = args.sort {
        order.sort(&mut decoded.windows, &decoded.summary);
    }
    if args.json {
        json::write_object(recording, &decoded, out)?;
    } else {
        listing::write(recording, &decoded, args.sort, args.top, out)?;
    }
    Ok(decoded)
}

fn write_priced_windows(
    args: &Args,
    selection: &Selection<'_>,
    out: &mut dyn Write,
) -> Result<Decoded> {
    let recording = selection.recording;
    let mut sources = LineArgs::default().sources(&recording.trace, &args.input.source)?;
    let mut statement = Statement::of(selection, &mut sources)?;
    if !args.json && !args.jsonl {
        write_windows(args, selection, out)?;
        cost::write_totals_alone(recording, &statement, out)?;
    }
    let Statement { decoded, costs, warnings, .. } = &mut statement;
    decoded.report.warnings.append(warnings);
    if let Some(order) = args.sort {
        order.sort(&mut decoded.windows, &decoded.summary);
    }
    if args.json {
        json::write_priced_object(recording, decoded, Some(costs), out)?;
    } else if args.jsonl {
        json::write_priced_lines(recording, decoded, costs, out)?;
    }
    Ok(statement.decoded)
}
