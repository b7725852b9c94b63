//! From a window's steps to its ledger.

use super::flow::Walk;
use super::footprint;
use super::instructions::EffectCache;
use super::ledger::{Amount, Charge, Ledger};
use crate::Recording;
use anyhow::Result;
use ptslice_decoder::{FoldedSteps, Piece, Report, Window};
use rustc_hash::FxHashMap;

/// Prices the included classes of one recording's windows.
pub struct Accountant<'a> {
    recording: &'a Recording,
    effects: EffectCache<'a>,
}

impl<'a> Accountant<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        Self { recording, effects: EffectCache::new(&recording.trace) }
    }

    /// That of an incomplete window covers only what was traced.
    pub fn ledger(&mut self, _window: &Window, steps: &FoldedSteps) -> Ledger {
        let included = self.recording.options.included;
        let mut walk = Walk::new(steps.distinct(), included, &mut self.effects);
        for piece in steps.pieces() {
            if let Piece::Segment { steps, .. } = piece {
                walk.take(steps);
            }
        }
        let tally = walk.finish();
        let counted =
            tally.amounts.iter().map(|(key, &amount)| (key.charge(steps.distinct()), amount));
        let mut entries = FxHashMap::<Charge, Amount>::default();
        for (charge, amount) in counted.chain(footprint::of_code(steps.distinct(), included)) {
            entries.entry(charge).or_default().add(amount);
        }
        let doubts = tally.doubts.into_iter().map(Into::into).collect();
        Ledger::new(entries, doubts, |item| !item.needs_values())
    }
}

/// Prices these windows, and gives each to `each` as it ends.
pub fn each(
    recording: &Recording,
    ids: &[u64],
    mut each: impl FnMut(Window, Ledger) -> Result<()>,
) -> Result<Report> {
    let mut accountant = Accountant::new(recording);
    recording.replay(ids, |window, steps| {
        let ledger = accountant.ledger(&window, &steps);
        each(window, ledger)
    })
}
