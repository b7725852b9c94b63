//! Builds [`FoldedSteps`]. Windows mostly run the same code, so they share a pool in which each step and
//! segment is made once. A window only lists the pool's segments, and takes its own copy at its end.

use super::folded::{FoldedSteps, Segments, TIME};
use super::position::Position;
use super::step::Step;
use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const NOT_COPIED: u32 = u32::MAX;

#[derive(Default)]
pub(crate) struct StepPool {
    id: u64,
    steps: Vec<Step>,
    step_indexes: HashTable<u32>,
    segments: Segments,
    segment_ids: HashTable<u32>,
    /// By step and by segment: its place in the copy that is being made.
    copied_steps: Vec<u32>,
    copied_segments: Vec<u32>,
}

impl StepPool {
    pub fn new() -> Self {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: LAST_ID.fetch_add(1, Relaxed) + 1, ..Self::default() }
    }

    /// Roughly.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.steps[..]) + size_of_val(&self.segments.indexes[..])
    }

    fn index_of(&mut self, step: Step) -> u32 {
        let Self { steps, step_indexes, copied_steps, .. } = self;
        let entry = step_indexes.entry(
            hash_of(&step),
            |&index| steps[index as usize] == step,
            |&index| hash_of(&steps[index as usize]),
        );
        let add = || {
            steps.push(step);
            copied_steps.push(NOT_COPIED);
            steps.len() as u32 - 1
        };
        *entry.or_insert_with(add).get()
    }

    fn id_of(&mut self, segment: &[u32]) -> u32 {
        let Self { segments, segment_ids, copied_segments, .. } = self;
        let entry = segment_ids.entry(
            FxBuildHasher.hash_one(segment),
            |&id| segments.get(id) == segment,
            |&id| FxBuildHasher.hash_one(segments.get(id)),
        );
        let add = || {
            copied_segments.push(NOT_COPIED);
            segments.add(segment.iter().copied())
        };
        *entry.or_insert_with(add).get()
    }

    /// Gives a window whose order lists the pool's segments its own segments and steps.
    fn copy_into(&mut self, folded: &mut FoldedSteps) {
        let FoldedSteps { distinct, segments, order, pool, pooled, .. } = folded;
        let mut used = Vec::new();
        for id in order.iter_mut().filter(|id| **id != TIME) {
            let copy = &mut self.copied_segments[*id as usize];
            if *copy == NOT_COPIED {
                used.push(*id);
                *copy = segments.add(self.segments.get(*id).iter().map(|&index| {
                    let copy = &mut self.copied_steps[index as usize];
                    if *copy == NOT_COPIED {
                        *copy = pooled.len() as u32;
                        pooled.push(index);
                    }
                    *copy
                }));
            }
            *id = *copy;
        }
        *distinct = pooled.iter().map(|&index| self.steps[index as usize].clone()).collect();
        *pool = self.id;
        pooled.iter().for_each(|&index| self.copied_steps[index as usize] = NOT_COPIED);
        used.iter().for_each(|&id| self.copied_segments[id as usize] = NOT_COPIED);
    }
}

/// One window's steps so far. It must be given the same pool each time.
#[derive(Default)]
pub(crate) struct StepFolder {
    folded: FoldedSteps,
    /// The segment that is being written.
    open: Vec<u32>,
    /// How many pauses and gaps there were.
    breaks: usize,
}

impl StepFolder {
    pub fn push(&mut self, pool: &mut StepPool, step: Step) {
        if let Step::Time(time) = step {
            self.end_segment(pool);
            self.folded.order.push(TIME);
            self.folded.times.push(time);
            return;
        }
        self.breaks += usize::from(matches!(step, Step::Pause | Step::Gap(_)));
        self.open.push(pool.index_of(step));
    }

    /// Notes where the next block lies, unless it just follows the last one.
    pub fn locate(&mut self, position: impl FnOnce() -> Option<Position>) {
        let positions = &mut self.folded.positions;
        if positions.len() <= self.breaks {
            positions.resize(self.breaks, None);
            positions.push(position());
        }
    }

    /// Returns the pool's id for the segment, unless it is empty.
    pub fn end_segment(&mut self, pool: &mut StepPool) -> Option<u32> {
        if self.open.is_empty() {
            return None;
        }
        let id = pool.id_of(&self.open);
        self.open.clear();
        self.folded.order.push(id);
        Some(id)
    }

    pub fn repeat_segment(&mut self, id: u32) {
        self.folded.order.push(id);
    }

    pub fn finish(mut self, pool: &mut StepPool) -> FoldedSteps {
        self.end_segment(pool);
        pool.copy_into(&mut self.folded);
        self.folded
    }
}

/// The decoder makes each function once, so its address stands for its name.
fn hash_of(step: &Step) -> u64 {
    match step {
        Step::Block(block) => {
            FxBuildHasher.hash_one((block.address, block.instructions, block.taken, block.view))
        }
        Step::Enter { function, .. } => FxBuildHasher.hash_one(Arc::as_ptr(function)),
        Step::Ptwrite(value) => FxBuildHasher.hash_one(value),
        _ => FxBuildHasher.hash_one(std::mem::discriminant(step)),
    }
}
