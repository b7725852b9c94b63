//! A list of which only the beginning is kept. Two very long calls can differ in millions of places.

use crate::call::Invocation;
use rustc_hash::FxHashMap;

const LIMIT: usize = 10_000;

pub struct Listed<T> {
    pub first: Vec<T>,
    /// With those that weren't kept.
    pub count: u64,
}

impl<T> Default for Listed<T> {
    fn default() -> Self {
        Self { first: Vec::new(), count: 0 }
    }
}

impl<T> Listed<T> {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn left_out(&self) -> u64 {
        self.count - self.first.len() as u64
    }

    fn is_full(&self) -> bool {
        self.first.len() == LIMIT
    }

    pub(super) fn push(&mut self, item: impl FnOnce() -> T) {
        self.count += 1;
        if !self.is_full() {
            self.first.push(item());
        }
    }
}

/// Walks two calls side by side and lists how they differ. A loop brings the same pair of subtrees
/// again and again, and that is walked again only while it adds to the list.
pub(super) trait TwinWalk<'a> {
    type Difference;

    fn found(&mut self) -> &mut Found<Self::Difference>;

    /// Aligns what two invocations of one function did.
    fn align_twins(&mut self, twins: [Invocation<'a>; 2]);

    fn align_inside(&mut self, twins: [Invocation<'a>; 2]) {
        let (pair, Found { list, counts }) = (twins.map(Invocation::subtree_id), self.found());
        match counts.get(&pair) {
            Some(&count) if count == 0 || list.is_full() => list.count += count,
            _ => {
                let before = list.count;
                self.align_twins(twins);
                let Found { list, counts } = self.found();
                counts.insert(pair, list.count - before);
            }
        }
    }
}

pub(super) struct Found<T> {
    pub list: Listed<T>,
    /// How many differences each pair of subtrees has.
    counts: FxHashMap<[usize; 2], u64>,
}

impl<T> Default for Found<T> {
    fn default() -> Self {
        Self { list: Listed::default(), counts: FxHashMap::default() }
    }
}
