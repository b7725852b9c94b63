//! A table of windows or of functions. What is unknown is an empty cell.

use super::subject::Subject;
use crate::render::objects::path_id;
use crate::render::wording;
use anyhow::Result;
use ptslice_decoder::{Class, HotFunction, Window};
use ptslice_text::inert;
use std::io::Write;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Rows {
    #[default]
    Windows,
    Functions,
}

pub fn write(subject: &Subject<'_>, rows: Rows, out: &mut dyn Write) -> Result<()> {
    let (windows, functions) =
        (&subject.decoded.windows, subject.decoded.report.profile.functions());
    let (columns, records): (_, Box<dyn Iterator<Item = Vec<String>>>) = match rows {
        Rows::Windows => {
            (WINDOW_COLUMNS, Box::new(windows.iter().map(|w| window_cells(subject, w))))
        }
        Rows::Functions => (FUNCTION_COLUMNS, Box::new(functions.iter().map(function_cells))),
    };
    // The format has no comments, so each row says what its numbers are.
    let included = wording::classes(subject.recording.options.included);
    let emulated = subject.recording.trace.origin().emulated.to_string();
    let mut table = csv::Writer::from_writer(out);
    table.write_record(columns.split(' ').chain(["included", "emulated"])).map_err(plain)?;
    for cells in records {
        table.write_record(cells.iter().chain([&included, &emulated])).map_err(plain)?;
    }
    Ok(table.flush()?)
}

/// Keeps an I/O error's kind, which tells a closed pipe from a failure.
fn plain(error: csv::Error) -> std::io::Error {
    match error.kind() {
        csv::ErrorKind::Io(cause) => std::io::Error::new(cause.kind(), error),
        _ => error.into(),
    }
}

const FUNCTION_COLUMNS: &str = "name module self inclusive calls";

fn function_cells(row: &HotFunction) -> Vec<String> {
    let names = [inert(&row.function.name), cell(row.function.module.as_deref().map(inert))];
    let counts = [row.self_instructions, row.inclusive, row.calls].map(|count| count.to_string());
    names.into_iter().chain(counts).collect()
}

const WINDOW_COLUMNS: &str = "id name pid tid comm cpu args ret errno complete problems path \
    clock start_ns end_ns duration_ns own_ns instructions total own fault sched irq dispatch tracer \
    conditional taken calls returns indirect entry shape";

fn window_cells(subject: &Subject<'_>, window: &Window) -> Vec<String> {
    use Class::*;
    let (recording, counts) = (subject.recording, window.instructions);
    let problems: Vec<_> = window.problems.iter().map(|problem| problem.cause.name()).collect();
    let mut cells = vec![
        window.id.to_string(),
        inert(&window.name),
        cell(window.pid),
        cell(window.tid),
        cell(recording.trace.thread_name(window).map(inert)),
        cell(window.cpu),
        inert(&subject.arguments(window)),
        cell(window.ret),
        cell(window.errno().map(wording::errno)),
        window.is_complete().to_string(),
        problems.join(" "),
        cell(window.path.map(path_id)),
        recording.timeline.clock.to_string(),
    ];
    let times =
        [window.start_ns, window.end_ns].map(|time| Some(recording.timeline.convert(time?)));
    let sums = [counts.within(recording.options.included), Some(counts.total)];
    let branches =
        window.branches.map(|b| [b.conditional, b.taken, b.calls, b.returns, b.indirect]);
    let numbers = (times.into_iter().chain([window.duration_ns(), window.own_ns]).chain(sums))
        .chain([Own, Fault, Sched, Irq, Dispatch, Tracer].map(|class| counts.of(class)))
        .chain(branches.map_or([None; 5], |counts| counts.map(Some)));
    cells.extend(numbers.map(cell));
    cells.extend([cell(counts.of(Entry)), cell(window.shape.map(path_id))]);
    cells
}

fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
