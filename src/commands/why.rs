//! `ptslice why`: where a failed call's errno was made, and which branch decided on it.

use super::flags::{InputArgs, LineArgs, PagerArgs, SelectArgs};
use crate::render;
use crate::render::terminal;
use anyhow::Result;
use ptslice_analysis::fetch::{self, Failures, Fetched};
use ptslice_analysis::select::Selection;
use ptslice_analysis::{on_deep_stack, why};
use ptslice_decoder::Classes;
use ptslice_text::counted;
use std::path::PathBuf;
use std::process::ExitCode;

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
    on_deep_stack(|| explain(&args))?;
    Ok(ExitCode::SUCCESS)
}

fn explain(args: &Args) -> Result<()> {
    let recording = args.input.open(args.trace.as_deref())?;
    let selection = Selection::new(&recording, args.select.filter())?;
    let ids = if selection.ids.is_empty() { examples(&selection)? } else { selection.ids.clone() };
    let mut sources = args.lines.sources(&recording.trace, &args.input.source)?;
    let explainer = why::Explainer::new(&recording);
    let mut answers = Vec::new();
    let report = recording.replay(&ids, |window, steps| {
        match std::env::var("AT") { Ok(f) => answers.push(explainer.at(&mut sources, &window, &steps, &f)?),
        _ => answers.extend(explainer.all(&mut sources, &window, &steps)?) }
        Ok(())
    })?;
    let write = if args.json { render::why::write_json } else { render::why::write_text };
    args.pager.page(|out| write(&recording, &answers, out))?;
    recording.warnings(&report).chain(sources.warnings()).for_each(terminal::warn);
    Ok(())
}

fn examples(selection: &Selection<'_>) -> Result<Vec<u64>> {
    let Failures { examples, calls, paths } = fetch::failures(selection)?;
    if calls > examples.len() as u64 {
        terminal::note(format_args!(
            "{} failed, on {}; {} of them shown, name others with -w",
            counted(calls, "call"),
            counted(paths, "path"),
            examples.len()
        ));
    }
    Ok(examples)
}
