//! Moving through a history, as far as a step goes or until something watched happens.

use super::history::{History, Moment, Place, Source, Touch};
use gdbstub::target::ext::breakpoints::WatchKind;
use ptslice_decoder::{Class, Classes};
use rustc_hash::FxHashMap;
use std::ops::{Range, RangeInclusive};

pub struct Cursor {
    pub history: History,
    pub now: Moment,
    /// The moments that can be reached.
    pub bounds: RangeInclusive<Moment>,
    /// How many there are at each address.
    breakpoints: FxHashMap<u64, u32>,
    watchpoints: Vec<Watchpoint>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Forwards,
    Backwards,
}

/// How far to go if nothing stops it earlier.
#[derive(Clone)]
pub enum Reach {
    /// One instruction, and on while the address is in this range. It passes over interrupts and thunks.
    Step(Range<u64>),
    Unlimited,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    Stepped,
    Breakpoint,
    Watchpoint(WatchKind, Touch),
    /// The history has no more in this direction.
    Bound(Direction),
}

#[derive(Clone, PartialEq)]
pub struct Watched {
    pub addresses: RangeInclusive<u64>,
    pub kind: WatchKind,
}

struct Watchpoint {
    watched: Watched,
    touches: Vec<Touch>,
}

impl Cursor {
    /// It stands just before the first instruction of the `included` classes. It can reach from there
    /// to their last, and the dispatcher around them, but not the tracer's work before and after.
    /// A window that is not whole is served to its very end, since that may be a crash.
    pub fn new(history: History, included: Classes, is_whole: bool) -> Self {
        let places = history.places();
        let is_included = |place: &Place| included.contains(place.class);
        let first = places.iter().position(is_included).unwrap_or(0);
        let last = places.iter().rposition(is_included).unwrap_or(places.len() - 1);
        let is_dispatch = |place: &&Place| place.class == Class::Dispatch;
        let start = first - places[..first].iter().rev().take_while(is_dispatch).count();
        // The last instruction's result shows only at the moment after it.
        let after = places[last + 1..].iter().take_while(is_dispatch).count().max(1);
        let very_end = places.len() - 1;
        let end = if is_whole { very_end.min(last + after) } else { very_end };
        // From there a breakpoint on the body still lies ahead.
        let now = (start..first).rfind(|&moment| !places[moment].is_thunk).unwrap_or(start);
        Self {
            now: now as Moment,
            bounds: start as Moment..=end as Moment,
            history,
            breakpoints: FxHashMap::default(),
            watchpoints: Vec::new(),
        }
    }

    pub fn add_breakpoint(&mut self, address: u64) {
        *self.breakpoints.entry(address).or_default() += 1;
    }

    /// Returns whether there was one.
    pub fn remove_breakpoint(&mut self, address: u64) -> bool {
        let Some(count) = self.breakpoints.remove(&address) else { return false };
        if count > 1 {
            self.breakpoints.insert(address, count - 1);
        }
        true
    }

    pub fn watch(&mut self, watched: Watched) {
        let sources: &[Source] = match watched.kind {
            WatchKind::Write => &[Source::Store, Source::Foreign],
            WatchKind::Read => &[Source::Load],
            WatchKind::ReadWrite => &[Source::Load, Source::Store],
        };
        let touches = self.history.touches(watched.addresses.clone(), sources);
        self.watchpoints.push(Watchpoint { watched, touches });
    }

    /// Returns whether it was watched.
    pub fn unwatch(&mut self, watched: &Watched) -> bool {
        let found = self.watchpoints.iter().position(|it| it.watched == *watched);
        found.map(|index| self.watchpoints.swap_remove(index)).is_some()
    }

    /// A watchpoint stops it on the far side of the access: after it, or backwards before it.
    pub fn go(&mut self, direction: Direction, reach: &Reach) -> Stop {
        let next_touch = self.next_touch(direction);
        // How many interrupts it has gone into on the way.
        let mut depth = 0u32;
        loop {
            let from = self.now;
            self.now = match direction {
                Direction::Forwards if from < *self.bounds.end() => from + 1,
                Direction::Backwards if from > *self.bounds.start() => from - 1,
                _ => return Stop::Bound(direction),
            };
            let (passed, here) = (from.min(self.now), self.history.place(self.now));
            if let Some((kind, touch)) = next_touch.filter(|(_, touch)| touch.moment == passed) {
                return Stop::Watchpoint(kind, touch);
            }
            if self.breakpoints.contains_key(&here.pc) {
                return Stop::Breakpoint;
            }
            let Reach::Step(range) = reach else { continue };
            let ends = self.history.place(passed).ends_interrupt;
            let begins = self.history.place(passed + 1).begins_interrupt;
            let (leaves, enters) = match direction {
                Direction::Forwards => (ends, begins),
                Direction::Backwards => (begins, ends),
            };
            depth = depth.saturating_sub(leaves.into()) + u32::from(enters);
            if depth == 0 && !here.is_thunk && !range.contains(&here.pc) {
                return Stop::Stepped;
            }
        }
    }

    fn next_touch(&self, direction: Direction) -> Option<(WatchKind, Touch)> {
        let nearest_of = |Watchpoint { watched, touches }: &Watchpoint| {
            let (past, coming) =
                touches.split_at(touches.partition_point(|it| it.moment < self.now));
            let touch = if direction == Direction::Forwards { coming.first() } else { past.last() };
            Some((watched.kind, *touch?))
        };
        let nearest = self.watchpoints.iter().filter_map(nearest_of);
        nearest.min_by_key(|(_, touch)| touch.moment.abs_diff(self.now))
    }
}
