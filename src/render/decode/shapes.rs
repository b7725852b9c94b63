//! The shapes of a call, as a table and as JSON.

use crate::render::table::{Table, styled};
use crate::render::terminal::{BAD, DIM};
use crate::render::{objects, wording};
use ptslice_analysis::shapes::{self, Label};
use ptslice_analysis::summary::{Decoded, ShapeSummary};
use ptslice_decoder::syscall;
use ptslice_text::{counted, grouped};
use serde_json::{Value, json};
use std::io::{self, Write};

const ROWS: usize = 8;
/// How many functions each part of a label names.
const NAMES: usize = 2;

/// A single shape needs no table.
pub fn write_table(decoded: &Decoded, call: &str, out: &mut dyn Write) -> io::Result<()> {
    let all = decoded.summary.shapes_of(call);
    if all.len() < 2 {
        return Ok(());
    }
    let (shown, rest) = all.split_at(all.len().min(ROWS));
    let heading = counted(all.len() as u64, "shape");
    let mut table =
        Table::new(&[&heading, ">calls", ">mean own", "example", "error", "what sets it apart"]);
    for (shape, label) in shown.iter().zip(shapes::labels(shown, &decoded.report)) {
        table.add([
            format!("{:16}", wording::short_path(shape.id)).into(),
            grouped(shape.count).into(),
            grouped(shape.mean_own()).into(),
            format!("-w {}", shape.example).into(),
            styled(shape.errno.map(wording::errno).unwrap_or_default(), BAD),
            phrase(&label).into(),
        ]);
    }
    if !rest.is_empty() {
        let calls = rest.iter().map(|shape| shape.count).sum();
        let cells = [format!("{} more", grouped(rest.len() as u64)), grouped(calls)];
        table.add(cells.map(|text| styled(text, DIM)));
    }
    table.write(out, 2)
}

/// `as 3fa90c12, with __lookup_slow; without do_dentry_open, complete_walk and 3 more`.
fn phrase(label: &Label<'_>) -> String {
    let mut parts = Vec::new();
    for (word, names) in [("with", &label.with), ("without", &label.without)] {
        match names.split_at(names.len().min(NAMES)) {
            ([], _) => {}
            (first, []) => parts.push(format!("{word} {}", first.join(", "))),
            (first, rest) => {
                parts.push(format!("{word} {} and {} more", first.join(", "), rest.len()))
            }
        }
    }
    let like = label.like.map(|id| format!("as {}", wording::short_path(id)));
    let differences = if parts.is_empty() { None } else { Some(parts.join("; ")) };
    like.into_iter().chain(differences).collect::<Vec<_>>().join(", ")
}

/// Call by call.
pub fn to_json(Decoded { summary, report, .. }: &Decoded) -> Vec<Value> {
    let mut objects = Vec::new();
    for call in summary.calls() {
        let all = summary.shapes_of(&call.name);
        let labels = shapes::labels(&all, report);
        objects.extend(all.into_iter().zip(&labels).map(|(shape, label)| object(shape, label)));
    }
    objects
}

fn object(shape: &ShapeSummary, label: &Label<'_>) -> Value {
    json!({
        "id": objects::path_id(shape.id),
        "name": *shape.name,
        "count": shape.count,
        "errno": shape.errno.and_then(syscall::errno_name),
        "own": shape.mean_own(),
        "own_min": shape.least_own,
        "own_max": shape.greatest_own,
        "example": shape.example,
        "label": phrase(label),
        "like": label.like.map(objects::path_id),
        "with": label.with,
        "without": label.without,
    })
}
