//! One web page that needs no network. Its script draws the data, and only ever as text.

mod answers;
mod details;
mod document;
mod ledgers;
mod rows;
mod trees;

use super::subject::Subject;
use crate::render::decode::shapes;
use crate::render::wording;
use anyhow::Result;
use details::Details;
use ptslice_analysis::{Sources, interest};
use ptslice_decoder::Window;
use ptslice_text::{counted, grouped};
use serde::Serialize;
use serde_json::Value;
use std::io::Write;

/// By default, windows get their details up to this many instructions in all.
pub const DETAIL: u64 = 5_000_000_000;
/// Of windows and of marks. A browser can't hold many more.
const MAX_ROWS: usize = 500_000;

/// What the script reads. script/data.js gives the same in its types.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Data {
    emulated: bool,
    clock: &'static str,
    /// How many windows are selected, listed or not.
    selected: u64,
    /// How many of them go into sums.
    counted: usize,
    included: String,
    histograms: rows::Histograms,
    calls: Vec<rows::CallRow>,
    shapes: Vec<Value>,
    paths: Vec<rows::PathRow>,
    windows: Vec<rows::WindowRow>,
    functions: Vec<rows::FunctionRow>,
    edges: Vec<rows::EdgeRow>,
    marks: Vec<rows::MarkRow>,
    trees: trees::Trees,
    ledgers: ledgers::Ledgers,
    answers: Vec<answers::Explanation>,
}

pub fn write(
    subject: &mut Subject<'_>,
    detail: u64,
    sources: &mut Sources<'_>,
    out: &mut dyn Write,
) -> Result<()> {
    let (recording, decoded) = (subject.recording, &subject.decoded);
    let by_interest = interest::by_interest(&subject.selection, decoded);
    let mut listed: Vec<&Window> =
        by_interest.into_iter().filter_map(|id| decoded.window(id)).take(MAX_ROWS).collect();
    let details = Details::of(recording, &listed, detail, sources)?;
    listed.sort_by_key(|window| window.id);

    let profile = &decoded.report.profile;
    let data = Data {
        emulated: recording.trace.origin().emulated,
        clock: recording.timeline.clock.name(),
        selected: decoded.summary.selected,
        counted: subject.counted().count(),
        included: wording::classes(recording.options.included),
        histograms: rows::histograms(&decoded.summary.calls()),
        calls: decoded.summary.calls().into_iter().map(rows::call).collect(),
        shapes: shapes::to_json(decoded),
        paths: rows::paths(subject)?,
        windows: rows::windows(subject, &listed, &details),
        functions: rows::functions(profile),
        edges: rows::edges(profile),
        marks: rows::marks(subject, MAX_ROWS),
        trees: trees::Trees::new(details.forest, profile),
        ledgers: details.book.close(&recording.trace, sources)?,
        answers: details.answers.all(),
    };
    note_limits(subject, &data, detail);
    for warning in data.ledgers.doubts.iter().chain(sources.warnings()) {
        subject.warn(warning);
    }
    document::write(subject, &data, out)
}

fn note_limits(subject: &mut Subject<'_>, data: &Data, detail: u64) {
    let most = grouped(MAX_ROWS as u64);
    if data.selected > MAX_ROWS as u64 {
        subject.warn(format!(
            "the page lists {most} of {} windows, the extremes and one of each path first; calls, \
             shapes, paths and functions cover all, but filters see only those listed",
            grouped(data.selected)
        ));
    }
    if subject.recording.timeline.marks.len() > MAX_ROWS {
        subject.warn(format!("the page lists only the first {most} marks"));
    }
    let bare = data.windows.iter().filter(|window| window.details.is_none()).count();
    if bare > 0 {
        subject.warn(format!(
            "the page has no tree, ledger or answer for {}, past its limit of {}; select fewer, or \
             raise --detail",
            counted(bare as u64, "window"),
            counted(detail, "instruction")
        ));
    }
}
