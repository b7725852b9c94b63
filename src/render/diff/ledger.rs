//! How two ledgers differ, as text and as JSON.

use super::changes;
use crate::render::place;
use crate::render::terminal::{BAD, DIM, GOOD};
use ptslice_analysis::cost::{Item, Owner, rounded};
use ptslice_analysis::diff::overall::ItemChange;
use ptslice_text::printable;
use serde_json::{Value, json};
use std::io::{self, Write};

/// Such as `atomics 12 → 13, locks 4 → 5`, for the items that have a change.
pub fn write_totals(
    all: &[ItemChange],
    totals: impl Iterator<Item = (Item, [f64; 2])>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let changed = totals.filter(|(item, _)| all.iter().any(|one| one.change.account.item == *item));
    let each =
        changed.map(|(item, [a, b])| format!("{} {} → {}", item.key(), rounded(a), rounded(b)));
    if all.is_empty() { Ok(()) } else { writeln!(out, "  {}", each.collect::<Vec<_>>().join(", ")) }
}

/// A line such as `+1 atomic in fput` for each, with its place if that is known.
pub fn write(all: &[ItemChange], top: usize, out: &mut dyn Write) -> io::Result<()> {
    for ItemChange { change, place } in all.iter().take(top) {
        let style = if change.difference() > 0.0 { BAD } else { GOOD };
        write!(out, "  {style}{}{style:#}", printable(&change.to_string()))?;
        let Some(place) = place else {
            writeln!(out)?;
            continue;
        };
        let (name, instruction) = (printable(&place.name), printable(&place.instruction));
        writeln!(out, "  {DIM}at {name}  {instruction}{DIM:#}")?;
        place::write_source(place, 4, out)?;
    }
    changes::write_more(all.len() as u64, top, out)
}

pub fn to_json(ItemChange { change, place }: &ItemChange) -> Value {
    let (function, data) = match &change.account.owner {
        Owner::Function(name) => (Some(name), None),
        Owner::Data(name) => (None, Some(name)),
    };
    json!({
        "item": change.account.item.key(),
        "function": function,
        "data": data,
        "per_call": change.per_call,
        "text": change.to_string(),
        "place": place.as_ref().map(|place| place::to_json(place, function.unwrap_or(&place.symbol))),
    })
}
