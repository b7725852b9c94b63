//! One web page that needs no network. Its script draws the data below, and only ever as text.

use super::flamegraph::colour;
use super::markup::markup;
use super::subject::Subject;
use crate::render::json;
use crate::render::objects::path_id;
use crate::render::wording::{self};
use anyhow::Result;
use ptslice_analysis::call::Call;
use ptslice_analysis::parting::Partings;
use ptslice_analysis::profile::contexts::ContextTree;
use ptslice_analysis::summary::{CallSummary, PathSummary};
use ptslice_analysis::{histogram, interest};
use ptslice_decoder::{Class, Window};
use ptslice_text::{counted, grouped, printable};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use serde_json::{Value, json};
use std::io::Write;

/// Of each table.
const MAX_ROWS: usize = 20_000;
const MAX_PROFILE_NODES: usize = 30_000;
const MAX_WINDOW_NODES: usize = 5_000;
/// The paths whose first fork is looked for have at most this many instructions together.
const COMPARED: u64 = 5_000_000;

/// What the page's script reads.
#[derive(Serialize)]
struct Data {
    counted: usize,
    instructions: u64,
    emulated: bool,
    clock: &'static str,
    calls: Vec<Value>,
    windows: Vec<Value>,
    paths: Vec<Value>,
    functions: Vec<Value>,
    marks: Vec<Value>,
    frames: Vec<Value>,
    trees: Vec<Vec<[u64; 6]>>,
}

pub fn write(subject: &mut Subject<'_>, detail: u64, out: &mut dyn Write) -> Result<()> {
    let mut listed = interest::by_interest(&subject.selection, &subject.decoded);
    listed.truncate(MAX_ROWS);
    let detailed =
        interest::fitting(&subject.selection, &subject.decoded, listed.iter().copied(), detail);
    let listed: FxHashSet<_> = listed.into_iter().collect();
    let mut forest = Forest::default();
    let profile = ContextTree::of_profile(&subject.decoded.report.profile, MAX_PROFILE_NODES);
    let hidden = profile.hidden;
    forest.add(&profile);
    let mut trees = FxHashMap::default();
    subject.recording.replay(&detailed, |window, steps| {
        let call = Call::new(window, &steps, subject.recording.options.included);
        trees.insert(call.window.id, forest.add(&ContextTree::of_call(&call, MAX_WINDOW_NODES)));
        Ok(())
    })?;
    explain(subject, detailed.len(), hidden);

    let (recording, decoded) = (subject.recording, &subject.decoded);
    let windows = decoded.windows.iter().filter(|window| listed.contains(&window.id));
    let windows = windows.map(|window| window_row(subject, window, trees.get(&window.id)));
    let marks = recording.timeline.marks.iter().take(MAX_ROWS).map(|mark| {
        let next = decoded.windows.get(subject.first_after(mark.perf)).map(|window| window.id);
        json!([recording.timeline.format(mark.perf), printable(&mark.label), next])
    });
    let functions = decoded.report.profile.functions().into_iter().take(MAX_ROWS).map(|row| {
        let name = wording::function(&row.function);
        json!([printable(&name), row.self_instructions, row.inclusive, row.calls])
    });
    let data = Data {
        counted: subject.counted().count(),
        instructions: subject.instructions(),
        emulated: recording.trace.origin().emulated,
        clock: recording.timeline.clock.name(),
        calls: calls(subject),
        windows: windows.collect(),
        paths: paths(subject)?,
        functions: functions.collect(),
        marks: marks.collect(),
        frames: forest.frames,
        trees: forest.trees,
    };
    let remarks = subject.remarks().into_iter().map(|line| format!("<li>{}</li>", markup(&line)));
    Ok(write!(
        out,
        include_str!("page.html"),
        title = markup(&subject.title()),
        remarks = remarks.collect::<String>(),
        data = json::for_script(&data)?,
        style = include_str!("page.css"),
        script =
            concat!(include_str!("table.js"), include_str!("tree.js"), include_str!("page.js")),
    )?)
}

fn explain(subject: &mut Subject<'_>, detailed: usize, hidden: usize) {
    let decoded = &subject.decoded;
    let tables = [
        ("windows", decoded.windows.len(), "the extremes and one of each path first"),
        ("paths", decoded.summary.paths().len(), "the commonest"),
        ("functions", decoded.report.profile.functions().len(), "the hottest"),
        ("marks", subject.recording.timeline.marks.len(), "the earliest"),
    ];
    for (rows, all, which) in tables.into_iter().filter(|&(_, all, _)| all > MAX_ROWS) {
        let (some, all) = (grouped(MAX_ROWS as u64), grouped(all as u64));
        subject.note(format!("the table lists {some} of {all} {rows}, {which}; sums cover all"));
    }
    if detailed < subject.counted().count() {
        let windows = counted(detailed as u64, "window");
        subject.note(format!(
            "a call tree is kept for only {windows}; select fewer, or raise --detail"
        ));
    }
    if hidden > 0 {
        let frames = counted(hidden as u64, "small frame");
        subject
            .note(format!("the tree of all windows counts {frames} only as part of their callers"));
    }
}

/// The trees, each distinct one once. The first is the profile's.
#[derive(Default)]
struct Forest {
    /// Each a name, a class and a colour.
    frames: Vec<Value>,
    frame_places: FxHashMap<(String, Class), u64>,
    /// Each node is its depth, frame, calls, own, inclusive and hidden instructions.
    trees: Vec<Vec<[u64; 6]>>,
    /// By length and total.
    tree_places: FxHashMap<(usize, u64), Vec<usize>>,
}

impl Forest {
    fn add(&mut self, tree: &ContextTree<'_>) -> usize {
        let nodes = tree.nodes.iter().map(|node| {
            let key = (wording::function(node.function), node.class);
            let frame = *self.frame_places.entry(key).or_insert_with_key(|(name, class)| {
                let colour = colour(*class, &node.function.name);
                self.frames.push(json!([printable(name), class.name(), colour]));
                self.frames.len() as u64 - 1
            });
            [
                node.depth as u64,
                frame,
                node.calls,
                node.self_instructions,
                node.inclusive,
                node.hidden,
            ]
        });
        let nodes: Vec<_> = nodes.collect();
        let key = (nodes.len(), nodes.iter().map(|node| node[3]).sum());
        let alike = self.tree_places.entry(key).or_default();
        alike.iter().copied().find(|&place| self.trees[place] == nodes).unwrap_or_else(|| {
            alike.push(self.trees.len());
            self.trees.push(nodes);
            self.trees.len() - 1
        })
    }
}

fn window_row(subject: &Subject<'_>, window: &Window, tree: Option<&usize>) -> Value {
    let recording = subject.recording;
    let problems = window.problems.iter().map(|problem| printable(&problem.message));
    json!([
        window.id,
        printable(&window.name),
        subject.arguments(window),
        wording::result(window),
        window.tid,
        recording.trace.thread_name(window).map(printable),
        window.instructions.of(Class::Own),
        window.duration_ns(),
        window.start_ns.map(|time| recording.timeline.format(time)),
        window.path.map(path_id),
        problems.collect::<Vec<_>>().join("; "),
        subject.selection.counts(window),
        tree,
    ])
}

/// The histograms of all windows, and then of those of each name.
fn calls(subject: &Subject<'_>) -> Vec<Value> {
    let calls = subject.decoded.summary.calls();
    let row = |name: Option<&str>, calls: &[&CallSummary]| {
        let bins = |values: fn(&CallSummary) -> &[u64]| {
            histogram::bins(&calls.iter().map(|call| values(call)).collect::<Vec<_>>().concat())
        };
        json!({
            "name": name.map(printable),
            "count": calls.iter().map(|call| call.calls).sum::<u64>(),
            "own": bins(|call| &call.own),
            "time": bins(|call| &call.durations),
        })
    };
    let named = calls.iter().map(|call| row(Some(&call.name), &[*call]));
    [row(None, &calls)].into_iter().chain(named).collect()
}

fn paths(subject: &Subject<'_>) -> Result<Vec<Value>> {
    let mut paths = subject.decoded.summary.paths();
    paths.truncate(MAX_ROWS);
    let mut usual = FxHashMap::default();
    for path in &paths {
        usual.entry(&path.name).or_insert(path.example);
    }
    let unusual = paths.iter().filter(|path| usual[&path.name] != path.example);
    let wanted = unusual.flat_map(|path| [usual[&path.name], path.example]);
    let compared = interest::fitting(&subject.selection, &subject.decoded, wanted, COMPARED);
    let partings = Partings::between(subject.recording, &compared)?;
    let row = |path: &&PathSummary| {
        let usual = usual[&path.name];
        let parting = if usual == path.example {
            Some(String::new())
        } else {
            partings.place(usual, path.example).map(|at| printable(&at).into_owned())
        };
        let (id, name, errno) =
            (path_id(path.id), printable(&path.name), path.errno.map(wording::errno));
        json!([id, name, path.count, path.own, path.example, errno, parting])
    };
    Ok(paths.iter().map(row).collect())
}
