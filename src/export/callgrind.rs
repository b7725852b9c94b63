//! Callgrind's profile format: instructions by function and call, and by line where lines are known.

use super::executed::{self, Executed, LARGEST_WINDOW};
use super::steps;
use super::subject::Subject;
use crate::source::Sources;
use crate::terminal::{grouped, printable};
use anyhow::Result;
use ptslice_decoder::{Function, Profile, Trace, View};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

/// Going step by step is slow, so this many instructions first tell whether there are any lines.
const SAMPLE: u64 = 2_000_000;

/// A function as the format names it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Name {
    object: String,
    file: String,
    function: String,
    /// Where it starts. Here and below, line 0 is an unknown one.
    line: u32,
}

#[derive(Default)]
struct Costs {
    lines: BTreeMap<u32, u64>,
    /// How often each callee was called from a line, and the instructions under it.
    calls: BTreeMap<(u32, Name), [u64; 2]>,
}

type Graph = BTreeMap<Name, Costs>;

impl Name {
    fn of(function: &Function) -> Self {
        let object = function.module.as_deref().unwrap_or("vmlinux").into();
        Self { object, file: "???".into(), function: function.name.clone(), line: 0 }
    }
}

impl Costs {
    fn add_call(&mut self, line: u32, callee: Name, times: u64, inclusive: u64) {
        let sums = self.calls.entry((line, callee)).or_default();
        *sums = [sums[0] + times, sums[1] + inclusive];
    }
}

pub fn write(
    subject: &mut Subject<'_>,
    sources: &mut Sources<'_>,
    out: &mut dyn Write,
) -> Result<()> {
    let graph = if subject.counted().any(|window| window.instructions.total > LARGEST_WINDOW) {
        let limit = grouped(LARGEST_WINDOW);
        subject.note(format!("no source lines: a window has over {limit} instructions"));
        by_function(&subject.decoded.report.profile)
    } else if has_lines(subject, sources)? {
        let executed = Executed::of(subject, &subject.counted().map(|window| window.id).collect())?;
        by_line(&subject.input.trace, &executed, sources)?
    } else {
        subject.note("no source lines: no debug information was found; --vmlinux names it");
        by_function(&subject.decoded.report.profile)
    };
    sources.warnings().for_each(|warning| subject.warn(warning));

    writeln!(
        out,
        "# callgrind format\nversion: 1\ncreator: ptslice {}",
        env!("CARGO_PKG_VERSION")
    )?;
    writeln!(out, "cmd: {}", subject.title())?;
    for remark in subject.remarks() {
        writeln!(out, "desc: Note: {remark}")?;
    }
    writeln!(out, "positions: line\nevents: Ir\nsummary: {}", subject.instructions())?;
    Ok(write_graph(&graph, out)?)
}

fn has_lines(subject: &Subject<'_>, sources: &mut Sources<'_>) -> Result<bool> {
    let mut sample = steps::within_budget(subject, SAMPLE);
    sample.extend(subject.counted().next().map(|window| window.id));
    for run in Executed::of(subject, &sample)?.runs.values() {
        if !sources.frames(run.block.view, run.block.address)?.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn by_function(profile: &Profile) -> Graph {
    let mut graph = Graph::new();
    for context in &profile.contexts {
        let name = Name::of(&context.function);
        if let Some(parent) = context.parent {
            let caller = graph.entry(Name::of(&profile.contexts[parent].function)).or_default();
            caller.add_call(0, name.clone(), context.calls, context.inclusive);
        }
        *graph.entry(name).or_default().lines.entry(0).or_default() += context.self_instructions;
    }
    graph
}

/// Inlined code counts for the line that it was inlined at: callgrind_annotate would otherwise split
/// a function by file.
fn by_line(trace: &Trace, executed: &Executed, sources: &mut Sources<'_>) -> Result<Graph> {
    let mut homes = FxHashMap::default();
    // A file may have static functions of one name. The lowest always names the place.
    let mut runs: Vec<_> =
        executed.runs.values().filter(|run| run.block.symbol == run.function).collect();
    runs.sort_by_key(|run| std::cmp::Reverse(run.block.symbol_start));
    for run in runs.into_iter().filter(|run| run.function.name != "[unknown]") {
        if let Some(frame) = sources.frames(run.block.view, run.block.symbol_start)?.last() {
            let file = sources.path_on_disk(frame).map(|path| path.display().to_string());
            let file = file.unwrap_or_else(|| frame.path.clone());
            let name = Name { file, line: frame.line, ..Name::of(&run.function) };
            homes.insert(Arc::as_ptr(&run.function), (name, frame.path.clone()));
        }
    }
    let home = |function: &Arc<Function>| homes.get(&Arc::as_ptr(function));
    let name = |function: &Arc<Function>| {
        home(function).map_or_else(|| Name::of(function), |home| home.0.clone())
    };
    let mut line = |function: &Arc<Function>, (view, address): (View, u64)| {
        let frames = sources.frames(view, address)?;
        let at_home = frames.last().zip(home(function)).filter(|(at, home)| at.path == home.1);
        anyhow::Ok(at_home.map_or(0, |(at, _)| at.line))
    };
    let mut graph = Graph::new();
    for run in executed.runs.values() {
        let lines = &mut graph.entry(name(&run.function)).or_default().lines;
        for address in executed::addresses(trace, &run.block) {
            let site = (run.block.view, run.site.unwrap_or(address));
            *lines.entry(line(&run.function, site)?).or_default() += run.times;
        }
    }
    for call in executed.calls.values().filter(|call| call.inclusive > 0) {
        let from = call.site.map_or(Ok(0), |site| line(&call.caller, site))?;
        let caller = graph.entry(name(&call.caller)).or_default();
        caller.add_call(from, name(&call.callee), call.times, call.inclusive);
    }
    Ok(graph)
}

fn write_graph(graph: &Graph, out: &mut dyn Write) -> io::Result<()> {
    let mut numbers = FxHashMap::default();
    // Every name gets a number, so that one which starts with `(1)` isn't taken for a reference.
    // KCachegrind ties a function's number to its first file, hence `scope`.
    let mut numbered = |kind: &'static str, scope: &str, text: &str| {
        let next = numbers.len() + 1;
        match *numbers.entry((kind, scope.to_owned(), text.to_owned())).or_insert(next) {
            new if new == next => format!("({new}) {}", printable(text)),
            known => format!("({known})"),
        }
    };
    let mut spell = |name: &Name| {
        let function = numbered("fn", &format!("{}/{}", name.object, name.file), &name.function);
        [numbered("ob", "", &name.object), numbered("fl", "", &name.file), function]
    };
    let mut total = 0;
    for (name, costs) in graph {
        let [object, file, function] = spell(name);
        writeln!(out, "\nob={object}\nfl={file}\nfn={function}")?;
        for (line, count) in &costs.lines {
            writeln!(out, "{line} {count}")?;
            total += count;
        }
        for ((line, callee), [times, inclusive]) in &costs.calls {
            let [object, file, function] = spell(callee);
            if (&callee.object, &callee.file) != (&name.object, &name.file) {
                writeln!(out, "cob={object}\ncfi={file}")?;
            }
            writeln!(out, "cfn={function}")?;
            // The trace may have missed the call itself. After `calls=0`, callgrind_annotate would
            // take the callee's instructions for the caller's own.
            writeln!(out, "calls={} {}\n{line} {inclusive}", times.max(&1), callee.line)?;
        }
    }
    writeln!(out, "\ntotals: {total}")
}
