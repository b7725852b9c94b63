//! Puts the markup, the style, the script and the data into one file.

use crate::render::export::Subject;
use crate::render::export::markup::markup;
use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use std::io::{BufWriter, Write};

/// Each comes after those that it imports.
const MODULES: [&str; 18] = [
    include_str!("script/data.js"),
    include_str!("script/wording.js"),
    include_str!("script/dom.js"),
    include_str!("script/forest.js"),
    include_str!("script/grid.js"),
    include_str!("script/columns.js"),
    include_str!("script/filter.js"),
    include_str!("script/toolbar.js"),
    include_str!("script/histogram.js"),
    include_str!("script/overview.js"),
    include_str!("script/flame.js"),
    include_str!("script/tree.js"),
    include_str!("script/ledger.js"),
    include_str!("script/callers.js"),
    include_str!("script/heading.js"),
    include_str!("script/why.js"),
    include_str!("script/detail.js"),
    include_str!("script/page.js"),
];

pub fn write(subject: &Subject<'_>, data: &impl Serialize, out: &mut dyn Write) -> Result<()> {
    Ok(write!(
        out,
        include_str!("page.html"),
        title = markup(&subject.title()),
        notes = list_items(&subject.notes()),
        warnings = list_items(subject.warnings()),
        style = include_str!("page.css"),
        data = compressed(data)?,
        script = script(),
    )?)
}

fn list_items(lines: &[String]) -> String {
    lines.iter().map(|line| format!("<li>{}</li>", markup(line))).collect()
}

/// JSON in gzip, which browsers can unpack, in base64, which can't end its element.
fn compressed(data: &impl Serialize) -> Result<String> {
    let mut json = BufWriter::new(GzEncoder::new(Vec::new(), Compression::default()));
    serde_json::to_writer(&mut json, data)?;
    Ok(STANDARD.encode(json.into_inner()?.finish()?))
}

/// Without their imports, which take one line each, the modules are one.
fn script() -> String {
    let lines = MODULES.iter().flat_map(|module| module.split_inclusive('\n'));
    lines.filter(|line| !line.starts_with("import ")).collect()
}
