//! The path that a string of TNT bits takes from an address, walked once and cached.

use super::block::{BlockCache, CodeBlock};
use super::return_stack::ReturnStack;
use super::run::{Pushed, Run};
use crate::code::Code;
use crate::memo::Memo;
use crate::model::{Branch, CacheCounts, Caching, Cause, View};
use std::sync::Arc;

/// Keeps every count within a run small.
const MAX_INSTRUCTIONS: u16 = 2048;
/// About 30 MB. Past that the traced code doesn't repeat, and starting over costs little.
const MAX_PATHS: usize = 400_000;

/// A run, and what it leaves for the packet decoder to do.
#[derive(Clone, Copy)]
pub(super) struct TntPath {
    /// Where the flow goes on, or where it failed.
    pub next: u64,
    pub decisions: u32,
    /// Where the cache keeps the return addresses that it leaves behind.
    pushed_at: u32,
    pub instructions: u16,
    /// How many those are.
    pushed: u16,
    /// How many bits it took.
    pub used: u8,
    pub end: PathEnd,
}

/// It has a tag of its own, since one that is folded into the cause takes longer to test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum PathEnd {
    /// At `next`.
    Continue,
    /// With a compressed return to a call from before the path.
    CompressedReturn,
    /// With a branch that needs a TIP, and leaves the return stack alone.
    Indirect,
    /// With a return that needs a TIP, to a call from before the path.
    UncompressedReturn,
    /// Before a branch whose deferred TIP has not come yet.
    Stalled,
    /// With a conditional jump for which there is no bit.
    Undecided,
    Failed(Cause),
}

/// How far a path goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Limit {
    /// No further than its bits prove: an interrupt may come right after the last.
    LastBit,
    /// On to the branch that the next TIP belongs to.
    NextTip,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    start: u64,
    /// The bits under their leading 1, and above that the limit and the view's tag.
    packed: u64,
}

pub(crate) struct TntPathCache {
    pub blocks: BlockCache,
    /// The same calls take the same branches again and again, and a path spans some ten blocks.
    known: Memo<Key, TntPath>,
    pushed: Vec<u64>,
    pub caching: Caching,
    counts: CacheCounts,
    counts_when_emptied: CacheCounts,
}

impl TntPathCache {
    pub fn new(code: &Arc<Code>, caching: Caching) -> Self {
        Self {
            blocks: BlockCache::new(code),
            known: Memo::default(),
            pushed: Vec::new(),
            caching,
            counts: CacheCounts::default(),
            counts_when_emptied: CacheCounts::default(),
        }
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
    pub(super) fn find(&mut self, start: u64, marked: u64, limit: Limit) -> TntPath {
        let context = u64::from(self.blocks.view().tag(start)) << 1 | limit as u64;
        let key = Key { start, packed: marked | context << (Run::MAX_DECISIONS + 1) };
        self.counts.lookups += 1;
        match self.known.find_likely(&key) {
            Some((_, &path)) => path,
            None => *self.find_or_learn(key, marked, limit),
        }
    }

    #[inline(never)]
    fn find_or_learn(&mut self, key: Key, marked: u64, limit: Limit) -> &TntPath {
        let index = self.known.find_unlikely(key).unwrap_or_else(|| self.learn(key, marked, limit));
        self.known.value(index)
    }

    /// Pushes the return addresses that a path leaves behind. It must be the one that was found last.
    #[inline(always)]
    pub(super) fn push_calls(&self, path: &TntPath, returns: &mut ReturnStack) {
        if path.pushed > 0 {
            returns.push(&self.pushed[path.pushed_at as usize..], path.pushed.into());
        }
    }

    #[inline(never)]
    fn learn(&mut self, key: Key, marked: u64, limit: Limit) -> u32 {
        self.counts.misses += 1;
        let is_full = self.known.len() >= MAX_PATHS || self.pushed.len() >= 8 * MAX_PATHS;
        if is_full
            || self.caching == Caching::Off
            || self.counts.is_futile_since(self.counts_when_emptied)
        {
            self.known.clear();
            self.counts_when_emptied = self.counts;
        }
        if self.known.len() == 0 {
            self.pushed.clear();
            if self.blocks.len() >= MAX_PATHS {
                self.blocks.clear();
            }
        }
        let mut walk = PathBuilder::new(key.start, marked);
        let end = walk.finish(&mut self.blocks, limit);
        let path = TntPath {
            next: walk.address,
            decisions: walk.decisions,
            pushed_at: self.pushed.len() as u32,
            instructions: walk.instructions,
            pushed: walk.pushed.len() as u16,
            used: walk.used as u8,
            end,
        };
        self.pushed.extend_from_slice(&walk.pushed);
        // No lookup has a key without the leading 1.
        let key = if self.caching == Caching::On { key } else { Key { packed: 0, ..key } };
        self.known.add(key, path)
    }
}

struct PathBuilder {
    address: u64,
    marked: u64,
    /// How many bits are left.
    left: u32,
    used: u32,
    decisions: u32,
    instructions: u16,
    /// The last decision.
    taken: bool,
    pushed: Pushed,
}

impl PathBuilder {
    fn new(address: u64, marked: u64) -> Self {
        let (left, pushed) = (marked.ilog2(), Pushed::new());
        Self { address, marked, left, used: 0, decisions: 0, instructions: 0, taken: false, pushed }
    }

    fn finish(&mut self, blocks: &mut BlockCache, limit: Limit) -> PathEnd {
        while self.instructions < MAX_INSTRUCTIONS && (self.left > 0 || limit == Limit::NextTip) {
            let Some(block) = blocks.after(self.taken, self.address) else {
                return PathEnd::Failed(Cause::NoCode);
            };
            if let Some(end) = self.pass(block, limit) {
                return end;
            }
        }
        PathEnd::Continue
    }

    #[inline(always)]
    fn pass(&mut self, block: &CodeBlock, limit: Limit) -> Option<PathEnd> {
        let next = match block.branch {
            Branch::None | Branch::PageSwitch => Ok(block.end()),
            Branch::Jump | Branch::Call => Ok(block.target),
            Branch::Conditional => match self.next_bit() {
                Some(taken) => Ok(block.next(taken)),
                None => Err(PathEnd::Undecided),
            },
            // The TIP of a return is never deferred, so a waiting bit is this return's.
            Branch::Return => match (self.next_bit(), self.pushed.pop()) {
                (Some(true), pushed) => pushed.ok_or(PathEnd::CompressedReturn),
                (Some(false), _) => Err(PathEnd::Failed(Cause::Mismatch)),
                (None, None) => Err(PathEnd::UncompressedReturn),
                (None, Some(_)) => Err(PathEnd::Indirect),
            },
            _ if limit == Limit::LastBit => return Some(PathEnd::Stalled),
            _ => Err(PathEnd::Indirect),
        };
        self.instructions += u16::from(block.instructions);
        if block.pushes() {
            self.pushed.push(block.end());
        }
        match next {
            Ok(next) => {
                self.address = next;
                None
            }
            Err(end) => Some(end),
        }
    }

    fn next_bit(&mut self) -> Option<bool> {
        self.left = self.left.checked_sub(1)?;
        let bit = (self.marked >> self.left) as u32 & 1;
        self.used += 1;
        self.decisions |= bit << (Run::MAX_DECISIONS - self.used);
        self.taken = bit != 0;
        Some(self.taken)
    }
}
