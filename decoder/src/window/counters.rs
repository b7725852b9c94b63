//! What a window adds up as its thread runs, and what each transition adds to that.

use super::context_tree::{ContextCost, NodeId};
use super::stack::StateId;
use crate::flow::run::Run;
use crate::model::{Branches, Class};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

/// A polynomial hash of the own branch decisions. A stretch of them is one multiplication and one
/// addition, so the result doesn't depend on where runs are cut.
const PATH_BASE: u64 = 0x9e37_79b9_7f4a_7c15;

/// A path, or a term of one, with one more decision.
#[inline(always)]
pub(super) fn extended(path: u64, decision: u64) -> u64 {
    path.wrapping_mul(PATH_BASE).wrapping_add(decision)
}

/// So many transitions can't overflow the counts of a [`Subtotal`].
pub(super) const MAX_IN_SUBTOTAL: usize = (u16::MAX / (Run::LONG + u8::MAX as u16)) as usize;
/// A power of two above that.
pub(super) const ID_ROOM: usize = 32;

/// A window's state and its sums so far.
#[derive(Default)]
pub(crate) struct Counters {
    pub state: StateId,
    pub path: u64,
    /// The instructions of each class, and then the calls.
    lanes: [u64; Class::COUNT + 1],
    /// In the order of [`TracedBranches`].
    traced: [u64; 4],
    pub(super) applied: AppliedIds,
    /// The costs of the transitions that have left the cache since, in the order of first use.
    pub(super) settled: IndexMap<NodeId, ContextCost, FxBuildHasher>,
}

impl Counters {
    #[inline(always)]
    pub(super) fn new(state: StateId, applied: AppliedIds) -> Self {
        Self { state, applied, ..Self::default() }
    }

    pub fn extend_path(&mut self, hash: u64) {
        self.path = extended(self.path, hash);
    }

    pub fn by_class(&self) -> [u64; Class::COUNT] {
        let [by_class @ .., _calls] = self.lanes;
        by_class
    }

    pub fn instructions_of(&self, class: Class) -> u64 {
        self.lanes[class as usize]
    }

    pub fn instructions(&self) -> u64 {
        self.by_class().iter().sum()
    }

    pub fn branches(&self) -> Branches {
        let ([.., calls], [conditional, taken, returns, indirect]) = (self.lanes, self.traced);
        Branches { conditional, taken, calls, returns, indirect }
    }

    /// The ids of the transitions with a cost that are still in the cache, in order. They count for
    /// the profile only if the window does.
    pub fn applied(&self) -> &[u32] {
        &self.applied.ids[..self.applied.count]
    }

    /// The calling contexts of the other transitions.
    pub fn settled_contexts(&self) -> impl Iterator<Item = NodeId> {
        self.settled.keys().copied()
    }

    #[inline(always)]
    pub(super) fn add(&mut self, Subtotal { lanes, traced }: Subtotal) {
        // Otherwise the compiler unpacks the lanes at every transition.
        let lanes: [u16; Class::COUNT + 1] = bytemuck::cast(std::hint::black_box(lanes));
        self.lanes.iter_mut().zip(lanes).for_each(|(sum, count)| *sum += u64::from(count));
        for (sum, shift) in self.traced.iter_mut().zip(SPREAD_SHIFTS) {
            *sum += (traced >> shift) % (1 << (2 * FIELD_BITS));
        }
    }
}

/// A list that the inner loop writes past the end of, so that it needs no branch to leave an id out.
#[derive(Default)]
pub(super) struct AppliedIds {
    ids: Vec<u32>,
    pub count: usize,
}

impl AppliedIds {
    #[inline(always)]
    pub fn room(&mut self) -> &mut [u32; ID_ROOM] {
        if self.ids.len() < self.count + ID_ROOM {
            self.grow();
        }
        self.ids[self.count..].first_chunk_mut().expect("room was made")
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self) {
        self.ids.resize(self.count + 8 * ID_ROOM, 0);
    }
}

/// What a transition does, as it is worked out.
#[derive(Default)]
pub(super) struct TransitionCounts {
    pub instructions: [u16; Class::COUNT],
    pub calls: u16,
    pub traced: TracedBranches,
    /// The path is multiplied by [`PATH_BASE`] so many times, and the term is added.
    pub decisions: u32,
    pub path_term: u64,
}

/// The branches that need a TNT bit or a TIP, of which a run has few.
#[derive(Default)]
pub(super) struct TracedBranches {
    pub conditional: u32,
    pub taken: u32,
    pub returns: u32,
    pub indirect: u32,
}

/// The instructions of each class and the calls, in 16 bits each.
type Lanes = [u64; 2];

const FIELD_BITS: u32 = 6;
const FIELD_MASK: u64 = (1 << FIELD_BITS) - 1;
/// Where a subtotal has each count of traced branches. Every other one moves to the upper half, which gives each twice the room.
const SPREAD_SHIFTS: [u32; 4] = [0, 32 + FIELD_BITS, 2 * FIELD_BITS, 32 + 3 * FIELD_BITS];

/// The part of a transition that is read each time that it is applied. With its key, it fills one cache line.
#[derive(Clone, Copy)]
pub(super) struct Transition {
    lanes: Lanes,
    path_term: u64,
    pub next: StateId,
    /// From the bottom: the traced branches and the decisions, of [`FIELD_BITS`] each, and the two flags.
    packed: u32,
}

const HAS_COST: u32 = 1 << 30;
const STOPS: u32 = 1 << 31;

static PATH_FACTORS: [u64; 1 << FIELD_BITS] = {
    let (mut powers, mut exponent) = ([0; _], 0);
    while exponent < powers.len() {
        powers[exponent] = PATH_BASE.wrapping_pow(exponent as u32);
        exponent += 1;
    }
    powers
};

impl Transition {
    pub fn new(counts: &TransitionCounts, next: StateId, has_cost: bool, stops: bool) -> Self {
        let TracedBranches { conditional, taken, returns, indirect } = counts.traced;
        let fields = [conditional, taken, returns, indirect, counts.decisions];
        debug_assert!(fields.iter().all(|&field| field < 1 << FIELD_BITS));
        let packed = fields.iter().rfold(0, |packed, field| packed << FIELD_BITS | field);
        let mut lanes = [counts.calls; Class::COUNT + 1];
        lanes[..Class::COUNT].copy_from_slice(&counts.instructions);
        let flags = if has_cost { HAS_COST } else { 0 } | if stops { STOPS } else { 0 };
        Self {
            lanes: bytemuck::cast(lanes),
            path_term: counts.path_term,
            next,
            packed: packed | flags,
        }
    }

    #[inline(always)]
    pub fn has_cost(&self) -> bool {
        self.packed & HAS_COST != 0
    }

    #[inline(always)]
    pub fn stops(&self) -> bool {
        self.packed & STOPS != 0
    }

    #[inline(always)]
    pub fn extend(&self, path: u64) -> u64 {
        let factor = PATH_FACTORS[(self.packed >> (4 * FIELD_BITS)) as usize % PATH_FACTORS.len()];
        path.wrapping_mul(factor).wrapping_add(self.path_term)
    }
}

/// The counts of a few transitions, packed so that they are added together.
#[derive(Clone, Copy, Default)]
pub(super) struct Subtotal {
    lanes: Lanes,
    traced: u64,
}

impl Subtotal {
    #[inline(always)]
    pub fn add(&mut self, transition: &Transition) {
        self.lanes = std::array::from_fn(|word| self.lanes[word] + transition.lanes[word]);
        let twice = u64::from(transition.packed) << 32 | u64::from(transition.packed);
        self.traced +=
            twice & SPREAD_SHIFTS.iter().fold(0, |mask, shift| mask | FIELD_MASK << shift);
    }
}
