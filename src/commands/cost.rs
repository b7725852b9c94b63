//! `ptslice cost`: the atomics, locks, allocations and cache lines of calls, and where they are.

use super::flags::{InputArgs, LineArgs, PagerArgs, SelectArgs};
use crate::render::cost::{self, By, Layout};
use crate::render::terminal;
use anyhow::Result;
use ptslice_analysis::cost::{Item, Statement};
use ptslice_analysis::select::Selection;
use std::path::PathBuf;
use std::process::ExitCode;

/// Count the atomics, locks, allocations, copies and cache lines of calls, and show where they are
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ptslice cost                           each system call, with the places that cost most
  ptslice cost -w 1                      one call
  ptslice cost -s openat --only locks    every place where openat takes a lock
  ptslice cost --by function             a row for each function
  ptslice cost --json | jq '.windows[].cost.atomics'")]
pub struct Args {
    /// A recording, a pack, or - for stdin [default: ptslice.data, then perf.data]
    trace: Option<PathBuf>,
    /// Print one JSON object, with every window, function and place
    #[arg(long, conflicts_with_all = ["by", "only", "top"])]
    json: bool,
    /// What a row is
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    by: By,
    /// Show only these items, such as atomics,locks
    #[arg(long, value_name = "ITEM", value_delimiter = ',')]
    only: Vec<Item>,
    /// How many rows a table has [default: 8; all with --only or --by]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    #[command(flatten)]
    pager: PagerArgs,
    #[command(flatten)]
    select: SelectArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    lines: LineArgs,
}

const PLACES: usize = 8;

impl Args {
    fn layout(&self) -> Layout {
        let is_overview = self.only.is_empty() && self.by == By::Place;
        let is_wanted = |item: &Item| self.only.is_empty() || self.only.contains(item);
        Layout {
            by: self.by,
            items: Item::ALL.into_iter().filter(is_wanted).collect(),
            rows: self.top.unwrap_or(if is_overview { PLACES } else { usize::MAX }),
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let recording = args.input.open(args.trace.as_deref())?;
    let selection = Selection::new(&recording, args.select.filter())?;
    let mut sources = args.lines.sources(&recording.trace, &args.input.source)?;
    let statement = Statement::of(&selection, &mut sources)?;
    let decoded = &statement.decoded;
    if args.json {
        args.pager.page(|out| cost::write_json(&recording, &statement, &mut sources, out))?;
    } else {
        statement.check_any_priced()?;
        let layout = args.layout();
        args.pager
            .page(|out| cost::write_text(&recording, &statement, &layout, &mut sources, out))?;
    }
    let warnings = recording.warnings(&decoded.report).chain(&statement.warnings);
    warnings.chain(sources.warnings()).for_each(terminal::warn);
    Ok(ExitCode::SUCCESS)
}
