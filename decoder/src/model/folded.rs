//! A window's steps, stored so that what repeats is kept once.

use super::position::Position;
use super::step::{Block, Step};
use super::step_pool::{StepFolder, StepPool};
use std::borrow::Cow;

/// In the order of segments, this stands for the next of the times.
pub(super) const TIME: u32 = u32::MAX;

/// The steps of one window, cut into segments of which each distinct one is stored once. A loop
/// costs a few bytes a round, however long its body is.
#[derive(Clone, Debug, Default)]
pub struct FoldedSteps {
    pub(super) distinct: Vec<Step>,
    pub(super) segments: Segments,
    pub(super) order: Vec<u32>,
    pub(super) times: Vec<u64>,
    pub(super) positions: Vec<Option<Position>>,
    /// The id of the pool that it came from, and by distinct step the index there.
    pub(super) pool: u64,
    pub(super) pooled: Vec<u32>,
}

/// Lists of indexes of steps, one after another.
#[derive(Clone, Debug, Default)]
pub(super) struct Segments {
    pub indexes: Vec<u32>,
    ends: Vec<usize>,
}

impl Segments {
    pub fn add(&mut self, indexes: impl Iterator<Item = u32>) -> u32 {
        self.indexes.extend(indexes);
        self.ends.push(self.indexes.len());
        self.ends.len() as u32 - 1
    }

    #[inline]
    pub fn get(&self, id: u32) -> &[u32] {
        let start = id.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        &self.indexes[start..self.ends[id as usize]]
    }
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
        let segments = self.order.iter().filter(|&&segment| segment != TIME);
        segments.flat_map(|&segment| self.segments.get(segment)).filter_map(|&index| {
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

    /// A pool's id, and by distinct step a small number. Among the windows of one pool, equal numbers
    /// stand for equal steps, so what is worked out for a step can be kept.
    #[doc(hidden)]
    pub fn pooled(&self) -> (u64, &[u32]) {
        (self.pool, &self.pooled)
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
            _ => Some(Piece::Segment { id: segment, steps: self.segments.get(segment) }),
        })
    }
}

impl FromIterator<Step> for FoldedSteps {
    fn from_iter<I: IntoIterator<Item = Step>>(steps: I) -> Self {
        let (mut pool, mut folder) = (StepPool::new(), StepFolder::default());
        steps.into_iter().for_each(|step| folder.push(&mut pool, step));
        folder.finish(&mut pool)
    }
}
