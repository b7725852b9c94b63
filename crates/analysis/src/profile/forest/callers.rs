//! Who calls whom, over all contexts of a profile.

use ptslice_decoder::{Function, Profile};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

pub struct Edge<'a> {
    pub caller: &'a Function,
    pub callee: &'a Function,
    /// With jumps, and with the faults that the caller took.
    pub calls: u64,
}

/// The commonest first.
pub fn edges(profile: &Profile) -> Vec<Edge<'_>> {
    let mut counts = FxHashMap::<(&Function, &Function), u64>::default();
    for context in &profile.contexts {
        if let Some(parent) = context.parent {
            let caller = &profile.contexts[parent].function;
            *counts.entry((caller, &context.function)).or_default() += context.calls;
        }
    }
    let mut edges: Vec<_> = counts
        .into_iter()
        .map(|((caller, callee), calls)| Edge { caller, callee, calls })
        .collect();
    edges.sort_by_key(|edge| (Reverse(edge.calls), &edge.caller.name, &edge.callee.name));
    edges
}
