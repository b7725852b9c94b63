//! A window's steps, stored so that what repeats is kept once.

use super::position::Position;
use super::step::{Block, Step};
use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::Arc;

/// In the order of segments, this stands for the next of the times.
const TIME: u32 = u32::MAX;

/// The steps of one window, cut into segments of which each distinct one is stored once. A loop
/// costs a few bytes a round, however long its body is.
#[derive(Clone, Debug, Default)]
pub struct FoldedSteps {
    distinct: Vec<Step>,
    /// Each is a list of indexes into `distinct`.
    segments: Vec<Arc<[u32]>>,
    order: Vec<u32>,
    times: Vec<u64>,
    positions: Vec<Option<Position>>,
}

/// A part of [`FoldedSteps`].
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub enum Piece<'a> {
    /// The ids count from 0 in order of first use. The steps are indexes into [`FoldedSteps::distinct`].
    Segment {
        id: u32,
        steps: &'a [u32],
    },
    Time(u64),
}

impl FoldedSteps {
    /// Every step, in order.
    pub fn iter(&self) -> impl Iterator<Item = Cow<'_, Step>> + Clone {
        self.pieces().flat_map(|piece| {
            let (indexes, time) = match piece {
                Piece::Segment { steps, .. } => (steps, None),
                Piece::Time(time) => (&[][..], Some(Cow::Owned(Step::Time(time)))),
            };
            indexes.iter().map(|&index| Cow::Borrowed(&self.distinct[index as usize])).chain(time)
        })
    }

    /// Every block, in order.
    pub fn blocks(&self) -> impl Iterator<Item = &Block> + Clone {
        let segments = self.order.iter().filter_map(|&segment| self.segments.get(segment as usize));
        segments.flat_map(|segment| segment.iter()).filter_map(|&index| {
            match &self.distinct[index as usize] {
                Step::Block(block) => Some(block),
                _ => None,
            }
        })
    }

    /// Each step but the times, once.
    #[doc(hidden)]
    pub fn distinct(&self) -> &[Step] {
        &self.distinct
    }

    /// Where the first block lies, and then the first after each pause or gap, if that is known.
    #[doc(hidden)]
    pub fn positions(&self) -> &[Option<Position>] {
        &self.positions
    }

    #[doc(hidden)]
    pub fn pieces(&self) -> impl Iterator<Item = Piece<'_>> + Clone {
        let mut times = self.times.iter();
        self.order.iter().filter_map(move |&segment| match segment {
            TIME => times.next().copied().map(Piece::Time),
            _ => Some(Piece::Segment { id: segment, steps: &self.segments[segment as usize] }),
        })
    }
}

impl FromIterator<Step> for FoldedSteps {
    fn from_iter<I: IntoIterator<Item = Step>>(steps: I) -> Self {
        let mut folder = StepFolder::default();
        steps.into_iter().for_each(|step| folder.push(step));
        folder.finish()
    }
}

/// Builds [`FoldedSteps`].
#[derive(Default)]
pub(crate) struct StepFolder {
    folded: FoldedSteps,
    step_indexes: HashTable<u32>,
    segment_indexes: FxHashMap<Arc<[u32]>, u32>,
    /// The segment that is being written.
    open: Vec<u32>,
    /// How many pauses and gaps there were.
    breaks: usize,
}

impl StepFolder {
    pub fn push(&mut self, step: Step) {
        if let Step::Time(time) = step {
            self.end_segment();
            self.folded.order.push(TIME);
            self.folded.times.push(time);
            return;
        }
        self.breaks += usize::from(matches!(step, Step::Pause | Step::Gap(_)));
        let distinct = &mut self.folded.distinct;
        let entry = self.step_indexes.entry(
            hash_of(&step),
            |&index| distinct[index as usize] == step,
            |&index| hash_of(&distinct[index as usize]),
        );
        let add = || {
            distinct.push(step);
            distinct.len() as u32 - 1
        };
        self.open.push(*entry.or_insert_with(add).get());
    }

    /// Notes where the next block lies, unless it just follows the last one.
    pub fn locate(&mut self, position: impl FnOnce() -> Option<Position>) {
        let positions = &mut self.folded.positions;
        if positions.len() <= self.breaks {
            positions.resize(self.breaks, None);
            positions.push(position());
        }
    }

    /// Returns the index of the segment, unless it is empty.
    pub fn end_segment(&mut self) -> Option<u32> {
        if self.open.is_empty() {
            return None;
        }
        let index = self.segment_indexes.get(&self.open[..]).copied().unwrap_or_else(|| {
            let (index, segment) = (self.folded.segments.len() as u32, Arc::from(&self.open[..]));
            self.segment_indexes.insert(Arc::clone(&segment), index);
            self.folded.segments.push(segment);
            index
        });
        self.open.clear();
        self.folded.order.push(index);
        Some(index)
    }

    pub fn repeat_segment(&mut self, index: u32) {
        self.folded.order.push(index);
    }

    pub fn finish(mut self) -> FoldedSteps {
        self.end_segment();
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
