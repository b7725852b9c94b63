//! A flame graph as SVG. It is whole without its script, which adds zooming and searching.

use super::markup::markup;
use super::subject::Subject;
use crate::render::wording::{self};
use anyhow::Result;
use ptslice_analysis::profile::contexts::ContextTree;
use ptslice_decoder::Class;
use ptslice_text::{counted, grouped, percent};
use std::io::{self, Write};

const MAX_FRAMES: usize = 10_000;
const WIDTH: usize = 1200;
const MARGIN: usize = 12;
const ROW: usize = 18;
const HEAD: usize = 40;
/// How many characters of a remark fit on a line.
const COLUMNS: usize = 170;
/// In percent. A narrower frame has no room for its name.
const NAMED_FROM: f64 = 2.0;

fn hue(class: Class) -> u32 {
    match class {
        Class::Own => 28,
        Class::Fault => 335,
        Class::Sched => 130,
        Class::Irq => 205,
        Class::Dispatch => 175,
        Class::Entry => 55,
        _ => 265,
    }
}

/// A shade of the class's hue that stays with the name, so that neighbours differ.
pub fn colour(class: Class, name: &str) -> String {
    let hash =
        name.bytes().fold(0u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    format!("hsl({},85%,{}%)", hue(class) + hash % 25 - 12, 66 + hash / 25 % 12)
}

pub fn write(subject: &mut Subject<'_>, out: &mut dyn Write) -> Result<()> {
    let tree = ContextTree::of_profile(&subject.decoded.report.profile, MAX_FRAMES);
    let cut = (tree.hidden > 0).then(|| {
        let frames = counted(tree.hidden as u64, "small frame");
        format!("not drawn, but part of their callers' width: {frames}; --format folded has them")
    });
    let remarks = subject.remarks().into_iter().chain(cut.clone());
    let lines: Vec<String> = remarks.flat_map(|remark| wrapped(&remark)).collect();
    let rows = tree.nodes.iter().map(|node| node.depth + 2).max().unwrap_or(1);
    let foot = HEAD + rows * ROW + ROW;
    let height = foot + lines.len() * 15;
    let title = markup(&subject.title());
    writeln!(
        out,
        r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="DejaVu Sans, Verdana, sans-serif" font-size="12">
<style>g,#search{{cursor:pointer}} g:hover rect{{stroke:#000}} .found rect{{fill:#e879f9}}</style>
<rect width="100%" height="100%" fill="#fff"/>
<text x="{MARGIN}" y="25" font-size="16" font-weight="bold">{title}</text>
<text id="search" x="{}" y="25" text-anchor="end" fill="#555"/>
<svg id="frames" x="{MARGIN}" y="{HEAD}" width="{}" height="{}">"##,
        WIDTH - MARGIN,
        WIDTH - 2 * MARGIN,
        rows * ROW,
    )?;
    write_frames(&tree, subject.instructions(), rows, out)?;
    writeln!(out, "</svg>")?;
    for (index, line) in lines.iter().enumerate() {
        let (y, line) = (foot + index * 15, markup(line));
        writeln!(out, r##"<text x="{MARGIN}" y="{y}" font-size="11" fill="#555">{line}</text>"##)?;
    }
    writeln!(out, "<script><![CDATA[\n{}]]></script>\n</svg>", include_str!("flamegraph.js"))?;
    cut.into_iter().for_each(|cut| subject.note(cut));
    Ok(())
}

fn write_frames(
    tree: &ContextTree<'_>,
    total: u64,
    rows: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut frame = |name: &str, row: usize, start: u64, size: u64, fill: &str, more: String| {
        let [x, width] = [start, size].map(|count| count as f64 * 100.0 / total.max(1) as f64);
        let (name, y) = (markup(name), (rows - 1 - row) * ROW);
        let (count, share) = (grouped(size), markup(&percent(size, total)));
        let unnamed = if width < NAMED_FROM { r#" display="none""# } else { "" };
        writeln!(
            out,
            r##"<g data-start="{start}" data-size="{size}"><title>{name} ({count} instructions, {share}){more}</title><svg x="{x:.4}%" y="{y}" width="{width:.4}%" height="{ROW}"><rect width="100%" height="{ROW}" fill="{fill}" stroke="#fff"/><text x="3" y="13"{unnamed}>{name}</text></svg></g>"##
        )
    };
    frame("all", 0, 0, total, "#ddd", String::new())?;
    // Where the next frame of each depth starts.
    let mut starts = vec![0];
    for node in &tree.nodes {
        starts.truncate(node.depth + 1);
        let start = starts[node.depth];
        starts[node.depth] += node.inclusive;
        starts.push(start);
        let (own, calls) = (grouped(node.self_instructions), counted(node.calls, "call"));
        let more = format!("&#10;{}, {own} in itself, {calls}", node.class.name());
        let fill = colour(node.class, &node.function.name);
        frame(
            &wording::function(node.function),
            node.depth + 1,
            start,
            node.inclusive,
            &fill,
            more,
        )?;
    }
    Ok(())
}

/// SVG breaks no lines.
fn wrapped(text: &str) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for word in text.split_inclusive(' ') {
        match lines.last_mut().filter(|line| line.len() + word.len() <= COLUMNS) {
            Some(line) => line.push_str(word),
            None => lines.push(word.into()),
        }
    }
    lines
}
