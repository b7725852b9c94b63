//! `ptslice show`: one call as a tree, or step by step.

use super::flags::{InputArgs, LineArgs, PagerArgs, SelectArgs, percentage};
use crate::render;
use crate::render::terminal;
use anyhow::Result;
use ptslice_analysis::fetch::{self, Fetched, First};
use ptslice_analysis::on_deep_stack;
use ptslice_analysis::select::Selection;
use ptslice_analysis::show::Scope;
use ptslice_analysis::show::flow::Detail;
use ptslice_analysis::show::outline::{Outline, Size};
use ptslice_analysis::show::tree::Folding;
use ptslice_analysis::show::values::Logged;
use ptslice_analysis::summary::Decoded;
use ptslice_text::counted;
use render::show::{Form, Shown};
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

/// Show one call: its call tree, source lines, branches or instructions
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ptslice show -w 1                            the call tree
  ptslice show -w slowest --depth 3            only its top
  ptslice show -w 1 --min 2%                   what has at least 2% of its instructions
  ptslice show -s read --merge                 one tree for all reads
  ptslice show -w 1 --function vfs_read        only what ran in and under a function
  ptslice show --errno ENOENT --source         the lines that the first such call ran
  ptslice show -w 1 --values --branches        each decision with the data that it tested
  ptslice show -w 1 --insns --include all      every instruction, the tracer's too")]
pub struct Args {
    /// A recording, a pack, or - for stdin [default: ptslice.data, then perf.data]
    trace: Option<PathBuf>,
    /// Show the source lines that ran, with inlined functions
    #[arg(long, group = "detail")]
    source: bool,
    /// Show every instruction
    #[arg(long, group = "detail")]
    insns: bool,
    /// Show every conditional and indirect branch, and which way it went
    #[arg(long, group = "detail")]
    branches: bool,
    /// Add each function's arguments and result, and with --insns or --branches the operands
    ///
    /// The recording must be made with --vm --values.
    #[arg(long, conflicts_with_all = ["brief", "min", "merge"])]
    values: bool,
    /// Show only this many levels of functions
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    depth: Option<u32>,
    /// Show only this function's runs, with all below them
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// Open the tree's faults, and spell out its repeats
    #[arg(long)]
    expand: bool,
    /// Fit the tree to two screens, by merging repeats and folding what is cheap [default on a terminal]
    #[arg(long, group = "size", conflicts_with = "detail")]
    brief: bool,
    /// Show the whole tree, however long
    #[arg(long, group = "size")]
    full: bool,
    /// Merge repeats, and fold what has less than this part of the instructions, such as 1%
    #[arg(long, group = "size", conflicts_with = "detail", value_name = "N%", value_parser = percentage)]
    min: Option<f64>,
    /// Show one tree for all selected calls together
    #[arg(long, conflicts_with_all = ["detail", "expand"])]
    merge: bool,
    #[command(flatten)]
    pager: PagerArgs,
    #[command(flatten)]
    select: SelectArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    lines: LineArgs,
}

impl Args {
    fn form(&self) -> Form {
        if self.source {
            Form::Flow(Detail::Source)
        } else if self.insns {
            Form::Flow(Detail::Instructions)
        } else if self.branches {
            Form::Flow(Detail::Branches)
        } else if self.expand {
            Form::Tree(Folding::Expanded, self.size())
        } else if self.values {
            Form::Tree(Folding::Unrolled, self.size())
        } else {
            Form::Tree(Folding::Folded, self.size())
        }
    }

    fn size(&self) -> Size {
        match self.min {
            Some(percent) => Size::Above(percent / 100.0),
            None if self.brief => Size::Brief,
            None if self.full || self.expand || self.values => Size::Full,
            None if std::io::stdout().is_terminal() => Size::Brief,
            None => Size::Readable,
        }
    }

    fn depth(&self) -> usize {
        self.depth.map_or(usize::MAX, |depth| depth as usize)
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    on_deep_stack(|| show(&args))?;
    Ok(ExitCode::SUCCESS)
}

fn show(args: &Args) -> Result<()> {
    let recording = args.input.open(args.trace.as_deref())?;
    let selection = Selection::new(&recording, args.select.filter())?;
    if args.merge {
        return show_merged(args, &selection);
    }
    let ids =
        if selection.ids.is_empty() { vec![first(&selection)?] } else { selection.ids.clone() };
    let Fetched { calls, report } = fetch::calls(&selection, &ids, recording.options.included)?;
    let mut sources = args.lines.sources(&recording.trace, &args.input.source)?;
    let scopes = calls
        .iter()
        .map(|call| Scope::new(&recording, call, args.function.as_deref(), args.depth()));
    let scopes = scopes.collect::<Result<Vec<_>>>()?;
    if args.input.source.vmlinux.is_some()
        && let Some((block, _)) = calls[0].blocks().next()
    {
        // A vmlinux of another build is refused before anything is printed.
        sources.frames(block.view, block.address)?;
    }
    let mut warnings = Vec::new();
    let logged =
        if args.values { Logged::of(&recording, &ids, &mut sources, &mut warnings)? } else { None };
    let with_values =
        |scope| Shown { values: logged.as_ref().and_then(|it| it.of_scope(&scope)), scope };
    let mut shown: Vec<_> = scopes.into_iter().map(with_values).collect();
    warnings.extend(shown.iter().filter_map(|it| it.values.as_ref()?.warning()));
    args.pager.page(|out| {
        render::show::write(&mut shown, args.form(), &mut sources, &mut warnings, out)
    })?;
    warnings.dedup();
    recording.warnings(&report).chain(sources.warnings()).chain(&warnings).for_each(terminal::warn);
    Ok(())
}

fn show_merged(args: &Args, selection: &Selection<'_>) -> Result<()> {
    let Decoded { report, summary, .. } = Decoded::of(selection)?;
    let function = args.function.as_deref();
    let outline = Outline::of_report(&report, function, args.depth(), args.size())?;
    args.pager
        .page(|out| render::show::write_merged(selection.recording, &summary, &outline, out))?;
    selection.recording.warnings(&report).for_each(terminal::warn);
    Ok(())
}

fn first(selection: &Selection<'_>) -> Result<u64> {
    let First { id, among } = fetch::first(selection)?;
    if among > 1 {
        terminal::note(format_args!(
            "this is the first of {}; name another with -w",
            counted(among, "window")
        ));
    }
    Ok(id)
}
