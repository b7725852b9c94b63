//! Writes the JSON forms piece by piece, so that no second copy of the windows is ever built.

use super::{Decoded, json};
use crate::input::Input;
use crate::input::select::Selection;
use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use std::io::Write;

/// The lists beside the windows: their key, the `type` of their lines, and their objects.
fn lists(input: &Input, decoded: &Decoded) -> [(&'static str, &'static str, Vec<Value>); 4] {
    let Decoded { report, summary, .. } = decoded;
    [
        ("paths", "path", summary.paths().into_iter().map(json::path).collect()),
        ("functions", "function", report.profile.functions().iter().map(json::function).collect()),
        ("gaps", "gap", report.gaps.iter().map(json::gap).collect()),
        (
            "marks",
            "mark",
            input.timeline.marks.iter().map(|mark| json::mark(input, mark)).collect(),
        ),
    ]
}

fn totals(decoded: &Decoded) -> Value {
    json::totals(&decoded.report, decoded.summary.selected, decoded.summary.complete)
}

pub fn write_object(input: &Input, decoded: &Decoded, out: &mut dyn Write) -> Result<()> {
    let header = serde_json::to_string(&json::header(input))?;
    let warnings: Vec<_> = input.warnings(&decoded.report).collect();
    write!(
        out,
        "{},\n\"totals\":{},\n\"warnings\":",
        header.trim_end_matches('}'),
        totals(decoded)
    )?;
    write_json(out, &warnings)?;
    write_list(out, "windows", decoded.windows.iter().map(|window| json::window(input, window)))?;
    for (key, _, objects) in lists(input, decoded) {
        write_list(out, key, objects.into_iter())?;
    }
    Ok(writeln!(out, "}}")?)
}

fn write_list(
    out: &mut dyn Write,
    key: &str,
    objects: impl Iterator<Item: Serialize>,
) -> Result<()> {
    write!(out, ",\n\"{key}\":[")?;
    for (index, object) in objects.enumerate() {
        out.write_all(if index == 0 { b"\n" } else { b",\n" })?;
        write_json(out, &object)?;
    }
    Ok(write!(out, "]")?)
}

pub fn write_lines(
    input: &Input,
    selection: &Selection<'_>,
    out: &mut dyn Write,
) -> Result<Decoded> {
    // The header waits, so that a trace which can't be decoded prints nothing.
    let mut header = Some(json::header(input));
    let mut start = |out: &mut dyn Write| {
        header.take().map_or(Ok(()), |header| write_line(out, "header", header))
    };
    let decoded = Decoded::new(input, selection, false, &mut |window| {
        start(out)?;
        write_line(out, "window", json::window(input, window))
    })?;
    start(out)?;
    for (_, kind, objects) in lists(input, &decoded) {
        objects.into_iter().try_for_each(|object| write_line(out, kind, object))?;
    }
    for message in input.warnings(&decoded.report) {
        write_line(out, "warning", json!({ "message": message }))?;
    }
    write_line(out, "totals", totals(&decoded))?;
    Ok(decoded)
}

fn write_line(out: &mut dyn Write, kind: &str, object: impl Serialize) -> Result<()> {
    #[derive(Serialize)]
    struct Line<'a, T> {
        r#type: &'a str,
        #[serde(flatten)]
        object: T,
    }
    write_json(out, &Line { r#type: kind, object })?;
    Ok(writeln!(out)?)
}

/// JSON lets DEL and the C1 controls stand as they are, and a terminal would obey them.
fn write_json(out: &mut dyn Write, value: &impl Serialize) -> Result<()> {
    let text = serde_json::to_string(value)?;
    if text.bytes().all(|byte| byte < 0x7f) {
        return Ok(out.write_all(text.as_bytes())?);
    }
    let escape =
        |c: char| if c.is_control() { format!("\\u{:04x}", c as u32) } else { c.to_string() };
    Ok(out.write_all(text.chars().map(escape).collect::<String>().as_bytes())?)
}
