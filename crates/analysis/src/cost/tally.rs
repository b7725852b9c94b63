//! One window's items while they are counted. They refer to its steps, and get their names last.

use super::item::Item;
use super::ledger::{Amount, Charge, Site};
use ptslice_decoder::{FoldedSteps, Function, Piece, Step};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::sync::Arc;

/// An index into a window's distinct steps.
pub type StepId = u32;

/// Every step but the times, in order.
pub fn step_ids(steps: &FoldedSteps) -> impl Iterator<Item = StepId> {
    let segments = steps.pieces().filter_map(|piece| match piece {
        Piece::Segment { steps, .. } => Some(steps),
        Piece::Time(_) => None,
    });
    segments.flatten().copied()
}

/// Where something happened.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Spot {
    /// The step that entered the running function, or a block of it.
    pub function: StepId,
    pub site: Option<Site>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub item: Item,
    pub kind: &'static str,
    pub spot: Spot,
    /// A step in the function that was called.
    pub callee: Option<StepId>,
}

impl Key {
    pub fn new(item: Item, kind: &'static str, spot: Spot) -> Self {
        Self { item, kind, spot, callee: None }
    }

    pub fn charge(&self, steps: &[Step]) -> Charge {
        Charge {
            item: self.item,
            kind: Some(self.kind).filter(|kind| !kind.is_empty()),
            object: self.callee.map(|callee| function_of(steps, callee).name.as_str().into()),
            holder: None,
            function: function_of(steps, self.spot.function).clone(),
            site: self.spot.site,
        }
    }
}

pub fn function_of(steps: &[Step], step: StepId) -> &Arc<Function> {
    match &steps[step as usize] {
        Step::Enter { function, .. } => function,
        Step::Block(block) => &block.symbol,
        _ => unreachable!("only the steps that run code are referred to"),
    }
}

#[derive(Default)]
pub struct Tally {
    pub amounts: FxHashMap<Key, Amount>,
    pub doubts: BTreeSet<&'static str>,
}

impl Tally {
    pub fn add(&mut self, key: Key, amount: Amount) {
        self.amounts.entry(key).or_default().add(amount);
    }

    pub fn count(&mut self, key: Key) {
        self.add(key, Amount::of(1));
    }
}
