//! What a run does in a state, worked out once and remembered: the inner loop of the window stage.

use super::machine::{Effect, Machine, Passed, Sink, Stop};
use super::stack::{Frame, Frames, Interner, NO_FRAME, Pending, State, StateId};
use super::{Class, Classes};
use crate::CacheCounts;
use crate::flow::Event;
use crate::flow::block::Branch;
use crate::flow::run::Run;
use crate::profile::{Cost, NodeId};
use rustc_hash::FxHashMap;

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
    /// One more than is used, to fill the vector registers.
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
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Key {
    start: u64,
    /// The run's decisions and length, and how much of it was done before.
    rest: u64,
    /// The state, and the tag of the code.
    context: u64,
}

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Move {
    key: Key,
    next: StateId,
    /// The move that came after this one last time, and most likely will again.
    successor: u32,
    path_factor: u64,
    path_term: u64,
    counts: [u16; count::ALL],
    has_cost: bool,
    stop: Option<(Effect, u64, u16)>,
    costs: (u32, u32),
    hits: u64,
}

pub(crate) struct Moves<'a> {
    pub machine: Machine<'a>,
    states: Interner<State>,
    /// System calls reach the same code through the same callers again and again, so each pair of
    /// a stack and a run is walked once and then only counted.
    known: FxHashMap<Key, u32>,
    moves: Vec<Move>,
    costs: Vec<Cost>,
    last: u32,
    is_caching: bool,
    pub counts: CacheCounts,
}

impl<'a> Moves<'a> {
    pub fn new(machine: Machine<'a>, is_caching: bool) -> Self {
        let (states, known, moves, costs, counts) = Default::default();
        let mut moves = Self { machine, states, known, moves, costs, last: 0, is_caching, counts };
        moves.forget([].into_iter());
        moves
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

    /// Makes the moves of the runs that `events` start with, until one has an effect or the cache
    /// is full. Returns how many events were used.
    pub fn make_all(
        &mut self,
        tally: &mut Tally,
        events: &[Event],
    ) -> (usize, Option<(Run, Stop)>) {
        for (index, &event) in events.iter().enumerate() {
            let Event::Run { start, decisions, instructions } = event else { return (index, None) };
            let run = Run { start, decisions, instructions };
            if let Some(stop) = self.make(tally, run, 0) {
                return (index + 1, Some((run, stop)));
            } else if self.is_full() {
                return (index + 1, None);
            }
        }
        (events.len(), None)
    }

    #[inline(always)]
    pub fn make(&mut self, tally: &mut Tally, run: Run, skip: u16) -> Option<Stop> {
        let tag = self.machine.sites.blocks.view().tag(run.start);
        let key = Key {
            start: run.start,
            rest: u64::from(run.decisions) << 32
                | u64::from(run.instructions) << 16
                | u64::from(skip),
            context: u64::from(tally.state) << 32 | u64::from(tag),
        };
        self.counts.lookups += 1;
        let mut id = self.moves[self.last as usize].successor;
        if self.moves[id as usize].key != key {
            id = self.find(key, tally.state, run, skip);
        }
        self.last = id;
        let found = &self.moves[id as usize];
        tally.state = found.next;
        tally.path = tally.path.wrapping_mul(found.path_factor).wrapping_add(found.path_term);
        for (sum, &count) in tally.counts.iter_mut().zip(&found.counts) {
            *sum += u64::from(count);
        }
        if found.has_cost {
            tally.made.push(id);
        }
        found.stop.map(|(effect, address, done)| Stop { effect, address, done })
    }

    fn find(&mut self, key: Key, state: StateId, run: Run, skip: u16) -> u32 {
        let id = self.known.get(&key).copied().unwrap_or_else(|| self.learn(key, state, run, skip));
        if self.is_caching {
            self.moves[self.last as usize].successor = id;
        }
        id
    }

    #[inline(never)]
    fn learn(&mut self, key: Key, state: StateId, run: Run, skip: u16) -> u32 {
        self.counts.misses += 1;
        let (mut state, first_cost) = (self.states[state], self.costs.len());
        let found = Move { key, path_factor: 1, ..Move::default() };
        let included = self.machine.included;
        let mut sums = Sums { found, included, costs: &mut self.costs, first_cost };
        let stop = self.machine.walk(&mut state, run, skip, &mut sums);
        let found = Move {
            next: self.states.id(state),
            stop: stop.map(|stop| (stop.effect, stop.address, stop.done)),
            has_cost: sums.costs.len() > first_cost,
            costs: (first_cost as u32, sums.costs.len() as u32),
            ..sums.found
        };
        let id = self.moves.len() as u32;
        self.moves.push(found);
        if self.is_caching {
            self.known.insert(key, id);
        }
        id
    }

    /// Adds a window to the profile.
    pub fn count(&mut self, tally: &Tally) {
        tally.made.iter().for_each(|&id| self.moves[id as usize].hits += 1);
        for (&node, &(instructions, calls)) in &tally.settled {
            self.machine.tree.add(node, instructions, calls);
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.moves.len() > MAX_MOVES || self.costs.len() > 8 * MAX_MOVES
    }

    /// Turns hits into the profile's sums and drops all moves. `live` is every tally in use, with
    /// the further states that its window keeps.
    pub fn forget<'t>(
        &mut self,
        live: impl Iterator<Item = (&'t mut Tally, Vec<&'t mut StateId>)>,
    ) {
        let costs_of = |found: &Move| &self.costs[found.costs.0 as usize..found.costs.1 as usize];
        for found in self.moves.iter().filter(|found| found.hits > 0) {
            for cost in costs_of(found) {
                let times = |count: u16| found.hits * u64::from(count);
                self.machine.tree.add(cost.node, times(cost.instructions), times(cost.calls));
            }
        }
        let states = std::mem::take(&mut self.states);
        let is_crowded = self.machine.frames.len() > MAX_FRAMES;
        let frames: Option<Frames> = is_crowded.then(|| std::mem::take(&mut self.machine.frames));
        for (tally, mut ids) in live {
            for cost in tally.made.drain(..).flat_map(|id| costs_of(&self.moves[id as usize])) {
                let sums = tally.settled.entry(cost.node).or_default();
                *sums = (sums.0 + u64::from(cost.instructions), sums.1 + u64::from(cost.calls));
            }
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
        // The first move matches no key, and is every new move's successor.
        self.moves.clear();
        self.moves
            .push(Move { key: Key { context: u64::MAX, ..Key::default() }, ..Move::default() });
        self.last = 0;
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
    fn block(&mut self, _: &Machine<'_>, frame: &Frame, passed: &Passed) {
        let Passed { block, place, taken, meaning } = passed;
        self.found.counts[frame.class as usize] += u16::from(block.instructions);
        if *meaning == Branch::Conditional {
            self.landed(frame, place.mark(block.end()) ^ u64::from(*taken));
        }
        if !self.included.contains(frame.class) {
            return;
        }
        self.cost_of(frame.node).instructions += u16::from(block.instructions);
        let counted: &[usize] = match meaning {
            Branch::Conditional if *taken => &[count::CONDITIONAL, count::TAKEN],
            Branch::Conditional => &[count::CONDITIONAL],
            Branch::Call => &[count::CALLS],
            Branch::IndirectCall => &[count::CALLS, count::INDIRECT],
            Branch::IndirectJump => &[count::INDIRECT],
            Branch::Return => &[count::RETURNS],
            _ => &[],
        };
        counted.iter().for_each(|&index| self.found.counts[index] += 1);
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
