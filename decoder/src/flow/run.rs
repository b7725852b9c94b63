//! A run is a start address, the decisions taken from it, and a length. With the code, that is
//! enough to walk it again, so the stages share nothing else.

use super::block::{CodeBlock, Edge};
use crate::model::Branch;
use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Run {
    pub start: u64,
    /// One bit for each conditional jump and compressed return, the first at the top.
    pub decisions: u32,
    pub instructions: u16,
}

impl Run {
    pub const MAX_DECISIONS: u32 = u32::BITS;
    /// A run takes no further block once it has so many instructions, so that its counts stay small.
    pub const LONG: u16 = 2048;

    /// Arrives at an address and runs nothing.
    pub fn empty(start: u64) -> Self {
        Self { start, ..Self::default() }
    }
}

/// Where the calls that a run has made return to.
pub(crate) type Pushed = SmallVec<[Edge; 8]>;

/// Walks a run again, block by block.
pub(crate) struct Replay {
    /// To the next block.
    pub edge: Edge,
    pub left: u16,
    pub decisions: u32,
    pushed: Pushed,
}

impl Replay {
    pub fn new(run: Run) -> Self {
        let Run { start, decisions, instructions: left } = run;
        Self { edge: Edge::to(start), left, decisions, pushed: Pushed::new() }
    }

    pub fn address(&self) -> u64 {
        self.edge.to
    }

    /// How many of a block's instructions belong to the run.
    pub fn instructions_in(&self, block: &CodeBlock) -> u8 {
        self.left.min(block.instructions.into()) as u8
    }

    /// Steps over the next block, and returns whether its branch was taken.
    #[inline(always)]
    pub fn pass(&mut self, block: &CodeBlock) -> bool {
        self.left -= u16::from(block.instructions);
        if block.pushes() {
            self.pushed.push(Edge::from(block, false));
        }
        let taken = match block.branch {
            Branch::None | Branch::PageSwitch => false,
            Branch::Conditional | Branch::Return => {
                let bit = self.decisions >> (Run::MAX_DECISIONS - 1) != 0;
                self.decisions <<= 1;
                bit | (block.branch == Branch::Return)
            }
            _ => true,
        };
        self.edge = match block.branch {
            Branch::Return => self.pushed.pop().unwrap_or(Edge::to(0)),
            _ => Edge::from(block, taken),
        };
        taken
    }
}
