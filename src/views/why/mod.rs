//! `ptslice why`: where a failed call's errno was made, and which branch decided on it.

mod answer;
mod decision;
mod flags;
mod infer;
mod machine;
mod operands;
mod replay;
mod values;

use super::pager::PagerArgs;
use super::{head, pick};
use crate::input::select::{SelectArgs, Selection};
use crate::input::{Input, InputArgs};
use crate::source::{LineArgs, Sources};
use crate::terminal::{self, DIM};
use crate::wording::counted;
use answer::Answer;
use anyhow::Result;
use rustc_hash::FxHashMap;
use std::path::PathBuf;
use std::process::ExitCode;

/// Without `-w`, at most this many ways of failing are explained.
const MAX_CALLS: usize = 20;

/// Tell where a failed call's errno was made, and which branch decided on it
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ptslice why -w 1                 one call
  ptslice why                      one call of each path that failed
  ptslice why --errno EINVAL       of those, the ones that failed that way")]
pub struct Args {
    /// A recording, a pack, or - for stdin [default: ptslice.data, then perf.data]
    trace: Option<PathBuf>,
    /// Print one JSON object for each call, each on a line
    #[arg(long)]
    json: bool,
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
    super::on_deep_stack(|| explain(&args))?;
    Ok(ExitCode::SUCCESS)
}

fn explain(args: &Args) -> Result<()> {
    let input = args.input.open(args.trace.as_deref())?;
    let selection = args.select.resolve(&input)?;
    let ids = if selection.ids.is_empty() {
        examples(&input, &selection)?
    } else {
        selection.ids.clone()
    };
    let (calls, report) = pick::fetch(&input, &selection, &ids, Default::default())?;
    let mut sources = Sources::new(&input, args.input.source.vmlinux.as_deref(), &args.lines)?;
    let answers = calls.iter().map(|call| Answer::new(&input, &mut sources, call));
    let answers = answers.collect::<Result<Vec<_>>>()?;
    args.pager.page(|out| {
        if args.json {
            return answers.iter().try_for_each(|answer| head::write_json(&answer.json(), out));
        }
        for answer in &answers {
            answer.write(out)?;
            writeln!(out)?;
        }
        writeln!(
            out,
            "{DIM}inferred from the call's own instructions: the trace holds no data values{DIM:#}"
        )?;
        Ok(head::write_emulated(&[&input], out)?)
    })?;
    input.warnings(&report).chain(sources.warnings()).for_each(terminal::warn);
    Ok(())
}

/// The first window of each path that failed.
fn examples(input: &Input, selection: &Selection<'_>) -> Result<Vec<u64>> {
    let (mut firsts, mut failed) = (FxHashMap::default(), 0);
    let report = pick::scan(input, |window| {
        if let Some(errno) = window.errno().filter(|_| selection.matches(&window)) {
            let first = firsts.entry((window.name, errno, window.path)).or_insert(window.id);
            *first = window.id.min(*first);
            failed += 1;
        }
    })?;
    let mut ids: Vec<_> = firsts.into_values().collect();
    ids.sort_unstable();
    let paths = counted(ids.len() as u64, "path");
    ids.truncate(MAX_CALLS);
    if ids.is_empty() {
        return Err(pick::nothing_selected(&report, "failed call"));
    } else if failed > ids.len() as u64 {
        let (failed, shown) = (counted(failed, "call"), ids.len());
        terminal::note(format_args!(
            "{failed} failed, on {paths}; {shown} of them shown, name others with -w"
        ));
    }
    Ok(ids)
}
