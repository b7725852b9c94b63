//! Two calls compared by function name, which holds across builds.

use crate::call::{Call, Item};
use ptslice_decoder::{Block, Branch, Function};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// A function's name without what the compiler appended, such as `.isra.0`, and with its module.
pub(super) fn family(function: &Function) -> String {
    let name = function.name.split('.').next().filter(|name| !name.is_empty());
    let name = name.unwrap_or(&function.name);
    function.module.as_ref().map_or(name.into(), |module| format!("{name} [{module}]"))
}

#[derive(Default)]
pub struct Change {
    pub name: String,
    /// Those of the function itself.
    pub instructions: [u64; 2],
    pub calls: [u64; 2],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Gained,
    Lost,
    Changed,
}

impl Change {
    pub fn status(&self) -> Status {
        match self.calls {
            [0, _] => Status::Gained,
            [_, 0] => Status::Lost,
            _ => Status::Changed,
        }
    }
}

/// The functions that differ, the greatest change first. `counts` picks the blocks.
pub(super) fn changes(calls: [&Call; 2], counts: impl Fn(&Block) -> bool) -> Vec<Change> {
    let counted = |item| match item {
        Item::Block(block, _) if counts(block) => u64::from(block.instructions),
        _ => 0,
    };
    let mut by_name = BTreeMap::<String, Change>::new();
    for (side, call) in calls.into_iter().enumerate() {
        for subtree in call.distinct() {
            let instructions: u64 = subtree.items().map(counted).sum();
            if instructions > 0 {
                let change = by_name.entry(family(&subtree.function)).or_default();
                change.instructions[side] += instructions * subtree.times;
                change.calls[side] += subtree.times;
            }
        }
    }
    let all = by_name.into_iter().map(|(name, change)| Change { name, ..change });
    let differs = |c: &Change| c.instructions[0] != c.instructions[1] || c.calls[0] != c.calls[1];
    let mut changes: Vec<_> = all.filter(differs).collect();
    changes.sort_by_key(|change| Reverse(change.instructions[0].abs_diff(change.instructions[1])));
    changes
}

/// Whether the conditional jumps in the blocks that `counts` picks went the same ways.
pub(super) fn decide_alike(calls: [&Call; 2], counts: impl Fn(&Block) -> bool) -> bool {
    let is_decision = |block: &&Block| block.branch == Branch::Conditional && counts(block);
    let [before, after] = calls.map(|call| {
        call.blocks().map(|(block, _)| block).filter(is_decision).map(|block| block.taken)
    });
    before.eq(after)
}

/// Against ITS the kernel sends a branch through a thunk only if it lies in the lower half of a
/// cache line. So these come and go when code merely shifts. Those for indirect branches have no name.
pub(super) fn is_placed_by_address(block: &Block) -> bool {
    let name = &block.symbol.name;
    block.is_thunk
        && (name.starts_with("its_")
            || name.contains("_its_")
            || block.symbol.module.is_none() && name.starts_with('['))
}
