//! The windows' ledgers, with each distinct one and each place stored once.

use crate::render::wording;
use anyhow::Result;
use ptslice_analysis::Sources;
use ptslice_analysis::cost::{Charge, Item, Ledger};
use ptslice_analysis::profile::forest::Pool;
use ptslice_decoder::Trace;
use ptslice_text::printable;
use serde::Serialize;
use std::collections::BTreeSet;

/// Collects ledgers.
#[derive(Default)]
pub struct Book {
    charges: Pool<Charge>,
    ledgers: Pool<LedgerRow>,
    doubts: BTreeSet<String>,
}

#[derive(Serialize)]
pub struct Ledgers {
    items: Vec<ItemRow>,
    places: Vec<PlaceRow>,
    distinct: Vec<LedgerRow>,
    /// What was inferred or left out.
    #[serde(skip)]
    pub doubts: BTreeSet<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ItemRow {
    key: &'static str,
    noun: &'static str,
    plural: &'static str,
    has_places: bool,
}

#[derive(Serialize)]
struct PlaceRow {
    item: &'static str,
    name: String,
    kind: &'static str,
    object: String,
    line: String,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct LedgerRow {
    /// In the order of the items.
    totals: [Option<u64>; Item::ALL.len()],
    /// Each is the index of a place, and its count.
    entries: Vec<(usize, u64)>,
}

impl Book {
    /// Returns its index.
    pub fn add(&mut self, ledger: &Ledger) -> usize {
        let placed = ledger.entries().filter(|(charge, _)| has_places(charge.item));
        let mut entries: Vec<_> = placed
            .map(|(charge, amount)| (self.charges.add(charge.clone()), amount.count))
            .collect();
        entries.sort_unstable();
        self.doubts.extend(ledger.doubts().map(String::from));
        self.ledgers
            .add(LedgerRow { totals: Item::ALL.map(|item| ledger.totals.get(item)), entries })
    }

    /// Looks up the places' names and source lines.
    pub fn close(self, trace: &Trace, sources: &mut Sources<'_>) -> Result<Ledgers> {
        let item_row = |item: Item| ItemRow {
            key: item.key(),
            noun: item.noun(),
            plural: item.plural(),
            has_places: has_places(item),
        };
        let places = self.charges.all().iter().map(|charge| place_row(charge, trace, sources));
        Ok(Ledgers {
            items: Item::ALL.map(item_row).into(),
            places: places.collect::<Result<_>>()?,
            distinct: self.ledgers.all().to_vec(),
            doubts: self.doubts,
        })
    }
}

/// The places of the code's footprint would list each function of the tree again.
fn has_places(item: Item) -> bool {
    !matches!(item, Item::CodeLines | Item::CodePages)
}

fn place_row(charge: &Charge, trace: &Trace, sources: &mut Sources<'_>) -> Result<PlaceRow> {
    let mut name = wording::function(&charge.function);
    let mut line = String::new();
    if let Some(site) = charge.site {
        let place = site.place(trace, sources)?;
        line.extend(place.source.last().map(|outermost| outermost.frame.to_string()));
        name = place.name;
    }
    let object = charge.object.as_deref().or(charge.holder.as_deref()).unwrap_or_default();
    Ok(PlaceRow {
        item: charge.item.key(),
        name: printable(&name).into(),
        kind: charge.kind.unwrap_or_default(),
        object: printable(object).into(),
        line: printable(&line).into(),
    })
}
