//! `ptslice browse`: the windows, their trees and their code, in the terminal.

use super::flags::{InputArgs, LineArgs, SelectArgs};
use crate::render;
use anyhow::{Result, ensure};
use ptslice_analysis::browse::list::WindowList;
use ptslice_analysis::on_deep_stack;
use ptslice_analysis::select::Selection;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

/// Browse the windows, their call trees and their code in the terminal
#[derive(clap::Args)]
#[command(after_help = "\
Press ? for the keys, and q to leave.

Examples:
  ptslice browse                   all windows
  ptslice browse --failed          only the calls that failed
  ptslice browse -w longest        straight into one call
  ptslice browse -w 1 -w 2         two side by side, at their first difference")]
pub struct Args {
    /// A recording, a pack, or - for stdin [default: ptslice.data, then perf.data]
    trace: Option<PathBuf>,
    #[command(flatten)]
    select: SelectArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    lines: LineArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    ensure!(
        std::io::stdout().is_terminal() && !is_dumb,
        "browse needs a terminal with a cursor; `ptslice show` prints a call as plain text"
    );
    on_deep_stack(|| browse(&args))?;
    Ok(ExitCode::SUCCESS)
}

fn browse(args: &Args) -> Result<()> {
    let recording = args.input.open(args.trace.as_deref())?;
    let mut selection = Selection::new(&recording, args.select.filter())?;
    let sources = args.lines.sources(&recording.trace, &args.input.source)?;
    // One or two picked windows are opened at once, and the list behind them has the others too.
    let opened = if selection.ids.len() <= 2 { std::mem::take(&mut selection.ids) } else { vec![] };
    let (windows, report) = WindowList::of(&selection)?;
    selection.ids.extend(&opened);
    selection.check_ids(&report)?;
    render::browse::run(&selection, windows, opened, &report, sources)
}
