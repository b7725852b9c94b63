//! Windows that ran the same instructions, of which only one need be decoded step by step.

use crate::Recording;
use crate::values::Values;
use ptslice_decoder::{Class, Classes, Window};
use rustc_hash::FxHashMap;

/// A path tells only of branch decisions. The shape and the count tell patched code apart.
#[derive(PartialEq, Eq, Hash)]
struct Likeness {
    path: u64,
    shape: u64,
    own: u64,
}

/// For each window that fits into a budget of instructions, the id of the first that has the same
/// tree, ledger and cause of failure. Only those first ones use up the budget, in the order given.
pub fn stand_ins(
    recording: &Recording,
    windows: &[&Window],
    mut budget: u64,
) -> FxHashMap<u64, u64> {
    let has_values = !matches!(Values::of(&recording.trace), Ok(None));
    let (mut stand_ins, mut firsts) = (FxHashMap::default(), FxHashMap::default());
    for window in windows {
        let likeness = if has_values { None } else { likeness(window, recording.options.included) };
        if let Some(&first) = likeness.as_ref().and_then(|likeness| firsts.get(likeness)) {
            stand_ins.insert(window.id, first);
        } else if let Some(rest) = budget.checked_sub(window.instructions.total) {
            budget = rest;
            stand_ins.insert(window.id, window.id);
            firsts.extend(likeness.map(|likeness| (likeness, window.id)));
        }
    }
    stand_ins
}

/// `None` if it took a fault or ran another included class, since its path says nothing of those.
fn likeness(window: &Window, included: Classes) -> Option<Likeness> {
    let is_told_by_path = |class| class == Class::Own || window.instructions.of(class) == Some(0);
    if !included.iter().chain([Class::Fault]).all(is_told_by_path) {
        return None;
    }
    let own = window.instructions.of(Class::Own)?;
    Some(Likeness { path: window.path?, shape: window.shape?, own })
}
