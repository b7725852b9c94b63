//! What a string of TNT bits does from an address, worked out once and remembered.

use super::block::{Block, Blocks, Branch};
use super::returns::Returns;
use super::run::{Pushed, Run};
use crate::code::{Code, View};
use crate::memo::Memo;
use crate::{CacheCounts, Cause};
use std::sync::Arc;

/// Keeps every count within a run small.
const MAX_INSTRUCTIONS: u16 = 2048;
/// About 30 MB. Past that the traced code doesn't repeat, and starting over costs little.
const MAX_LEGS: usize = 400_000;

/// A run, and what it leaves for the packet decoder to do.
#[derive(Clone, Copy)]
pub(super) struct Leg {
    /// Where the flow goes on, or where it failed.
    pub next: u64,
    pub decisions: u32,
    pushed_at: u32,
    pub instructions: u16,
    pushed: u16,
    /// How many bits it took.
    pub used: u8,
    pub end: End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    /// At `next`.
    Continue,
    /// With a compressed return to a call from before the leg.
    Return,
    /// With a branch that needs a TIP; `pops` if that is a return to a call from before the leg.
    Indirect {
        pops: bool,
    },
    /// Before a branch whose deferred TIP has not come yet.
    Stalled,
    /// With a conditional jump for which there is no bit.
    Undecided,
    Failed(Cause),
}

/// How far a leg goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// No further than its bits prove: an interrupt may come right after the last.
    Bits,
    /// On to the branch that the next packet is about.
    Branch,
}

pub(crate) struct Legs {
    pub blocks: Blocks,
    /// The same calls take the same branches again and again, and a leg spans some ten blocks.
    known: Memo<(u64, u64), Leg>,
    pushed: Vec<u64>,
    pub is_caching: bool,
    counts: CacheCounts,
    counts_when_emptied: CacheCounts,
}

impl Legs {
    pub fn new(code: &Arc<Code>, is_caching: bool) -> Self {
        let (known, pushed, counts, counts_when_emptied) = Default::default();
        Self { blocks: Blocks::new(code), known, pushed, is_caching, counts, counts_when_emptied }
    }

    pub fn len(&self) -> usize {
        self.known.len()
    }

    pub fn take_counts(&mut self) -> CacheCounts {
        self.counts_when_emptied = CacheCounts::default();
        std::mem::take(&mut self.counts)
    }

    pub fn set_view(&mut self, view: View) {
        if self.blocks.set_view(view) {
            self.known.clear();
        }
    }

    /// `marked` holds at most [`Run::MAX_DECISIONS`] bits under a leading 1.
    #[inline(always)]
    pub(super) fn find(&mut self, start: u64, marked: u64, reach: Reach) -> Leg {
        let context = u64::from(self.blocks.view().tag(start)) << 1 | reach as u64;
        let key = (start, marked | context << (Run::MAX_DECISIONS + 1));
        self.counts.lookups += 1;
        match self.known.find(&key) {
            Some(index) => *self.known.value(index),
            None => self.learn(key, marked, reach),
        }
    }

    /// Pushes the return addresses that the last leg found leaves behind.
    #[inline(always)]
    pub(super) fn push_calls(&self, leg: &Leg, returns: &mut Returns) {
        returns.push(&self.pushed[leg.pushed_at as usize..], leg.pushed.into());
    }

    #[inline(never)]
    fn learn(&mut self, key: (u64, u64), marked: u64, reach: Reach) -> Leg {
        self.counts.misses += 1;
        let is_full = self.known.len() >= MAX_LEGS || self.pushed.len() >= 8 * MAX_LEGS;
        if is_full || self.counts.is_futile_since(self.counts_when_emptied) {
            self.known.clear();
            self.counts_when_emptied = self.counts;
        }
        if self.known.len() == 0 {
            self.pushed.clear();
            if self.blocks.len() >= MAX_LEGS {
                self.blocks.clear();
            }
        }
        let mut walk = Walk::new(key.0, marked);
        let end = walk.finish(&mut self.blocks, reach);
        let leg = Leg {
            next: walk.address,
            decisions: walk.decisions,
            pushed_at: self.pushed.len() as u32,
            instructions: walk.instructions,
            pushed: walk.pushed.len() as u16,
            used: walk.used as u8,
            end,
        };
        self.pushed.extend_from_slice(&walk.pushed);
        if self.is_caching {
            self.known.add(key, leg);
        }
        leg
    }
}

struct Walk {
    address: u64,
    marked: u64,
    left: u32,
    used: u32,
    decisions: u32,
    instructions: u16,
    /// The last decision.
    taken: bool,
    pushed: Pushed,
}

impl Walk {
    fn new(address: u64, marked: u64) -> Self {
        let (left, pushed) = (marked.ilog2(), Pushed::new());
        Self { address, marked, left, used: 0, decisions: 0, instructions: 0, taken: false, pushed }
    }

    fn finish(&mut self, blocks: &mut Blocks, reach: Reach) -> End {
        while self.instructions < MAX_INSTRUCTIONS && (self.left > 0 || reach == Reach::Branch) {
            let Some(block) = blocks.after(self.taken, self.address) else {
                return End::Failed(Cause::NoCode);
            };
            if let Some(end) = self.pass(block, reach) {
                return end;
            }
        }
        End::Continue
    }

    #[inline(always)]
    fn pass(&mut self, block: &Block, reach: Reach) -> Option<End> {
        let next = match block.branch {
            Branch::None | Branch::PageSwitch => Ok(block.end()),
            Branch::Jump | Branch::Call => Ok(block.target),
            Branch::Conditional => match self.decide() {
                Some(taken) => Ok(block.next(taken)),
                None => Err(End::Undecided),
            },
            // The TIP of a return is never deferred, so a waiting bit is this return's.
            Branch::Return => match (self.decide(), self.pushed.pop()) {
                (Some(true), pushed) => pushed.ok_or(End::Return),
                (Some(false), _) => Err(End::Failed(Cause::Mismatch)),
                (None, pushed) => Err(End::Indirect { pops: pushed.is_none() }),
            },
            _ if reach == Reach::Bits => return Some(End::Stalled),
            _ => Err(End::Indirect { pops: false }),
        };
        self.instructions += u16::from(block.instructions);
        if block.pushes() {
            self.pushed.push(block.end());
        }
        next.map(|next| self.address = next).err()
    }

    fn decide(&mut self) -> Option<bool> {
        self.left = self.left.checked_sub(1)?;
        let bit = (self.marked >> self.left) as u32 & 1;
        self.used += 1;
        self.decisions |= bit << (Run::MAX_DECISIONS - self.used);
        self.taken = bit != 0;
        Some(self.taken)
    }
}
