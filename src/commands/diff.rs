//! `ptslice diff`: what differs between two calls, or between two recordings.

use super::flags::{InputArgs, LineArgs, PagerArgs, SelectArgs};
use crate::render;
use crate::render::terminal;
use anyhow::{Result, ensure};
use ptslice_analysis::diff::{Gate, Outcome, calls, recordings};
use ptslice_analysis::select::Selection;
use ptslice_analysis::{Recording, on_deep_stack};
use std::path::PathBuf;
use std::process::ExitCode;

/// `git bisect run` skips a commit for which the command exits with this.
const CANT_COMPARE: u8 = 125;

/// Compare two calls fork by fork, or two recordings by their usual paths
#[derive(clap::Args)]
#[command(after_help = "\
Exit status: 0 the same, 1 different. With --fail-over: 1 only above the bound, 125 if it can't compare.

Examples:
  ptslice diff -w 1 -w 2                           where two calls part and meet again
  ptslice diff -w rarest                           a call against the usual one of its name
  ptslice diff before.data after.data              what a patch changed, by function
  ptslice diff good.data new.data --fail-over 2%   a gate for CI and git bisect run")]
pub struct Args {
    /// A recording or a pack [default: ptslice.data, then perf.data]
    trace: Option<PathBuf>,
    /// A later recording, of any boot or build
    #[arg(value_name = "TRACE")]
    second: Option<PathBuf>,
    /// Exit with 1 only if own instructions grew by more than this share
    #[arg(long, value_name = "N%", value_parser = share)]
    fail_over: Option<f64>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// How many rows a table of functions has
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
    #[command(flatten)]
    pager: PagerArgs,
    #[command(flatten)]
    select: SelectArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    lines: LineArgs,
}

fn share(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().strip_suffix('%').unwrap_or(text).trim().parse::<f64>().ok();
    number.filter(|n| n.is_finite() && *n >= 0.0).ok_or("give a percentage such as 2% or 0.5%")
}

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(args.select.picks.len() <= 2, "diff compares two calls, so give -w at most twice");
    ensure!(
        args.second.is_some() || !args.select.picks.is_empty(),
        "name two calls, as in `diff -w 1 -w 2`, or two recordings, as in `diff old.data new.data`"
    );
    let outcome = on_deep_stack(|| match args.second {
        Some(_) => compare_recordings(&args),
        None => compare_calls(&args),
    });
    Ok(match outcome {
        Ok(Outcome::Pass) => ExitCode::SUCCESS,
        Ok(Outcome::Fail) => ExitCode::FAILURE,
        Ok(Outcome::CantCompare) => CANT_COMPARE.into(),
        Err(error) if args.fail_over.is_none() => return Err(error),
        Err(error) => {
            crate::exit::report(&error);
            CANT_COMPARE.into()
        }
    })
}

fn compare_calls(args: &Args) -> Result<Outcome> {
    let recording = args.input.open(args.trace.as_deref())?;
    let selection = Selection::new(&recording, args.select.filter())?;
    let mut sources = args.lines.sources(&recording.trace, &args.input.source)?;
    let comparison = calls::compare(&selection, &mut sources)?;
    args.pager.page(|out| {
        if args.json {
            render::diff::calls::write_json(&recording, &comparison, out)
        } else {
            Ok(render::diff::calls::write_text(&recording, &comparison, args.top, out)?)
        }
    })?;
    comparison.warnings.iter().for_each(terminal::warn);
    Ok(comparison.outcome(Gate { percent: args.fail_over }))
}

fn compare_recordings(args: &Args) -> Result<Outcome> {
    let before = args.input.open(args.trace.as_deref())?;
    let after = args.input.open(args.second.as_deref())?;
    let selections = [select(args, &before, 0)?, select(args, &after, 1)?];
    let comparison = recordings::compare(selections.each_ref(), Gate { percent: args.fail_over })?;
    args.pager.page(|out| {
        if args.json {
            render::diff::recordings::write_json(&comparison, out)
        } else {
            Ok(render::diff::recordings::write_text(&comparison, args.top, out)?)
        }
    })?;
    comparison.warnings.iter().for_each(terminal::warn);
    Ok(comparison.outcome())
}

/// With two `-w`, each recording gets its own.
fn select<'a>(args: &Args, recording: &'a Recording, side: usize) -> Result<Selection<'a>> {
    let mut filter = args.select.filter();
    if filter.picks.len() == 2 {
        filter.picks = vec![filter.picks[side]];
    }
    Selection::new(recording, filter)
}
