//! What a run does in a state, worked out once and remembered: the inner loop of the window stage.

use super::machine::{Machine, Passed, Sink, Stop};
use super::stack::{Frame, Frames, NO_FRAME, Pending, State, StateId};
use super::{Class, Classes};
use crate::CacheCounts;
use crate::flow::Event;
use crate::flow::block::Branch;
use crate::flow::run::Run;
use crate::memo::Memo;
use crate::profile::{Cost, NodeId};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// About 70 MB, and as much again for the stacks.
const MAX_MOVES: usize = 500_000;
const MAX_FRAMES: usize = 400_000;

/// Where [`Tally::counts`] keeps the branches, after the instructions of each class.
pub(crate) mod count {
    pub const CONDITIONAL: usize = super::Class::COUNT;
    pub const TAKEN: usize = CONDITIONAL + 1;
    pub const CALLS: usize = CONDITIONAL + 2;
    pub const RETURNS: usize = CONDITIONAL + 3;
    pub const INDIRECT: usize = CONDITIONAL + 4;
    /// One more than is used, to fill whole words.
    pub const ALL: usize = CONDITIONAL + 6;
}

/// A polynomial hash of the own branch decisions. A stretch of them is one multiplication and one
/// addition, so the result doesn't depend on where runs are cut.
const PATH_BASE: u64 = 0x9e37_79b9_7f4a_7c15;

/// A window's state and its sums so far.
#[derive(Default)]
pub(crate) struct Tally {
    pub state: StateId,
    pub counts: [u64; count::ALL],
    pub path: u64,
    /// The counts of the moves that are being made.
    latest: Packed,
    /// The moves made, which count for the profile only if the window does.
    made: Vec<u32>,
    /// The same, for moves that were forgotten since.
    settled: FxHashMap<NodeId, (u64, u64)>,
}

impl Tally {
    pub fn extend_path(&mut self, mark: u64) {
        self.path = self.path.wrapping_mul(PATH_BASE).wrapping_add(mark);
    }

    pub fn instructions(&self) -> u64 {
        self.counts[..Class::COUNT].iter().sum()
    }

    /// Inlined, it would make the compiler unpack the counts at every move.
    #[inline(never)]
    fn widen(&mut self) {
        let latest: [u16; count::ALL] = bytemuck::cast(std::mem::take(&mut self.latest));
        self.counts.iter_mut().zip(latest).for_each(|(sum, count)| *sum += u64::from(count));
    }
}

/// Four counts of 16 bits in each word, so that they are added together.
type Packed = [u64; count::ALL / 4];

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Key {
    start: u64,
    /// The run's decisions and length, and how much of it was done before.
    rest: u64,
    /// The state, and the tag of the code.
    context: u64,
}

/// What is read of a move each time that it is made.
#[derive(Clone, Copy, Default)]
struct Move {
    path_factor: u64,
    path_term: u64,
    counts: Packed,
    next: StateId,
    has_cost: bool,
    stops: bool,
}

/// The rest of it, kept apart so that more moves fit into the CPU's cache.
struct Details {
    stop: Option<Stop>,
    costs: Range<u32>,
}

pub(crate) struct Moves {
    pub machine: Machine,
    states: Memo<State>,
    /// System calls reach the same code through the same callers again and again, so each pair of
    /// a stack and a run is walked once and then only counted.
    known: Memo<Key, Move>,
    details: Vec<Details>,
    hits: Vec<u64>,
    costs: Vec<Cost>,
    /// The last window's list of moves, for the next to grow into.
    spare_list: Vec<u32>,
    is_caching: bool,
    pub counts: CacheCounts,
    counts_when_emptied: CacheCounts,
}

impl Moves {
    pub fn new(machine: Machine, is_caching: bool) -> Self {
        let (states, known, details, hits, costs, spare_list, counts) = Default::default();
        Self {
            machine,
            states,
            known,
            details,
            hits,
            costs,
            spare_list,
            is_caching,
            counts,
            counts_when_emptied: counts,
        }
    }

    pub fn state(&self, id: StateId) -> State {
        self.states[id]
    }

    pub fn state_id(&mut self, state: State) -> StateId {
        self.states.id(state)
    }

    pub fn outside(&mut self) -> StateId {
        self.state_id(State { frame: NO_FRAME, pending: Pending::Direct })
    }

    /// Makes the moves of the runs that `events` start with, until one has an effect.
    /// Returns how many events were used.
    #[inline(never)]
    pub fn make_all(
        &mut self,
        tally: &mut Tally,
        events: &[Event],
    ) -> (usize, Option<(Run, Stop)>) {
        // So few instructions can't overflow the narrow sums, nor overfill the cache by much.
        let mut room = u16::MAX;
        let (mut used, mut stop) = (0, None);
        while let Some(&Event::Run { start, decisions, instructions }) = events.get(used)
            && instructions <= room
        {
            let run = Run { start, decisions, instructions };
            (used, room) = (used + 1, room - instructions);
            if let Some(found) = self.add(tally, run, 0) {
                stop = Some((run, found));
                break;
            }
        }
        tally.widen();
        self.counts.lookups += used as u64;
        if tally.made.len() > 2 * MAX_MOVES {
            self.settle(tally);
        }
        (used, stop)
    }

    pub fn make(&mut self, tally: &mut Tally, run: Run, skip: u16) -> Option<Stop> {
        let stop = self.add(tally, run, skip);
        tally.widen();
        self.counts.lookups += 1;
        stop
    }

    #[inline(always)]
    fn add(&mut self, tally: &mut Tally, run: Run, skip: u16) -> Option<Stop> {
        let tag = self.machine.sites.blocks.view().tag(run.start);
        let key = Key {
            start: run.start,
            rest: u64::from(run.decisions) << 32
                | u64::from(run.instructions) << 16
                | u64::from(skip),
            context: u64::from(tally.state) << 32 | u64::from(tag),
        };
        let known = if self.is_caching { self.known.find(&key) } else { None };
        let id = known.unwrap_or_else(|| self.learn(key, tally.state, run, skip));
        let found = self.known.value(id);
        tally.state = found.next;
        tally.path = tally.path.wrapping_mul(found.path_factor).wrapping_add(found.path_term);
        tally.latest = std::array::from_fn(|word| tally.latest[word] + found.counts[word]);
        if found.has_cost {
            tally.made.push(id);
        }
        if found.stops { self.details[id as usize].stop } else { None }
    }

    #[inline(never)]
    fn learn(&mut self, key: Key, state: StateId, run: Run, skip: u16) -> u32 {
        self.counts.misses += 1;
        let (mut state, first_cost) = (self.states[state], self.costs.len());
        let found = Move { path_factor: 1, ..Move::default() };
        let included = self.machine.included;
        let mut sums = Sums { found, included, costs: &mut self.costs, first_cost };
        let stop = self.machine.walk(&mut state, run, skip, &mut sums);
        let (next, has_cost) = (self.states.id(state), sums.costs.len() > first_cost);
        let found = Move { next, has_cost, stops: stop.is_some(), ..sums.found };
        self.details.push(Details { stop, costs: first_cost as u32..self.costs.len() as u32 });
        self.hits.push(0);
        // Without caching the key is made unlike all others, to keep the table quick.
        self.known.add(
            if self.is_caching { key } else { Key { start: self.counts.misses, ..key } },
            found,
        )
    }

    pub fn tally(&mut self, state: State) -> Tally {
        let made = std::mem::take(&mut self.spare_list);
        Tally { state: self.state_id(state), made, ..Tally::default() }
    }

    /// Ends a window, and adds it to the profile if it counts.
    pub fn retire(&mut self, mut tally: Tally, is_counted: bool) {
        if is_counted {
            tally.made.iter().for_each(|&id| self.hits[id as usize] += 1);
            for (&node, &(instructions, calls)) in &tally.settled {
                self.machine.tree.add(node, instructions, calls);
            }
        }
        tally.made.clear();
        self.spare_list = tally.made;
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.hits.len() > MAX_MOVES
            || self.costs.len() > 8 * MAX_MOVES
            || self.counts.is_futile_since(self.counts_when_emptied)
    }

    /// Turns a window's list of moves into sums, which need no move to be kept.
    fn settle(&self, tally: &mut Tally) {
        let mut add = |node, (instructions, calls)| {
            let sums = tally.settled.entry(node).or_default();
            *sums = (sums.0 + instructions, sums.1 + calls);
        };
        if tally.made.len() < self.hits.len() {
            let each = tally.made.drain(..).map(|id| &self.details[id as usize..]);
            each.for_each(|details| expand(&[1], details, &self.costs, &mut add));
        } else {
            let mut hits = vec![0; self.hits.len()];
            tally.made.drain(..).for_each(|id| hits[id as usize] += 1);
            expand(&hits, &self.details, &self.costs, add);
        }
    }

    /// Turns hits into the profile's sums and drops all moves. `live` is every tally in use, with
    /// the further states that its window keeps.
    pub fn forget<'t>(
        &mut self,
        live: impl Iterator<Item = (&'t mut Tally, Vec<&'t mut StateId>)>,
    ) {
        let tree = &mut self.machine.tree;
        expand(&self.hits, &self.details, &self.costs, |node, sums| tree.add(node, sums.0, sums.1));
        let states = std::mem::take(&mut self.states);
        let is_crowded = self.machine.frames.len() > MAX_FRAMES;
        let frames: Option<Frames> = is_crowded.then(|| std::mem::take(&mut self.machine.frames));
        for (tally, mut ids) in live {
            self.settle(tally);
            ids.push(&mut tally.state);
            for id in ids {
                let State { frame, pending } = states[*id];
                let frame =
                    frames.as_ref().map_or(frame, |old| self.machine.frames.adopt(old, frame));
                *id = self.states.id(State { frame, pending });
            }
        }
        if self.machine.sites.len() > MAX_MOVES {
            self.machine.sites.clear();
        }
        self.known.clear();
        self.costs.clear();
        self.details.clear();
        self.hits.clear();
        self.counts_when_emptied = self.counts;
    }
}

/// Gives `add` the instructions and calls of each context, for moves that were made so many times.
fn expand(
    hits: &[u64],
    details: &[Details],
    costs: &[Cost],
    mut add: impl FnMut(NodeId, (u64, u64)),
) {
    for (&hits, details) in hits.iter().zip(details).filter(|found| *found.0 > 0) {
        for cost in &costs[details.costs.start as usize..details.costs.end as usize] {
            add(cost.node, (hits * u64::from(cost.instructions), hits * u64::from(cost.calls)));
        }
    }
}

/// Adds up one move.
struct Sums<'a> {
    found: Move,
    included: Classes,
    costs: &'a mut Vec<Cost>,
    first_cost: usize,
}

impl Sums<'_> {
    #[inline]
    fn counts(&mut self) -> &mut [u16; count::ALL] {
        bytemuck::cast_mut(&mut self.found.counts)
    }

    #[inline]
    fn cost_of(&mut self, node: NodeId) -> &mut Cost {
        let known = self.costs[self.first_cost..].iter().rposition(|cost| cost.node == node);
        let index = known.map_or(self.costs.len(), |index| self.first_cost + index);
        if known.is_none() {
            self.costs.push(Cost { node, instructions: 0, calls: 0 });
        }
        &mut self.costs[index]
    }
}

impl Sink for Sums<'_> {
    #[inline(always)]
    fn block(&mut self, _: &Machine, frame: &Frame, passed: &Passed<'_>) {
        let Passed { block, place, taken, meaning } = passed;
        self.counts()[frame.class as usize] += u16::from(block.instructions);
        if *meaning == Branch::Conditional {
            self.landed(frame, place.mark(block.end()) ^ u64::from(*taken));
        }
        if !self.included.contains(frame.class) {
            return;
        }
        self.cost_of(frame.node).instructions += u16::from(block.instructions);
        let counts = self.counts();
        match meaning {
            Branch::Conditional => {
                counts[count::CONDITIONAL] += 1;
                counts[count::TAKEN] += u16::from(*taken);
            }
            Branch::Call => counts[count::CALLS] += 1,
            Branch::IndirectCall => {
                counts[count::CALLS] += 1;
                counts[count::INDIRECT] += 1;
            }
            Branch::IndirectJump => counts[count::INDIRECT] += 1,
            Branch::Return => counts[count::RETURNS] += 1,
            _ => {}
        }
    }

    fn landed(&mut self, frame: &Frame, mark: u64) {
        if frame.class == Class::Own {
            self.found.path_factor = self.found.path_factor.wrapping_mul(PATH_BASE);
            self.found.path_term = self.found.path_term.wrapping_mul(PATH_BASE).wrapping_add(mark);
        }
    }

    fn called(&mut self, frame: &Frame) {
        if self.included.contains(frame.class) {
            self.cost_of(frame.node).calls += 1;
        }
    }
}
