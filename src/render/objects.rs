//! The JSON objects of `decode --json` and `--jsonl`. What is unknown is null. Addresses and ids of paths
//! are hex strings; times and results also come as strings, since many readers round past 2^53.

use super::json::SCHEMA;
use super::wording;
use ptslice_analysis::Recording;
use ptslice_analysis::summary::{Decoded, PathSummary};
use ptslice_analysis::timeline::Mark;
use ptslice_decoder::{Class, Gap, HotFunction, Window, syscall};
use serde::Serialize;
use serde_json::{Map, Value, json};

pub fn path_id(id: u64) -> String {
    format!("0x{id:016x}")
}

fn hex(value: u64) -> String {
    format!("{value:#x}")
}

fn text(value: Option<impl ToString>) -> Option<String> {
    value.map(|value| value.to_string())
}

#[derive(Serialize)]
pub struct Header {
    schema: u32,
    emulated: bool,
    cpu: Option<String>,
    kernel: Option<String>,
    clock: String,
    included: Vec<&'static str>,
}

impl Header {
    pub const KEYS: usize = 6;
}

pub fn header(recording: &Recording) -> Header {
    let origin = recording.trace.origin();
    Header {
        schema: SCHEMA,
        emulated: origin.emulated,
        cpu: origin.cpu,
        kernel: origin.kernel,
        clock: recording.timeline.clock.to_string(),
        included: recording.options.included.iter().map(Class::name).collect(),
    }
}

#[derive(Serialize)]
pub struct WindowRow<'a> {
    id: u64,
    name: &'a str,
    pid: Option<u32>,
    tid: Option<u32>,
    comm: Option<&'a str>,
    cpu: Option<u32>,
    args: Option<Vec<String>>,
    arg_names: Option<Vec<String>>,
    /// By the name of the argument.
    arg_strings: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    arg_note: Option<&'static str>,
    ret: Option<i64>,
    ret_str: Option<String>,
    errno: Option<&'static str>,
    complete: bool,
    problems: Vec<Value>,
    shape: Option<String>,
    path: Option<String>,
    start_ns: Option<u64>,
    start_ns_str: Option<String>,
    end_ns: Option<u64>,
    end_ns_str: Option<String>,
    own_ns: Option<u64>,
    own_ns_str: Option<String>,
    instructions: Instructions,
    branches: Branches,
}

#[derive(Serialize)]
struct Instructions {
    total: u64,
    own: Option<u64>,
    fault: Option<u64>,
    sched: Option<u64>,
    irq: Option<u64>,
    dispatch: Option<u64>,
    tracer: Option<u64>,
    entry: Option<u64>,
}

#[derive(Serialize)]
struct Branches {
    conditional: Option<u64>,
    taken: Option<u64>,
    calls: Option<u64>,
    returns: Option<u64>,
    indirect: Option<u64>,
}

pub fn window<'a>(recording: &'a Recording, window: &'a Window) -> WindowRow<'a> {
    let arguments = recording.trace.arguments(window);
    let strings =
        arguments.iter().flatten().filter_map(|a| Some((a.name.clone(), a.text.clone()?.into())));
    let [start_ns, end_ns] =
        [window.start_ns, window.end_ns].map(|time| time.map(|t| recording.timeline.convert(t)));
    let (of, branches) = (|class| window.instructions.of(class), window.branches);
    WindowRow {
        id: window.id,
        name: &window.name,
        pid: window.pid,
        tid: window.tid,
        comm: recording.trace.thread_name(window),
        cpu: window.cpu,
        args: arguments
            .as_ref()
            .map(|all| all.iter().map(|argument| hex(argument.value)).collect()),
        arg_names: arguments
            .as_ref()
            .map(|all| all.iter().map(|argument| argument.name.clone()).collect()),
        arg_strings: strings.collect(),
        arg_note: arguments.as_deref().and_then(wording::argument_note),
        ret: window.ret,
        ret_str: text(window.ret),
        errno: window.errno().and_then(syscall::errno_name),
        complete: window.is_complete(),
        problems: window
            .problems
            .iter()
            .map(|p| json!({"cause": p.cause.name(), "message": p.message}))
            .collect(),
        shape: window.shape.map(path_id),
        path: window.path.map(path_id),
        start_ns,
        start_ns_str: text(start_ns),
        end_ns,
        end_ns_str: text(end_ns),
        own_ns: window.own_ns,
        own_ns_str: text(window.own_ns),
        instructions: Instructions {
            total: window.instructions.total,
            own: of(Class::Own),
            fault: of(Class::Fault),
            sched: of(Class::Sched),
            irq: of(Class::Irq),
            dispatch: of(Class::Dispatch),
            tracer: of(Class::Tracer),
            entry: of(Class::Entry),
        },
        branches: Branches {
            conditional: branches.map(|b| b.conditional),
            taken: branches.map(|b| b.taken),
            calls: branches.map(|b| b.calls),
            returns: branches.map(|b| b.returns),
            indirect: branches.map(|b| b.indirect),
        },
    }
}

pub fn path(path: &PathSummary) -> Value {
    json!({"id": path_id(path.id), "name": *path.name, "count": path.count, "own": path.own, "example": path.example})
}

pub fn function(row: &HotFunction) -> Value {
    json!({
        "name": row.function.name,
        "module": row.function.module,
        "self": row.self_instructions,
        "inclusive": row.inclusive,
        "calls": row.calls,
    })
}

pub fn gap(gap: &Gap) -> Value {
    json!({
        "cause": gap.cause.name(),
        "message": gap.message,
        "cpu": gap.cpu,
        "offset": gap.offset,
        "address": gap.address.map(hex),
        "window": gap.window,
    })
}

pub fn mark(recording: &Recording, mark: &Mark) -> Value {
    let time = recording.timeline.convert(mark.perf);
    json!({"time_ns": time, "time_ns_str": time.to_string(), "label": mark.label})
}

/// `windows` and `complete` count the windows that are listed; the instructions are the trace's.
pub fn totals(Decoded { report, summary, .. }: &Decoded) -> Value {
    json!({
        "windows": summary.selected,
        "complete": summary.complete,
        "unselected": report.totals.windows - summary.selected,
        "gaps": report.totals.gaps,
        "instructions": report.totals.instructions,
        "outside_windows": report.totals.outside_windows,
    })
}
