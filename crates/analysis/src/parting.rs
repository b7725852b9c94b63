//! Where one path first leaves another.

use crate::Recording;
use anyhow::Result;
use ptslice_decoder::{Block, FoldedSteps};
use rustc_hash::FxHashMap;

/// How many runs are compared at first. Unless a fault or an interrupt came between, that is enough.
const FEW_RUNS: usize = 6;

/// The places where pairs of windows first go different ways.
pub struct Partings(FxHashMap<[u64; 2], String>);

/// How far two lists of branches go alike.
struct Comparison<'a> {
    /// The last branch that both reach.
    last: Option<&'a Block>,
    /// If not, one of the lists ends there.
    has_parted: bool,
}

impl Partings {
    /// Right after a decoding, most pairs need no second one.
    pub fn between(recording: &Recording, pairs: &[[u64; 2]]) -> Result<Self> {
        let (mut places, mut left) = (FxHashMap::default(), Vec::new());
        for &pair in pairs {
            match early_parting(recording, pair) {
                Some(place) => _ = places.insert(pair, place),
                None => left.push(pair),
            }
        }
        let branches = own_branches(recording, left.as_flattened())?;
        places.extend(left.into_iter().filter_map(|pair @ [one, other]| {
            Some((pair, place_of(compare(branches.get(&one)?, branches.get(&other)?).last?)))
        }));
        Ok(Self(places))
    }

    /// The branch at which a pair parts, as `function+0x12`.
    pub fn place(&self, pair: [u64; 2]) -> Option<&str> {
        self.0.get(&pair).map(String::as_str)
    }
}

/// From what the last decoding has left, if that reaches far enough.
fn early_parting(Recording { trace, options, .. }: &Recording, pair: [u64; 2]) -> Option<String> {
    [FEW_RUNS, usize::MAX].into_iter().find_map(|runs| {
        let [ours, theirs] = trace.branches_from_difference(pair, runs, options)?;
        let Comparison { last, has_parted } = compare(&ours, &theirs);
        last.filter(|_| has_parted).map(place_of)
    })
}

fn own_branches(recording: &Recording, ids: &[u64]) -> Result<FxHashMap<u64, FoldedSteps>> {
    let (mut found, mut options) = (FxHashMap::default(), recording.options.clone());
    options.only_own_branches = true;
    recording.replay_with(options, ids, |window, steps| {
        found.insert(window.id, steps);
        Ok(())
    })?;
    Ok(found)
}

fn compare<'a>(one: &'a FoldedSteps, other: &FoldedSteps) -> Comparison<'a> {
    let mut last = None;
    for (ours, theirs) in one.blocks().zip(other.blocks()) {
        // At different branches, it was the one before that had different targets.
        if offset(ours) != offset(theirs) || ours.symbol != theirs.symbol {
            return Comparison { last, has_parted: true };
        }
        last = Some(ours);
        if ours.taken != theirs.taken {
            return Comparison { last, has_parted: true };
        }
    }
    Comparison { last, has_parted: false }
}

fn place_of(branch: &Block) -> String {
    format!("{}+{:#x}", branch.symbol.name, offset(branch))
}

fn offset(branch: &Block) -> u64 {
    branch.last.wrapping_sub(branch.symbol_start)
}
