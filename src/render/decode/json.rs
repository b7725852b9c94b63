//! `decode --json` and `--jsonl`.

use super::shapes;
use crate::render::json::{self, Rows};
use crate::render::objects::{self, Header, WindowRow};
use anyhow::Result;
use ptslice_analysis::Recording;
use ptslice_analysis::cost::{Costs, Totals};
use ptslice_analysis::select::Selection;
use ptslice_analysis::summary::Decoded;
use ptslice_decoder::Window;
use serde::Serialize;
use serde_json::{Value, json};
use std::io::Write;

/// The lists beside the windows.
#[derive(Serialize)]
struct Lists {
    shapes: Vec<Value>,
    paths: Vec<Value>,
    functions: Vec<Value>,
    gaps: Vec<Value>,
    marks: Vec<Value>,
}

impl Lists {
    fn of(recording: &Recording, decoded: &Decoded) -> Self {
        let Decoded { report, summary, .. } = decoded;
        Self {
            shapes: shapes::to_json(decoded),
            paths: summary.paths().into_iter().map(objects::path).collect(),
            functions: report.profile.functions().iter().map(objects::function).collect(),
            gaps: report.gaps.iter().map(objects::gap).collect(),
            marks: recording
                .timeline
                .marks
                .iter()
                .map(|mark| objects::mark(recording, mark))
                .collect(),
        }
    }
}

#[derive(Serialize)]
struct PricedRow<'a> {
    #[serde(flatten)]
    window: WindowRow<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cost: Option<Totals>,
}

fn row<'a>(recording: &'a Recording, window: &'a Window, costs: Option<&Costs>) -> PricedRow<'a> {
    let cost = costs.map(|costs| costs.of_window(window.id));
    PricedRow { window: objects::window(recording, window), cost }
}

pub fn write_object(recording: &Recording, decoded: &Decoded, out: &mut dyn Write) -> Result<()> {
    write_priced_object(recording, decoded, None, out)
}

/// With `costs`, each window has the key `cost`.
pub fn write_priced_object(
    recording: &Recording,
    decoded: &Decoded,
    costs: Option<&Costs>,
    out: &mut dyn Write,
) -> Result<()> {
    #[derive(Serialize)]
    struct Object<'a, Windows> {
        #[serde(flatten)]
        header: Header,
        totals: Value,
        warnings: Vec<&'a String>,
        windows: Windows,
        #[serde(flatten)]
        lists: Lists,
    }
    let object = Object {
        header: objects::header(recording),
        totals: objects::totals(decoded),
        warnings: recording.warnings(&decoded.report).collect(),
        windows: Rows {
            items: &decoded.windows,
            to_row: |window| row(recording, window, costs),
            threads: recording.options.threads,
        },
        lists: Lists::of(recording, decoded),
    };
    json::write_rows(&object, Header::KEYS, out)
}

#[derive(Serialize)]
struct Line<'a, T> {
    r#type: &'a str,
    #[serde(flatten)]
    object: T,
}

/// Each window is written as it ends.
pub fn write_lines(selection: &Selection<'_>, out: &mut dyn Write) -> Result<Decoded> {
    let recording = selection.recording;
    let mut lines = Lines::new(recording, out);
    let render = |window: &Window, text: &mut Vec<u8>| {
        json::append_line(&Line { r#type: "window", object: row(recording, window, None) }, text)
    };
    let decoded =
        Decoded::streaming(selection, render, |text| Ok(lines.out()?.write_all(text)?))?;
    lines.finish(&decoded)?;
    Ok(decoded)
}

/// Each window has the key `cost`.
pub fn write_priced_lines(
    recording: &Recording,
    decoded: &Decoded,
    costs: &Costs,
    out: &mut dyn Write,
) -> Result<()> {
    let mut lines = Lines::new(recording, out);
    for window in &decoded.windows {
        lines.write("window", row(recording, window, Some(costs)))?;
    }
    lines.finish(decoded)
}

/// Writes one object a line, each with its `type`.
struct Lines<'a> {
    recording: &'a Recording,
    out: &'a mut dyn Write,
    /// It waits for the first window, so that a trace which can't be decoded prints nothing.
    header: Option<Header>,
}

impl<'a> Lines<'a> {
    fn new(recording: &'a Recording, out: &'a mut dyn Write) -> Self {
        Self { recording, out, header: Some(objects::header(recording)) }
    }

    /// Everything but the windows.
    fn finish(mut self, decoded: &Decoded) -> Result<()> {
        let Lists { shapes, paths, functions, gaps, marks } = Lists::of(self.recording, decoded);
        for (kind, list) in [
            ("shape", shapes),
            ("path", paths),
            ("function", functions),
            ("gap", gaps),
            ("mark", marks),
        ] {
            list.into_iter().try_for_each(|object| self.write(kind, object))?;
        }
        for message in self.recording.warnings(&decoded.report) {
            self.write("warning", json!({ "message": message }))?;
        }
        self.write("totals", objects::totals(decoded))
    }

    fn write(&mut self, kind: &str, object: impl Serialize) -> Result<()> {
        json::write_line(&Line { r#type: kind, object }, self.out()?)
    }

    /// The output, after the header.
    fn out(&mut self) -> Result<&mut dyn Write> {
        if let Some(header) = self.header.take() {
            json::write_line(&Line { r#type: "header", object: header }, self.out)?;
        }
        Ok(self.out)
    }
}
