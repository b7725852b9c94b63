//! The opening of the first window on each path: the transitions that it began with.
//!
//! Two paths nearly always part within their openings. A report can then say where, without decoding
//! their windows again.

use super::counters::Counters;
use super::detail::Recorders;
use super::transitions::TransitionCache;
use crate::model::{Caching, Class, FoldedSteps};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// About 20,000 instructions.
const MAX_LENGTH: usize = 256;
/// 4 MB. Later windows get no opening.
const MAX_IDS: usize = 1 << 20;
/// So many equal transitions are walked before the first that differs, since two paths may part at the
/// target of an equal branch.
const LEAD_IN: usize = 2;

/// They are emptied with the cache whose transitions they list.
#[derive(Default)]
pub(super) struct Openings {
    /// By window: its part of `ids`.
    by_window: FxHashMap<u64, Range<u32>>,
    ids: Vec<u32>,
}

impl Openings {
    fn of(&self, window: u64) -> Option<&[u32]> {
        let range = self.by_window.get(&window)?;
        Some(&self.ids[range.start as usize..range.end as usize])
    }
}

impl TransitionCache {
    /// `counters` are those of the window with this id.
    pub(super) fn keep_opening(&mut self, window: u64, counters: &Counters) {
        let Openings { by_window, ids } = &mut self.openings;
        let lists_all_own_work = self.machine.included.contains(Class::Own)
            && counters.settled_contexts().next().is_none();
        if lists_all_own_work && ids.len() < MAX_IDS {
            let (start, applied) = (ids.len() as u32, counters.applied());
            ids.extend_from_slice(&applied[..applied.len().min(MAX_LENGTH)]);
            by_window.insert(window, start..ids.len() as u32);
        }
    }

    /// The own branches of two windows in up to `length` transitions, from shortly before those differ.
    /// `None` unless both have an opening.
    pub fn branches_from_difference(
        &mut self,
        [one, other]: [u64; 2],
        length: usize,
    ) -> Option<[FoldedSteps; 2]> {
        let (one, other) = (self.openings.of(one)?, self.openings.of(other)?);
        let alike = one.iter().zip(other).take_while(|(ours, theirs)| ours == theirs).count();
        let [one, other] = [one, other].map(|ids| -> Vec<_> {
            ids[alike.saturating_sub(LEAD_IN)..].iter().copied().take(length).collect()
        });
        Some([self.own_branches(&one)?, self.own_branches(&other)?])
    }

    fn own_branches(&mut self, ids: &[u32]) -> Option<FoldedSteps> {
        let mut steps = Recorders::new(true, Caching::On).start();
        ids.iter().try_for_each(|&id| self.walk_again(id, &mut *steps))?;
        Some(steps.finish())
    }
}
