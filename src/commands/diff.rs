//! `ptslice diff`: what differs between two calls, or between two recordings.

use super::flags::{InputArgs, LineArgs, PagerArgs, SelectArgs, percentage};
use crate::render;
use crate::render::terminal;
use anyhow::{Result, ensure};
use ptslice_analysis::cost::Item;
use ptslice_analysis::diff::{Gate, Outcome, Scope, calls, recordings};
use ptslice_analysis::select::Selection;
use ptslice_analysis::{Recording, on_deep_stack};
use std::path::PathBuf;
use std::process::ExitCode;

/// `git bisect run` skips a commit for which the command exits with this.
const CANT_COMPARE: u8 = 125;

/// Compare two calls fork by fork, or two recordings over all their calls
#[derive(clap::Args)]
#[command(after_help = "\
Exit status: 0 the same, 1 different. With --fail-over or --fail-on: 1 only if that grew, 125 if it can't
compare.

Examples:
  ptslice diff -w 1 -w 2                           where two calls part and meet again
  ptslice diff -w rarest                           a call against the usual one of its name
  ptslice diff before.data after.data              what a patch changed, by function
  ptslice diff good.data new.data --fail-over 2%   a gate for CI and git bisect run
  ptslice diff good.data new.data --fail-on locks  the same for an item of `ptslice cost`")]
pub struct Args {
    /// A recording or a pack [default: ptslice.data, then perf.data]
    trace: Option<PathBuf>,
    /// A later recording, of any boot or build
    #[arg(value_name = "TRACE")]
    second: Option<PathBuf>,
    /// Exit with 1 only if a call's own instructions grew by more than this share, beyond noise
    #[arg(long, value_name = "N%", value_parser = percentage)]
    fail_over: Option<f64>,
    /// Exit with 1 only if one of these items of `ptslice cost` grew, such as atomics,locks
    #[arg(long, value_name = "ITEM", value_delimiter = ',')]
    fail_on: Vec<Item>,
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

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(args.select.picks.len() <= 2, "diff compares two calls, so give -w at most twice");
    ensure!(
        args.second.is_some() || !args.select.picks.is_empty(),
        "name two calls, as in `diff -w 1 -w 2`, or two recordings, as in `diff old.data new.data`"
    );
    let gate = Gate { percent: args.fail_over, items: args.fail_on.clone() };
    let outcome = on_deep_stack(|| match args.second {
        Some(_) => compare_recordings(&args, &gate),
        None => compare_calls(&args, &gate),
    });
    Ok(match outcome {
        Ok(Outcome::Pass) => ExitCode::SUCCESS,
        Ok(Outcome::Fail) => ExitCode::FAILURE,
        Ok(Outcome::CantCompare) => CANT_COMPARE.into(),
        Err(error) if !gate.is_set() => return Err(error),
        Err(error) => {
            crate::exit::report(&error);
            CANT_COMPARE.into()
        }
    })
}

fn compare_calls(args: &Args, gate: &Gate) -> Result<Outcome> {
    let mut recording = args.input.open(args.trace.as_deref())?;
    Scope::of(&[&recording]).include_in(&mut recording);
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
    comparison.outcome(gate)
}

fn compare_recordings(args: &Args, gate: &Gate) -> Result<Outcome> {
    let mut before = args.input.open(args.trace.as_deref())?;
    let mut after = args.input.open(args.second.as_deref())?;
    let scope = Scope::of(&[&before, &after]);
    scope.include_in(&mut before);
    scope.include_in(&mut after);
    let mut sources = args.lines.sources(&after.trace, &args.input.source)?;
    let selections = [select(args, &before, 0)?, select(args, &after, 1)?];
    let comparison = recordings::compare(selections.each_ref(), gate, &mut sources)?;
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
