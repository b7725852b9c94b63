//! The path that a string of TNT bits takes from an address, walked once and cached.

use super::block::{BlockCache, Edge, KnownBlock};
use super::return_stack::{DEPTH, PUSHED_AT_ONCE};
use super::run::{Pushed, Run};
use super::stretch::{Place, Stretch};
use crate::code::Code;
use crate::memo::{CacheLine, Entry, Memo, Trail, make_room};
use crate::model::{Branch, CacheCounts, Caching, Cause, View};
use std::sync::Arc;

/// About 30 MB. Past that the traced code doesn't repeat, and starting over costs little.
const MAX_PATHS: usize = 400_000;

/// A run, what it leaves for the packet decoder to do, and when else it is the right one.
#[derive(Clone, Copy)]
pub(super) struct TntPath {
    /// Where the flow goes on, or where it failed.
    pub next: u64,
    /// The bits and the TIP that it uses, and its instructions.
    pub advance: Place,
    /// The first at the top.
    decisions: u32,
    /// The bits that it uses.
    mask: u32,
    /// Of its code.
    tag: u32,
    /// Where the cache keeps the return addresses that it leaves behind.
    pub pushed_at: u32,
    /// How many bits may wait for the next TIP: this many, and the counts above it in the range.
    least_waiting: u16,
    /// With 0, the inner loop leaves the path to the walker.
    waiting_range: u16,
    instructions: u16,
    /// How many addresses it leaves behind; -1 if it returns from an earlier call.
    pub growth: i8,
    pub end: PathEnd,
}

impl TntPath {
    pub fn used(&self) -> u32 {
        self.advance.bits()
    }

    pub fn instructions(&self) -> u16 {
        self.instructions
    }

    pub fn run(&self, start: u64) -> Run {
        Run { start, decisions: self.decisions, instructions: self.instructions() }
    }

    /// Whether it is what these bits do from its start, when `waiting` of them come before the next
    /// TIP. Most paths end early, and then the later bits don't matter.
    #[inline(always)]
    pub fn fits(&self, bits: u32, waiting: u16, user_tag: u32) -> bool {
        bits & self.mask == self.decisions
            && waiting.wrapping_sub(self.least_waiting) < self.waiting_range
            && View::is_seen(self.tag, user_tag)
    }

    pub fn is_guessable(&self) -> bool {
        self.waiting_range > 0
    }

    /// Lets [`Self::fits`] accept the path, if the inner loop can follow it. It was found with `marked`.
    fn allow_guessing(&mut self, marked: u64) {
        const ANY: u32 = u16::MAX as u32 / 2;
        let used = self.used();
        let waiting = match self.end {
            _ if self.growth > PUSHED_AT_ONCE as i8 => return,
            PathEnd::Continue if used == Run::MAX_DECISIONS && self.instructions() < Run::LONG => {
                used + 1..ANY
            }
            PathEnd::CompressedReturn => used..ANY,
            // Its TIP was deferred, so it is no return, which would have taken the next bit.
            PathEnd::Indirect if used < marked.ilog2() => used..Run::MAX_DECISIONS + 1,
            PathEnd::Indirect | PathEnd::UncompressedReturn => used..used + 1,
            _ => return,
        };
        (self.least_waiting, self.waiting_range) = (waiting.start as u16, waiting.len() as u16);
    }
}

/// The top `count` bits, under a leading 1.
pub(super) fn marked(bits: u32, count: u32) -> u64 {
    (1 << u32::BITS | u64::from(bits)) >> (u32::BITS - count)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
pub(super) struct Key {
    pub start: u64,
    /// The bits under their leading 1, and above that the limit and the view's tag.
    packed: u64,
}

const _: () = assert!(CacheLine::holds_entry::<Key, TntPath>());

pub(crate) struct TntPathCache {
    pub blocks: BlockCache,
    /// The same calls take the same branches again and again, and a path spans some ten blocks.
    pub(super) known: Memo<Key, TntPath, CacheLine>,
    /// The return addresses that the paths leave behind, and then [`PUSHED_AT_ONCE`] spare ones.
    pub(super) pushed: Vec<u64>,
    pub caching: Caching,
    pub(super) counts: CacheCounts,
    counts_when_emptied: CacheCounts,
}

impl TntPathCache {
    pub fn new(code: &Arc<Code>, caching: Caching) -> Self {
        Self {
            blocks: BlockCache::new(code),
            known: Memo::default(),
            pushed: vec![0; PUSHED_AT_ONCE],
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
    pub(super) fn find(&mut self, start: u64, marked: u64, limit: Limit) -> &TntPath {
        let key = self.key(start, marked, limit);
        self.counts.lookups += 1;
        let index = self.known.find(&key).unwrap_or_else(|| {
            let trail = self.learn(key, marked, limit);
            self.known.take(trail)
        });
        self.known.value(index)
    }

    /// Makes a trail expect the path from a place in a stretch.
    #[cold]
    #[inline(never)]
    pub(super) fn correct(
        &mut self,
        trail: Trail,
        start: u64,
        stretch: &Stretch,
        place: Place,
    ) -> Trail {
        let (bits, waiting) = (stretch.bits_from(place), stretch.waiting_at(place));
        let count = u32::from(waiting).min(Run::MAX_DECISIONS);
        let limit = if u32::from(waiting) > count { Limit::LastBit } else { Limit::NextTip };
        let (marked, tag) = (marked(bits, count), self.user_tag());
        let key = self.key(start, marked, limit);
        let serves = |other: &Entry<Key, TntPath, CacheLine>| {
            other.key.start == start && other.value.fits(bits, waiting, tag)
        };
        self.known.correct(trail, &key, serves).unwrap_or_else(|| self.learn(key, marked, limit))
    }

    fn key(&self, start: u64, marked: u64, limit: Limit) -> Key {
        let context = u64::from(self.blocks.view().tag(start)) << 1 | limit as u64;
        Key { start, packed: marked | context << (Run::MAX_DECISIONS + 1) }
    }

    pub(super) fn user_tag(&self) -> u32 {
        self.blocks.view().user_tag()
    }

    /// The return addresses that a path leaves behind. It must be the one that was found last.
    pub(super) fn calls_of(&self, path: &TntPath) -> &[u64] {
        &self.pushed[path.pushed_at as usize..][..path.growth.max(0) as usize]
    }

    #[inline(never)]
    fn learn(&mut self, key: Key, marked: u64, limit: Limit) -> Trail {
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
            self.pushed.truncate(PUSHED_AT_ONCE);
            if self.blocks.len() >= MAX_PATHS {
                self.blocks.clear();
            }
        }
        let mut calls = Pushed::new();
        let mut path = walk(&mut self.blocks, key.start, marked, limit, &mut calls);
        let pushed_at = self.pushed.len() - PUSHED_AT_ONCE;
        for (index, call) in calls[calls.len().saturating_sub(DEPTH)..].iter().enumerate() {
            self.pushed[pushed_at + index] = call.to;
            make_room(&mut self.pushed);
            self.pushed.push(0);
        }
        path.pushed_at = pushed_at as u32;
        if self.caching == Caching::Off {
            // No lookup has a key without the leading 1.
            return self.known.add_expected(Key { packed: 0, ..key }, path);
        }
        path.allow_guessing(marked);
        self.known.add_expected(key, path)
    }
}

/// Follows the code from `start`. `calls` gets those that have not returned at the path's end.
#[inline(always)]
fn walk(
    blocks: &mut BlockCache,
    start: u64,
    marked: u64,
    limit: Limit,
    calls: &mut Pushed,
) -> TntPath {
    let count = marked.ilog2();
    let (mut edge, mut left, mut instructions) = (blocks.edge_to(start), count, 0);
    let end = loop {
        // Most blocks end in a conditional jump, and take this shorter way.
        let mut id = blocks.linked(edge);
        while left > 0
            && instructions < Run::LONG
            && let Some(KnownBlock { block, .. }) = blocks.get(id)
            && block.branch == Branch::Conditional
        {
            (left, instructions) = (left - 1, instructions + u16::from(block.instructions));
            let taken = marked >> left & 1 != 0;
            (id, edge) = (blocks.next(id, taken), Edge::from(block, taken));
        }
        if instructions >= Run::LONG || left == 0 && limit == Limit::LastBit {
            break PathEnd::Continue;
        }
        let Some(block) = blocks.along(edge) else { break PathEnd::Failed(Cause::NoCode) };
        let mut next_bit = || {
            left = left.checked_sub(1)?;
            Some(marked >> left & 1 != 0)
        };
        let next = match block.branch {
            Branch::Conditional => {
                next_bit().map(|bit| Edge::from(block, bit)).ok_or(PathEnd::Undecided)
            }
            Branch::None | Branch::PageSwitch => Ok(Edge::from(block, false)),
            Branch::Jump | Branch::Call => Ok(Edge::from(block, true)),
            // The TIP of a return is never deferred, so a waiting bit is this return's.
            Branch::Return => match (next_bit(), calls.pop()) {
                (Some(true), call) => call.ok_or(PathEnd::CompressedReturn),
                (Some(false), _) => Err(PathEnd::Failed(Cause::Mismatch)),
                (None, None) => Err(PathEnd::UncompressedReturn),
                (None, Some(_)) => Err(PathEnd::Indirect),
            },
            _ if limit == Limit::LastBit => break PathEnd::Stalled,
            _ => Err(PathEnd::Indirect),
        };
        instructions += u16::from(block.instructions);
        if block.pushes() {
            calls.push(Edge::from(block, false));
        }
        match next {
            Ok(next) => edge = next,
            Err(end) => break end,
        }
    };
    blocks.end_walk(edge);
    let used = count - left;
    let takes_tip = matches!(end, PathEnd::Indirect | PathEnd::UncompressedReturn);
    let pops = matches!(end, PathEnd::CompressedReturn | PathEnd::UncompressedReturn);
    // The leading 1 falls off the top.
    let decisions = (marked >> left << (Run::MAX_DECISIONS - used)) as u32;
    TntPath {
        next: edge.to,
        advance: Place::new(used, takes_tip.into()).with_instructions(instructions),
        decisions,
        mask: !u32::MAX.unbounded_shr(used),
        tag: blocks.view().tag(start),
        pushed_at: 0,
        waiting_range: 0,
        least_waiting: 0,
        growth: calls.len().min(DEPTH) as i8 - i8::from(pops),
        instructions,
        end,
    }
}
