//! `decode --json` and `--jsonl`.

use crate::render::json::{self, List};
use crate::render::objects::{self, Header};
use anyhow::Result;
use ptslice_analysis::Recording;
use ptslice_analysis::summary::Decoded;
use ptslice_decoder::Window;
use serde::Serialize;
use serde_json::{Value, json};
use std::io::Write;

/// The lists beside the windows.
#[derive(Serialize)]
struct Lists {
    paths: Vec<Value>,
    functions: Vec<Value>,
    gaps: Vec<Value>,
    marks: Vec<Value>,
}

impl Lists {
    fn of(recording: &Recording, Decoded { report, summary, .. }: &Decoded) -> Self {
        Self {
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

pub fn write_object(recording: &Recording, decoded: &Decoded, out: &mut dyn Write) -> Result<()> {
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
        windows: List(decoded.windows.iter().map(|window| objects::window(recording, window))),
        lists: Lists::of(recording, decoded),
    };
    json::write_rows(&object, Header::KEYS, out)
}

/// Writes one object a line, each with its `type`.
pub struct Lines<'a> {
    recording: &'a Recording,
    out: &'a mut dyn Write,
    /// It waits for the first window, so that a trace which can't be decoded prints nothing.
    header: Option<Header>,
}

impl<'a> Lines<'a> {
    pub fn new(recording: &'a Recording, out: &'a mut dyn Write) -> Self {
        Self { recording, out, header: Some(objects::header(recording)) }
    }

    pub fn window(&mut self, window: &Window) -> Result<()> {
        self.write("window", objects::window(self.recording, window))
    }

    /// Everything but the windows.
    pub fn finish(mut self, decoded: &Decoded) -> Result<()> {
        let Lists { paths, functions, gaps, marks } = Lists::of(self.recording, decoded);
        for (kind, list) in
            [("path", paths), ("function", functions), ("gap", gaps), ("mark", marks)]
        {
            list.into_iter().try_for_each(|object| self.write(kind, object))?;
        }
        for message in self.recording.warnings(&decoded.report) {
            self.write("warning", json!({ "message": message }))?;
        }
        self.write("totals", objects::totals(decoded))
    }

    fn write(&mut self, kind: &str, object: impl Serialize) -> Result<()> {
        #[derive(Serialize)]
        struct Line<'a, T> {
            r#type: &'a str,
            #[serde(flatten)]
            object: T,
        }
        if let Some(header) = self.header.take() {
            json::write_line(&Line { r#type: "header", object: header }, self.out)?;
        }
        json::write_line(&Line { r#type: kind, object }, self.out)
    }
}
