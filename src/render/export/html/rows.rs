//! The rows of the page's tables.

use super::details::{Details, WindowDetails};
use super::trees::function_name;
use crate::render::export::Subject;
use crate::render::objects::path_id;
use crate::render::wording;
use anyhow::Result;
use ptslice_analysis::parting::Partings;
use ptslice_analysis::profile::forest;
use ptslice_analysis::summary::{CallSummary, PathSummary, Spread};
use ptslice_analysis::{histogram, interest};
use ptslice_decoder::{Class, HotFunction, Profile, Window};
use ptslice_text::printable;
use rustc_hash::FxHashMap;
use serde::Serialize;

/// The paths whose first fork is looked for have at most this many instructions together.
const COMPARED: u64 = 5_000_000;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WindowRow {
    id: u64,
    name: String,
    args: String,
    result: String,
    ret: Option<i64>,
    has_failed: bool,
    tid: Option<u32>,
    comm: Option<String>,
    own: Option<u64>,
    /// The traced instructions of the classes that aren't included.
    left_out: Option<u64>,
    time: Option<u64>,
    start: Option<String>,
    shape: Option<String>,
    path: Option<String>,
    problems: Vec<String>,
    is_counted: bool,
    pub details: Option<WindowDetails>,
}

pub fn windows(
    subject: &Subject<'_>,
    windows: &[&Window],
    details: &Details<'_>,
) -> Vec<WindowRow> {
    windows.iter().map(|window| window_row(subject, window, details.of_window(window.id))).collect()
}

fn window_row(subject: &Subject<'_>, window: &Window, details: Option<WindowDetails>) -> WindowRow {
    let recording = subject.recording;
    let covered = window.instructions.within(recording.options.included);
    WindowRow {
        id: window.id,
        name: text(&window.name),
        args: subject.arguments(window),
        result: wording::result(window),
        ret: window.ret,
        has_failed: window.errno().is_some(),
        tid: window.tid,
        comm: recording.trace.thread_name(window).map(text),
        own: window.instructions.of(Class::Own),
        left_out: covered.map(|covered| window.instructions.total - covered),
        time: window.duration_ns(),
        start: window.start_ns.map(|time| recording.timeline.format(time)),
        shape: window.shape.map(path_id),
        path: window.path.map(path_id),
        problems: window.problems.iter().map(|problem| text(&problem.message)).collect(),
        is_counted: subject.selection.counts(window),
        details,
    }
}

#[derive(Serialize)]
pub struct CallRow {
    name: String,
    count: u64,
    failed: u64,
    incomplete: u64,
    /// Of the own instructions.
    least: Option<u64>,
    median: Option<u64>,
    greatest: Option<u64>,
    slowest: Option<u64>,
    histograms: Histograms,
}

pub fn call(call: &CallSummary) -> CallRow {
    let own = Spread::of(&call.own);
    CallRow {
        name: text(&call.name),
        count: call.calls,
        failed: call.errors.values().sum(),
        incomplete: call.incomplete,
        least: own.as_ref().map(|own| own.least),
        median: own.as_ref().map(|own| own.median),
        greatest: own.as_ref().map(|own| own.greatest),
        slowest: call.durations.iter().copied().max(),
        histograms: histograms(&[call]),
    }
}

#[derive(Serialize)]
pub struct Histograms {
    own: Vec<[u64; 3]>,
    time: Vec<[u64; 3]>,
}

pub fn histograms(calls: &[&CallSummary]) -> Histograms {
    let bins = |values: fn(&CallSummary) -> &[u64]| {
        histogram::bins(&calls.iter().map(|call| values(call)).collect::<Vec<_>>().concat())
    };
    Histograms { own: bins(|call| &call.own), time: bins(|call| &call.durations) }
}

#[derive(Serialize)]
pub struct PathRow {
    id: String,
    name: String,
    count: u64,
    own: u64,
    example: u64,
    errno: Option<String>,
    /// Where it leaves its call's commonest path; `None` if the two weren't compared.
    parting: Option<String>,
}

pub fn paths(subject: &Subject<'_>) -> Result<Vec<PathRow>> {
    let paths = subject.decoded.summary.paths();
    let mut usual = FxHashMap::default();
    for path in &paths {
        usual.entry(&path.name).or_insert(path.example);
    }
    let unusual = paths.iter().filter(|path| usual[&path.name] != path.example);
    let mut pairs: Vec<_> = unusual.map(|path| [usual[&path.name], path.example]).collect();
    let wanted = pairs.as_flattened().iter().copied();
    let compared = interest::fitting(&subject.selection, &subject.decoded, wanted, COMPARED);
    pairs.retain(|pair| pair.iter().all(|id| compared.binary_search(id).is_ok()));
    let partings = Partings::between(subject.recording, &pairs)?;
    let row = |path: &&PathSummary| PathRow {
        id: path_id(path.id),
        name: text(&path.name),
        count: path.count,
        own: path.own,
        example: path.example,
        errno: path.errno.map(wording::errno),
        parting: match usual[&path.name] {
            usual if usual == path.example => Some(String::new()),
            usual => partings.place([usual, path.example]).map(text),
        },
    };
    Ok(paths.iter().map(row).collect())
}

#[derive(Serialize)]
pub struct FunctionRow {
    name: String,
    #[serde(rename = "self")]
    self_instructions: u64,
    inclusive: u64,
    calls: u64,
}

pub fn functions(profile: &Profile) -> Vec<FunctionRow> {
    let row = |hot: HotFunction| FunctionRow {
        name: function_name(&hot.function),
        self_instructions: hot.self_instructions,
        inclusive: hot.inclusive,
        calls: hot.calls,
    };
    profile.functions().into_iter().map(row).collect()
}

#[derive(Serialize)]
pub struct EdgeRow {
    caller: String,
    callee: String,
    calls: u64,
}

pub fn edges(profile: &Profile) -> Vec<EdgeRow> {
    let row = |edge: forest::Edge<'_>| EdgeRow {
        caller: function_name(edge.caller),
        callee: function_name(edge.callee),
        calls: edge.calls,
    };
    forest::edges(profile).into_iter().map(row).collect()
}

#[derive(Serialize)]
pub struct MarkRow {
    time: String,
    label: String,
    /// The id of the window after it.
    next: Option<u64>,
}

pub fn marks(subject: &Subject<'_>, limit: usize) -> Vec<MarkRow> {
    let (timeline, windows) = (&subject.recording.timeline, &subject.decoded.windows);
    let rows = timeline.marks.iter().take(limit).map(|mark| MarkRow {
        time: timeline.format(mark.perf),
        label: text(&mark.label),
        next: windows.get(subject.first_after(mark.perf)).map(|window| window.id),
    });
    rows.collect()
}

fn text(from_trace: &str) -> String {
    printable(from_trace).into()
}
