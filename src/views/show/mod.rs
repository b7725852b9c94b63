//! `ptslice show`: one call as a tree, or step by step.

mod flow;
mod notes;
mod tree;

use super::call::Call;
use super::pager::PagerArgs;
use super::{head, pick};
use crate::input::select::{SelectArgs, Selection};
use crate::input::{Input, InputArgs};
use crate::source::{LineArgs, Sources};
use crate::terminal::{self, DIM};
use crate::wording::counted;
use anyhow::{Result, bail};
use flow::Detail;
use ptslice_decoder::{Class, Entry};
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

/// Show one call: its call tree, source lines, branches or instructions
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ptslice show -w 1                            the call tree
  ptslice show -w slowest --depth 3            only its top
  ptslice show -w 1 --function vfs_read        only what ran in and under a function
  ptslice show --errno ENOENT --source         the lines that the first such call ran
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
    /// Show only this many levels of functions
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    depth: Option<u32>,
    /// Show only this function's runs, with all below them
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// Open the tree's faults, and spell out its repeats
    #[arg(long)]
    expand: bool,
    #[command(flatten)]
    pager: PagerArgs,
    #[command(flatten)]
    select: SelectArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    lines: LineArgs,
}

/// The part of a call that is shown.
struct Scope<'a> {
    input: &'a Input,
    call: &'a Call,
    tops: Vec<usize>,
    depth: usize,
}

pub fn run(args: Args) -> Result<ExitCode> {
    super::on_deep_stack(|| show(&args))?;
    Ok(ExitCode::SUCCESS)
}

fn show(args: &Args) -> Result<()> {
    let input = args.input.open(args.trace.as_deref())?;
    let selection = args.select.resolve(&input)?;
    let ids = if selection.ids.is_empty() {
        vec![first(&input, &selection)?]
    } else {
        selection.ids.clone()
    };
    let (calls, report) = pick::fetch(&input, &selection, &ids, input.options.included)?;
    let mut sources = Sources::new(&input, args.input.source.vmlinux.as_deref(), &args.lines)?;
    let depth = args.depth.map_or(usize::MAX, |depth| depth as usize);
    let scope = |call| {
        Ok(Scope { input: &input, call, tops: tops(call, args.function.as_deref())?, depth })
    };
    let scopes = calls.iter().map(scope).collect::<Result<Vec<_>>>()?;
    if let Some(ran) = calls[0].blocks.first().filter(|_| args.input.source.vmlinux.is_some()) {
        // A vmlinux of another build is refused before anything is printed.
        sources.frames(ran.block.view, ran.block.address)?;
    }
    let mut lacks_lines = false;
    args.pager.page(|out| {
        for (index, scope) in scopes.iter().enumerate() {
            out.write_all(if index > 0 { b"\n" } else { b"" })?;
            lacks_lines |= write(args, scope, &mut sources, out)?;
        }
        Ok(())
    })?;
    input.warnings(&report).chain(sources.warnings()).for_each(terminal::warn);
    if lacks_lines {
        terminal::warn(
            "no debug information was found, so code is shown by symbol and offset; \
             install the kernel's debug package, or name its file with --vmlinux",
        );
    }
    Ok(())
}

/// Returns whether source lines were wanted and none were found.
fn write(
    args: &Args,
    scope: &Scope<'_>,
    sources: &mut Sources<'_>,
    out: &mut dyn Write,
) -> Result<bool> {
    let Scope { input, call, .. } = *scope;
    head::write_call(input, &call.window, out)?;
    head::write_details(input, &call.window, out)?;
    head::write_emulated(&[input], out)?;
    writeln!(out)?;
    let details = [
        (args.source, Detail::Source),
        (args.insns, Detail::Instructions),
        (args.branches, Detail::Branches),
    ];
    let has_lines = match details.into_iter().find(|detail| detail.0) {
        Some((_, detail)) => flow::write(scope, detail, sources, out)?,
        None => tree::write(scope, args.expand, out).map(|()| false)?,
    };
    writeln!(out, "\n{DIM}{}{DIM:#}", head::coverage(call))?;
    if let Some(name) = &args.function {
        let within = scope.tops.iter().map(|&node| call.nodes[node].inclusive).sum();
        let (within, runs) =
            (counted(within, "instruction"), counted(scope.tops.len() as u64, "run"));
        writeln!(out, "{DIM}shown: {within} in {runs} of {}{DIM:#}", terminal::printable(name))?;
    }
    Ok(args.source && !has_lines && !scope.tops.is_empty())
}

/// The first selected window; a complete one, if there is any.
fn first(input: &Input, selection: &Selection<'_>) -> Result<u64> {
    let (mut first, mut count) = (None, 0);
    let report = pick::scan(input, |window| {
        if selection.matches(&window) {
            first = first.into_iter().chain([(!selection.counts(&window), window.id)]).min();
            count += 1;
        }
    })?;
    let (_, id) = first.ok_or_else(|| pick::nothing_selected(&report, "window"))?;
    if count > 1 {
        terminal::note(format_args!(
            "this is the first of {}; name another with -w",
            counted(count, "window")
        ));
    }
    Ok(id)
}

fn tops(call: &Call, function: Option<&str>) -> Result<Vec<usize>> {
    let Some(wanted) = function else { return Ok(call.covered(&call.roots)) };
    let is_named = |&node: &usize| {
        let suffix = call.nodes[node].function.name.strip_prefix(wanted);
        suffix.is_some_and(|suffix| suffix.is_empty() || suffix.starts_with('.'))
    };
    let (mut tops, mut end) = (Vec::new(), 0);
    for node in (0..call.nodes.len()).filter(is_named).filter(|&node| call.covers(node)) {
        if call.nodes[node].blocks.start >= end {
            end = call.nodes[node].blocks.end;
            tops.push(node);
        }
    }
    if !tops.is_empty() {
        return Ok(tops);
    }
    let id = call.window.id;
    if let Some(node) = (0..call.nodes.len()).find(is_named) {
        let class = call.nodes[node].class.name();
        bail!("in window {id}, {wanted} ran only in the class {class}; add --include {class}");
    }
    let names = call
        .nodes
        .iter()
        .map(|node| (strsim::jaro_winkler(wanted, &node.function.name), &node.function.name));
    let near = names.filter(|name| name.0 > 0.9).max_by(|a, b| a.0.total_cmp(&b.0));
    let hint = near
        .map_or("; it may have been inlined".into(), |near| format!("; did you mean {}?", near.1));
    bail!("{wanted} did not run in window {id}{hint}")
}

/// What a function's run is called if it is of another kind than its caller's.
fn label(call: &Call, node: usize) -> Option<&'static str> {
    let node = &call.nodes[node];
    let is_new = node.entry == Entry::Interrupt
        || node.parent.is_some_and(|p| call.nodes[p].class != node.class);
    is_new.then(|| match node.class {
        Class::Sched if node.has_pause => "sleep",
        Class::Irq if node.entry == Entry::Interrupt => "interrupt",
        Class::Irq => "softirq",
        class => class.name(),
    })
}

/// What a line that stands for a whole run must tell, beside its covered instructions.
fn left_out(call: &Call, node: usize) -> String {
    let count = counted(call.instructions_in(node) - call.nodes[node].inclusive, "instruction");
    let asleep = call.duration(node).filter(|_| label(call, node) == Some("sleep"));
    let asleep = asleep.map(|ns| format!("{}, ", terminal::duration(ns)));
    format!("{}{count} left out", asleep.unwrap_or_default())
}
