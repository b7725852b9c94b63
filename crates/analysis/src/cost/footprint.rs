//! The cache lines and pages of the code that a window ran.

use super::item::Item;
use super::ledger::{Amount, Charge};
use ptslice_decoder::{Classes, Function, Step};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::sync::Arc;

pub const LINE: u64 = 64;
pub const PAGE: u64 = 4096;

/// Each counts for the first function that ran in it. `steps` are in the order of their first use.
pub fn of_code(steps: &[Step], included: Classes) -> Vec<(Charge, Amount)> {
    let mut lines = FxHashSet::with_capacity_and_hasher(steps.len(), FxBuildHasher);
    let mut pages = FxHashSet::with_capacity_and_hasher(steps.len() / 8, FxBuildHasher);
    let mut counts = FxHashMap::<(Item, *const Function), (&Arc<Function>, u64)>::default();
    for step in steps {
        let Step::Block(block) = step else { continue };
        if !included.contains(block.class) {
            continue;
        }
        let mut count = |item| {
            counts.entry((item, Arc::as_ptr(&block.symbol))).or_insert((&block.symbol, 0)).1 += 1;
        };
        let last = block.address.saturating_add(u64::from(block.bytes).saturating_sub(1));
        for line in (block.address / LINE..=last / LINE).filter(|&line| lines.insert(line)) {
            count(Item::CodeLines);
            if pages.insert(line * LINE / PAGE) {
                count(Item::CodePages);
            }
        }
    }
    let entry = |((item, _), (function, count))| (charge(item, function), Amount::of(count));
    counts.into_iter().map(entry).collect()
}

/// Which function is the first in a page says nothing about it, so pages belong to their file.
fn charge(item: Item, function: &Arc<Function>) -> Charge {
    let file = function.module.as_deref().unwrap_or("the kernel");
    let holder = if item == Item::CodePages { Some(file.into()) } else { None };
    Charge { item, kind: None, object: None, holder, function: function.clone(), site: None }
}
