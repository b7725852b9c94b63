//! Where one path first leaves another.

use crate::Recording;
use anyhow::Result;
use ptslice_decoder::{Block, FoldedSteps};
use rustc_hash::FxHashMap;

/// The own branches of a few windows.
pub struct Partings(FxHashMap<u64, FoldedSteps>);

impl Partings {
    pub fn between(recording: &Recording, ids: &[u64]) -> Result<Self> {
        let mut steps_by_id = FxHashMap::default();
        let mut options = recording.options.clone();
        options.only_own_branches = true;
        recording.replay_with(options, ids, |window, steps| {
            steps_by_id.insert(window.id, steps);
            Ok(())
        })?;
        Ok(Self(steps_by_id))
    }

    /// The branch at which two windows first go different ways, as `function+0x12`.
    pub fn place(&self, one: u64, other: u64) -> Option<String> {
        let mut parting = None;
        for (ours, theirs) in self.own_branches(one)?.zip(self.own_branches(other)?) {
            // At different branches, it was the one before that had different targets.
            if offset(ours) != offset(theirs) || ours.symbol != theirs.symbol {
                break;
            }
            parting = Some(ours);
            if ours.taken != theirs.taken {
                break;
            }
        }
        parting.map(|branch| format!("{}+{:#x}", branch.symbol.name, offset(branch)))
    }

    fn own_branches(&self, id: u64) -> Option<impl Iterator<Item = &Block>> {
        Some(self.0.get(&id)?.blocks())
    }
}

fn offset(branch: &Block) -> u64 {
    branch.last.wrapping_sub(branch.symbol_start)
}
