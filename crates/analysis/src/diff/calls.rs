//! Two calls of one recording: their forks, their ledgers, and the functions gained and lost.

use super::forks::{self, Fork};
use super::functions::{self, Change};
use super::gate::{Gate, Outcome};
use super::listed::Listed;
use super::overall::ItemChange;
use super::scope::Scope;
use super::usual;
use crate::call::Call;
use crate::code::symbolic;
use crate::cost::{self, Ledger, Totals};
use crate::fetch::{self, Fetched};
use crate::place::Place;
use crate::select::Selection;
use crate::source::Sources;
use anyhow::{Context, Result, bail};
use ptslice_decoder::{Class, Classes};
use std::collections::BTreeSet;
use std::sync::Arc;

pub struct Comparison {
    pub calls: [Arc<Call>; 2],
    pub forks: Listed<PlacedFork>,
    pub changes: Vec<Change>,
    pub scope: Scope,
    pub totals: [Totals; 2],
    pub item_changes: Vec<ItemChange>,
    pub warnings: Vec<String>,
}

pub struct PlacedFork {
    pub fork: Fork,
    pub place: Place,
    /// Such as `vfs_read+0x1c`; `None` if the function ends first.
    pub rejoin: Option<String>,
}

/// Compares the two picked windows, or the one with a usual call of its name.
pub fn compare(selection: &Selection<'_>, sources: &mut Sources<'_>) -> Result<Comparison> {
    let (recording, trace) = (selection.recording, &selection.recording.trace);
    let ids = match selection.ids[..] {
        [id] => [usual_twin(selection, id)?, id],
        [first, second] => [first, second],
        _ => bail!("name one window or two"),
    };
    // Interrupts hit anywhere, so they have no twin to be aligned with.
    let classes = recording.options.included.iter().filter(|&class| class != Class::Irq);
    let classes = classes.fold(Classes::default(), Classes::with);
    let Fetched { calls, report } = fetch::calls(selection, &ids, classes)?;
    if let Some(call) = calls.iter().find(|call| !selection.counts(&call.window)) {
        let (id, why) = (call.window.id, &call.window.problems[0].message);
        bail!(
            "window {id} is incomplete: {why}\n  add --incomplete to compare it as far as it goes"
        );
    }
    let ledgers = ledgers_of(selection, ids)?;
    let mut item_changes = Vec::new();
    for change in cost::compare(ledgers.each_ref()) {
        let place = change.site.map(|(_, site)| site.place(trace, sources)).transpose()?;
        item_changes.push(ItemChange { change, place });
    }
    let doubts: BTreeSet<_> = ledgers.iter().flat_map(Ledger::doubts).map(String::from).collect();
    let pair = [&*calls[0], &*calls[1]];
    let Listed { first, count } = forks::find(pair);
    let place = |fork: Fork| {
        let place = Place::new(trace, sources, &fork.block, fork.address())?;
        let rejoin = fork.rejoin.map(|(view, address)| symbolic(trace, view, address));
        Ok(PlacedFork { fork, place, rejoin })
    };
    Ok(Comparison {
        forks: Listed { first: first.into_iter().map(place).collect::<Result<_>>()?, count },
        changes: functions::changes(pair, |block| classes.contains(block.class)),
        scope: Scope::of(&[recording]),
        totals: ledgers.each_ref().map(|ledger| ledger.totals),
        item_changes,
        warnings: (recording.warnings(&report).chain(sources.warnings()).chain(&doubts))
            .cloned()
            .collect(),
        calls: [calls[0].clone(), calls[1].clone()],
    })
}

fn ledgers_of(selection: &Selection<'_>, ids: [u64; 2]) -> Result<[Ledger; 2]> {
    let mut ledgers = [Ledger::default(), Ledger::default()];
    cost::each(selection.recording, &ids, |window, ledger| {
        for side in (0..2).filter(|&side| ids[side] == window.id) {
            ledgers[side] = ledger.clone();
        }
        Ok(())
    })?;
    Ok(ledgers)
}

/// A call of the same name as window `id`, on the most common path.
fn usual_twin(selection: &Selection<'_>, id: u64) -> Result<u64> {
    let mut name = None;
    let (names, report) = usual::by_name(selection.recording, Scope::Own, |window| {
        if window.id == id {
            name = Some(window.name.clone());
        }
        window.id != id
    })?;
    selection.check_ids(&report)?;
    let name = name.with_context(|| format!("there is no window {id}"))?;
    let usual = names.get(&name).and_then(usual::Paths::usual).with_context(|| {
        format!("there is no other complete call of {name}; name a second window with -w")
    })?;
    Ok(usual.example)
}

impl Comparison {
    pub fn is_different(&self) -> bool {
        !self.forks.is_empty() || !self.changes.is_empty()
    }

    pub fn own(&self) -> Option<[u64; 2]> {
        let [first, second] =
            self.calls.each_ref().map(|call| call.window.instructions.of(Class::Own));
        Some([first?, second?])
    }

    /// Two calls have no noise: what differs is what happened.
    pub fn outcome(&self, gate: &Gate) -> Result<Outcome> {
        if !gate.is_set() {
            return Ok(Outcome::failing_if(self.is_different()));
        } else if !self.calls.iter().all(|call| call.window.is_complete()) {
            return Ok(Outcome::CantCompare);
        }
        let [first, second] = self.totals;
        gate.require_items(|item| first.get(item).is_some() && second.get(item).is_some())?;
        let [before, after] = (self.calls.each_ref())
            .map(|call| self.scope.instructions_of(&call.window).unwrap_or(0) as f64);
        let is_over = gate.allows(before).is_some_and(|allowed| after - before > allowed);
        let has_more = gate.items.iter().any(|&item| second.get(item) > first.get(item));
        Ok(Outcome::failing_if(is_over || has_more))
    }
}
