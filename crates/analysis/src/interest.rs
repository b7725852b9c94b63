//! Which windows get the room in an export that can't hold the steps of all.

use crate::select::Selection;
use crate::summary::Decoded;
use ptslice_decoder::{Class, Window};
use rustc_hash::FxHashSet;
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// How many of the slowest and of the longest windows come before the rest.
const EXTREMES: usize = 10;

/// The ids of the selected windows, those first that a reader is likeliest to look for: the
/// extremes, the commonest and the rarest paths in turn, the incomplete ones, and then all in order.
pub fn by_interest(selection: &Selection<'_>, decoded: &Decoded) -> Vec<u64> {
    let windows = &decoded.windows;
    let greatest = |measure: fn(&Window) -> Option<u64>| {
        let mut ranked: Vec<_> =
            decoded.counted(selection).map(|w| (Reverse(measure(w)), w.id)).collect();
        ranked.sort_unstable();
        ranked.into_iter().take(EXTREMES).map(|(_, id)| id).collect::<Vec<_>>()
    };
    let extremes = [greatest(Window::duration_ns), greatest(|w| w.instructions.of(Class::Own))];
    let paths = decoded.summary.paths();
    let examples = paths.iter().zip(paths.iter().rev()).flat_map(|(a, b)| [a.example, b.example]);
    let incomplete = windows.iter().filter(|window| !window.is_complete());
    let rest = incomplete.chain(windows).map(|window| window.id);
    let mut seen = FxHashSet::default();
    extremes
        .concat()
        .into_iter()
        .chain(examples)
        .chain(rest)
        .filter(|&id| seen.insert(id))
        .collect()
}

/// The counted windows that fit into a number of instructions, by interest.
pub fn within_budget(selection: &Selection<'_>, decoded: &Decoded, budget: u64) -> Vec<u64> {
    fitting(selection, decoded, by_interest(selection, decoded), budget)
}

/// The same for some selected windows, in the order given. The result is sorted.
pub fn fitting(
    selection: &Selection<'_>,
    decoded: &Decoded,
    ids: impl IntoIterator<Item = u64>,
    mut budget: u64,
) -> Vec<u64> {
    let mut chosen = BTreeSet::new();
    for window in ids.into_iter().filter_map(|id| decoded.window(id)) {
        let size = window.instructions.total;
        if selection.counts(window) && size <= budget && chosen.insert(window.id) {
            budget -= size;
        }
    }
    chosen.into_iter().collect()
}
