//! Where in a function two calls' costs part: its executed instructions, aligned across builds.

use crate::call::{Call, Item as TreeItem};
use crate::cost::{self, Account};
use crate::diff::functions::family;
use crate::diff::scope::Scope;
use crate::{Place, Recording, Sources, code};
use anyhow::Result;
use iced_x86::Mnemonic;
use ptslice_decoder::{Block, Trace};
use rustc_hash::{FxHashMap, FxHashSet};
use similar::{Algorithm, DiffOp, capture_diff_slices};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

pub(super) struct Locator<'a, 's> {
    recordings: [&'a Recording; 2],
    /// The second recording's.
    sources: &'a mut Sources<'s>,
    scope: Scope,
    calls: [FxHashMap<u64, Call>; 2],
}

/// An instruction, and how often a call ran it.
struct Executed {
    look: Look,
    block: Block,
    address: u64,
    times: u64,
}

/// What stays of an instruction when registers and addresses change.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Look {
    mnemonic: Mnemonic,
    is_locked: bool,
    callee: Option<String>,
}

impl Look {
    /// These change with any edit, and their line is the function's first or last.
    fn is_housekeeping(&self) -> bool {
        matches!(self.mnemonic, Mnemonic::Push | Mnemonic::Pop | Mnemonic::Endbr64 | Mnemonic::Nop)
    }
}

impl<'a, 's> Locator<'a, 's> {
    pub fn new(recordings: [&'a Recording; 2], sources: &'a mut Sources<'s>, scope: Scope) -> Self {
        Self { recordings, sources, scope, calls: Default::default() }
    }

    /// The busiest instruction of the stretch that has gained most from one window to the other.
    pub fn of_instructions(&mut self, windows: [u64; 2], function: &str) -> Result<Option<Place>> {
        let mut gains = self.gains(windows, function)?;
        gains.retain(|(one, _)| !one.look.is_housekeeping());
        let stretches = gains.split(|(_, gain)| *gain == 0);
        let best = stretches.min_by_key(|all| Reverse(all.iter().map(|one| one.1).sum::<u64>()));
        self.place_of_greatest(best.unwrap_or_default().iter())
    }

    /// Of the instructions that a function's account is charged for, the one that has gained most.
    pub fn of_item(
        &mut self,
        windows: [u64; 2],
        account: &Account,
        function: &str,
    ) -> Result<Option<Place>> {
        let mut sites = FxHashSet::default();
        cost::each(self.recordings[1], &windows[1..], |_, ledger| {
            let charges = ledger.entries().filter(|(charge, _)| charge.account() == *account);
            sites.extend(charges.filter_map(|(charge, _)| Some(charge.site?.address)));
            Ok(())
        })?;
        let gains = self.gains(windows, function)?;
        self.place_of_greatest(gains.iter().filter(|(one, _)| sites.contains(&one.address)))
    }

    fn place_of_greatest<'e>(
        &mut self,
        gains: impl Iterator<Item = &'e (Executed, u64)>,
    ) -> Result<Option<Place>> {
        // Of equals, a call says most.
        let rank = |(one, gain): &&(Executed, u64)| Reverse((*gain, one.look.callee.is_some()));
        let greatest = gains.filter(|(_, gain)| *gain > 0).min_by_key(rank);
        let Some((Executed { block, address, .. }, _)) = greatest else { return Ok(None) };
        Place::new(&self.recordings[1].trace, self.sources, block, *address).map(Some)
    }

    /// The second window's instructions in a function, each with how much more often it ran than its twin.
    fn gains(&mut self, windows: [u64; 2], function: &str) -> Result<Vec<(Executed, u64)>> {
        let before = self.executed(0, windows[0], function)?;
        let after = self.executed(1, windows[1], function)?;
        let [old, new] =
            [&before, &after].map(|all| all.iter().map(|one| &one.look).collect::<Vec<_>>());
        let mut gains: Vec<_> = after.iter().map(|one| one.times).collect();
        for op in capture_diff_slices(Algorithm::Myers, &old, &new) {
            if let DiffOp::Equal { .. } = op {
                for (twin, index) in op.old_range().zip(op.new_range()) {
                    gains[index] = gains[index].saturating_sub(before[twin].times);
                }
            }
        }
        Ok(after.into_iter().zip(gains).collect())
    }

    /// In order of address.
    fn executed(&mut self, side: usize, id: u64, function: &str) -> Result<Vec<Executed>> {
        let recording = self.recordings[side];
        let call = match self.calls[side].entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(recording.call(id)?),
        };
        let mut times_by_block = FxHashMap::<_, (&Block, u64)>::default();
        for subtree in call.distinct() {
            if !self.scope.has(subtree.class) || family(&subtree.function) != function {
                continue;
            }
            for item in subtree.items() {
                if let TreeItem::Block(block, _) = item
                    && !block.is_thunk
                {
                    let key = (block.address, block.instructions);
                    times_by_block.entry(key).or_insert((block, 0)).1 += subtree.times;
                }
            }
        }
        let mut all = BTreeMap::new();
        for (block, times) in times_by_block.into_values() {
            for (address, look) in looks_in(&recording.trace, block) {
                let first = || Executed { look, block: block.clone(), address, times: 0 };
                all.entry(address).or_insert_with(first).times += times;
            }
        }
        Ok(all.into_values().collect())
    }
}

/// Each with its address.
fn looks_in(trace: &Trace, block: &Block) -> impl Iterator<Item = (u64, Look)> {
    code::instructions_of(trace, block).into_iter().map(move |instruction| {
        let target = trace.symbol(block.view, instruction.near_branch_target());
        let callee = target.filter(|symbol| symbol.offset == 0);
        let look = Look {
            mnemonic: instruction.mnemonic(),
            is_locked: instruction.has_lock_prefix(),
            callee: callee.map(|symbol| symbol.name.into()),
        };
        (instruction.ip(), look)
    })
}
