//! The call graph: instructions by function and call, and by line where lines are known.

use super::executed::Executed;
use crate::code;
use crate::interest;
use crate::select::Selection;
use crate::source::Sources;
use crate::summary::Decoded;
use anyhow::Result;
use ptslice_decoder::{Function, Profile, Trace, View};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Going step by step is slow, so this many instructions first tell whether there are any lines.
const SAMPLE: u64 = 2_000_000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub object: String,
    pub file: String,
    pub function: String,
    /// Where it starts. Here and below, line 0 is an unknown one.
    pub line: u32,
}

#[derive(Default)]
pub struct Costs {
    pub lines: BTreeMap<u32, u64>,
    /// By the calling line and the callee.
    pub calls: BTreeMap<(u32, Name), CallCost>,
}

#[derive(Default)]
pub struct CallCost {
    pub times: u64,
    pub inclusive: u64,
}

pub type Graph = BTreeMap<Name, Costs>;

impl Name {
    fn of(function: &Function) -> Self {
        let object = function.module.as_deref().unwrap_or("vmlinux").into();
        Self { object, file: "???".into(), function: function.name.clone(), line: 0 }
    }
}

impl Costs {
    fn add_call(&mut self, line: u32, callee: Name, times: u64, inclusive: u64) {
        let cost = self.calls.entry((line, callee)).or_default();
        cost.times += times;
        cost.inclusive += inclusive;
    }
}

/// Of the counted windows; `None` if no debug information was found.
pub fn by_line(
    selection: &Selection<'_>,
    decoded: &Decoded,
    sources: &mut Sources<'_>,
) -> Result<Option<Graph>> {
    let recording = selection.recording;
    let counted: Vec<_> = decoded.counted(selection).map(|window| window.id).collect();
    let mut sample = interest::within_budget(selection, decoded, SAMPLE);
    sample.extend(counted.first());
    for count in Executed::of(recording, &sample)?.blocks.values() {
        if !sources.frames(count.block.view, count.block.address)?.is_empty() {
            return of_executed(&recording.trace, &Executed::of(recording, &counted)?, sources)
                .map(Some);
        }
    }
    Ok(None)
}

pub fn by_function(profile: &Profile) -> Graph {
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

/// Where a function is defined. `path` is as the compiler had it.
struct Home {
    name: Name,
    path: String,
}

/// Inlined code counts for the line that it was inlined at: callgrind_annotate would otherwise split
/// a function by file.
fn of_executed(trace: &Trace, executed: &Executed, sources: &mut Sources<'_>) -> Result<Graph> {
    let mut homes = FxHashMap::default();
    // A file may have static functions of one name. The lowest always names the place.
    let mut runs: Vec<_> =
        executed.blocks.values().filter(|run| run.block.symbol == run.function).collect();
    runs.sort_by_key(|run| std::cmp::Reverse(run.block.symbol_start));
    for run in runs.into_iter().filter(|run| run.function.name != "[unknown]") {
        if let Some(frame) = sources.frames(run.block.view, run.block.symbol_start)?.last() {
            let file = sources.path_on_disk(frame).map(|path| path.display().to_string());
            let file = file.unwrap_or_else(|| frame.path.clone());
            let name = Name { file, line: frame.line, ..Name::of(&run.function) };
            homes.insert(Arc::as_ptr(&run.function), Home { name, path: frame.path.clone() });
        }
    }
    let home = |function: &Arc<Function>| homes.get(&Arc::as_ptr(function));
    let name = |function: &Arc<Function>| {
        home(function).map_or_else(|| Name::of(function), |home| home.name.clone())
    };
    let mut line = |function: &Arc<Function>, (view, address): (View, u64)| {
        let frames = sources.frames(view, address)?;
        let at_home = frames.last().zip(home(function)).filter(|(at, home)| at.path == home.path);
        anyhow::Ok(at_home.map_or(0, |(at, _)| at.line))
    };
    let mut graph = Graph::new();
    for run in executed.blocks.values() {
        let lines = &mut graph.entry(name(&run.function)).or_default().lines;
        for address in code::addresses_of(trace, &run.block) {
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
