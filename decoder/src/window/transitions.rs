//! A transition is what one run does to one stack: the stack after it, and what it adds to the counts.
//! Each is walked once and then cached. This is the inner loop of the window stage.

use super::context_tree::{ContextCost, NodeId};
use super::learning::TransitionBuilder;
use super::machine::{EffectPoint, StackMachine};
use super::stack::{Frames, NO_FRAME, PendingBranch, StackState, StateId, States};
use crate::flow::event::Event;
use crate::flow::run::Run;
use crate::memo::{Memo, Trail, make_room};
use crate::model::{CacheCounts, Caching, Class, Verdict, View};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use std::ops::Range;

/// About 70 MB, and as much again for the stacks.
const MAX_TRANSITIONS: usize = 500_000;
const MAX_FRAMES: usize = 400_000;

/// Where [`Counters::counts`] keeps the branches, after the instructions of each class.
pub(crate) mod count {
    pub const CONDITIONAL: usize = crate::model::Class::COUNT;
    pub const TAKEN: usize = CONDITIONAL + 1;
    pub const CALLS: usize = CONDITIONAL + 2;
    pub const RETURNS: usize = CONDITIONAL + 3;
    pub const INDIRECT: usize = CONDITIONAL + 4;
    /// They must fill whole words.
    pub const ALL: usize = CONDITIONAL + 5;
}

/// A polynomial hash of the own branch decisions. A stretch of them is one multiplication and one
/// addition, so the result doesn't depend on where runs are cut.
pub(super) const PATH_BASE: u64 = 0x9e37_79b9_7f4a_7c15;

/// A window's state and its sums so far.
#[derive(Default)]
pub(crate) struct Counters {
    pub state: StateId,
    pub counts: [u64; count::ALL],
    pub path: u64,
    /// The ids of the transitions that were applied. They count for the profile only if the window does.
    applied: Vec<u32>,
    /// Their costs, for those that have left the cache since, in the order of first use.
    settled: IndexMap<NodeId, ContextCost, FxBuildHasher>,
}

impl Counters {
    pub fn extend_path(&mut self, hash: u64) {
        self.path = self.path.wrapping_mul(PATH_BASE).wrapping_add(hash);
    }

    pub fn instructions(&self) -> u64 {
        self.counts[..Class::COUNT].iter().sum()
    }

    /// The ids of the transitions with a cost that are still in the cache, in order.
    pub fn applied(&self) -> &[u32] {
        &self.applied
    }

    /// The calling contexts of the other transitions.
    pub fn settled_contexts(&self) -> impl Iterator<Item = NodeId> {
        self.settled.keys().copied()
    }
}

/// Four counts of 16 bits in each word, so that they are added together.
type Packed = [u64; count::ALL / 4];

/// So many transitions can't overflow the counts' 16 bits.
const MAX_PACKED: usize = (u16::MAX / (Run::LONG + u8::MAX as u16)) as usize;

/// Inlined, it would make the compiler unpack the counts at every transition.
#[inline(never)]
fn add_packed(sums: &mut [u64; count::ALL], first: u64, second: u64, third: u64) {
    let added: [u16; count::ALL] = bytemuck::cast([first, second, third]);
    sums.iter_mut().zip(added).for_each(|(sum, count)| *sum += u64::from(count));
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Key {
    start: u64,
    decisions: u32,
    state: StateId,
    /// Of the code.
    tag: u32,
    /// The run's length, and above that how much of it was done before.
    lengths: u32,
}

impl Key {
    #[inline(always)]
    fn new(view: View, state: StateId, run: Run, skip: u16) -> Self {
        let Run { start, decisions, instructions } = run;
        let lengths = u32::from(skip) << 16 | u32::from(instructions);
        Self { start, decisions, state, tag: view.tag(start), lengths }
    }

    fn run(self) -> Run {
        Run { start: self.start, decisions: self.decisions, instructions: self.lengths as u16 }
    }

    fn skip(self) -> u16 {
        (self.lengths >> 16) as u16
    }
}

/// The part of a transition that is read each time that it is applied.
#[derive(Clone, Copy, Default)]
pub(super) struct Transition {
    pub path_factor: u64,
    pub path_term: u64,
    pub counts: Packed,
    pub next: StateId,
    pub has_cost: bool,
    pub stops: bool,
}

/// The rest of it, kept apart so that more transitions fit into the CPU's cache.
struct Details {
    stop: Option<EffectPoint>,
    costs: Range<u32>,
}

/// What a transition adds to one calling context.
#[derive(Clone, Copy)]
pub(super) struct Cost {
    pub node: NodeId,
    pub instructions: u16,
    pub calls: u16,
}

/// How far [`TransitionCache::apply_runs`] got.
pub(crate) struct Applied {
    /// How many events it used.
    pub events: usize,
    /// Whether the last of them stopped at an effect, which [`TransitionCache::last_stop`] tells.
    pub stop: bool,
}

/// The ids that a window holds, which must stay valid when the cache is emptied.
pub(crate) struct LiveIds<'a> {
    pub counters: &'a mut Counters,
    pub interrupted: Vec<&'a mut StateId>,
}

pub(crate) struct TransitionCache {
    pub machine: StackMachine,
    states: States,
    /// System calls reach the same code through the same callers again and again, so each pair of
    /// a stack and a run is walked once and then only counted.
    known: Memo<Key, Transition>,
    details: Vec<Details>,
    /// By transition: how often the counted windows applied it.
    hits: Vec<u64>,
    costs: Vec<Cost>,
    /// The last window's list of transitions, for the next to grow into.
    spare_list: Vec<u32>,
    caching: Caching,
    pub counts: CacheCounts,
    counts_when_emptied: CacheCounts,
    generation: u64,
}

impl TransitionCache {
    pub fn new(machine: StackMachine, caching: Caching) -> Self {
        Self {
            machine,
            states: States::default(),
            known: Memo::default(),
            details: Vec::new(),
            hits: Vec::new(),
            costs: Vec::new(),
            spare_list: Vec::new(),
            caching,
            counts: CacheCounts::default(),
            counts_when_emptied: CacheCounts::default(),
            generation: 0,
        }
    }

    /// Changes whenever the states get new ids.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn state(&self, id: StateId) -> StackState {
        self.states.get(id)
    }

    pub fn state_id(&mut self, state: StackState) -> StateId {
        self.states.id(state)
    }

    pub fn outside(&mut self) -> StateId {
        self.state_id(StackState { frame: NO_FRAME, pending: PendingBranch::Direct })
    }

    /// Applies the runs that `events` start with, until one has an effect.
    #[inline(never)]
    pub fn apply_runs(&mut self, counters: &mut Counters, events: &[Event]) -> Applied {
        self.apply_after(0, counters, &events[..events.len().min(MAX_PACKED)])
    }

    /// Applies a run, from `skip` instructions into it to its end or its first effect.
    pub fn apply(&mut self, counters: &mut Counters, run: Run, skip: u16) -> Option<EffectPoint> {
        let applied = self.apply_after(skip, counters, &[run.into()]);
        applied.stop.then(|| self.last_stop()).flatten()
    }

    /// The effect that the last transition stopped at.
    pub fn last_stop(&self) -> Option<EffectPoint> {
        self.details.get(self.known.trail.last as usize)?.stop
    }

    #[inline(always)]
    fn apply_after(&mut self, skip: u16, counters: &mut Counters, events: &[Event]) -> Applied {
        let (mut state, mut path, mut counts) = (counters.state, counters.path, Packed::default());
        let (mut trail, view) = (self.known.trail, self.machine.symbolizer.blocks.view());
        let (mut rest, mut stop) = (events, false);
        while !stop && let [Event::Run { start, decisions, instructions }, ref later @ ..] = *rest {
            let run = Run { start, decisions, instructions };
            let entry = match self.known.expected(trail) {
                Some(entry) if entry.key == Key::new(view, state, run, skip) => entry,
                _ => {
                    trail = self.correct(trail, state, run, skip);
                    self.known.expected(trail).expect("it was found or added")
                }
            };
            (rest, trail) = (later, entry.take(trail));
            let found = &entry.value;
            (state, stop) = (found.next, found.stops);
            path = path.wrapping_mul(found.path_factor).wrapping_add(found.path_term);
            counts = std::array::from_fn(|word| counts[word] + found.counts[word]);
            if found.has_cost {
                counters.applied.push(trail.last);
            }
        }
        (counters.state, counters.path, self.known.trail) = (state, path, trail);
        add_packed(&mut counters.counts, counts[0], counts[1], counts[2]);
        let events = events.len() - rest.len();
        self.counts.lookups += events as u64;
        if counters.applied.len() > 2 * MAX_TRANSITIONS {
            self.settle(counters);
        }
        Applied { events, stop }
    }

    /// Makes a trail expect a run's transition.
    #[cold]
    fn correct(&mut self, trail: Trail, state: StateId, run: Run, skip: u16) -> Trail {
        let key = Key::new(self.machine.symbolizer.blocks.view(), state, run, skip);
        self.known.correct(trail, &key, |other| other.key == key).unwrap_or_else(|| self.learn(key))
    }

    #[inline(never)]
    fn learn(&mut self, key: Key) -> Trail {
        self.counts.misses += 1;
        let (mut state, first_cost) = (self.states.get(key.state), self.costs.len());
        let mut builder =
            TransitionBuilder::new(self.machine.included, self.caching, &mut self.costs);
        let stop = self.machine.walk(&mut state, key.run(), key.skip(), &mut builder);
        let (found, costs) = (builder.found, first_cost as u32..self.costs.len() as u32);
        let (next, has_cost) = (self.states.id(state), !costs.is_empty());
        make_room(&mut self.details);
        self.details.push(Details { stop, costs });
        make_room(&mut self.hits);
        self.hits.push(0);
        // No lookup has such lengths. Equal keys would slow the table down.
        let never_found = Key { start: self.counts.misses, lengths: u32::MAX, ..key };
        let key = if self.caching == Caching::On { key } else { never_found };
        self.known.add_expected(key, Transition { next, has_cost, stops: stop.is_some(), ..found })
    }

    pub fn new_counters(&mut self, state: StackState) -> Counters {
        let applied = std::mem::take(&mut self.spare_list);
        Counters { state: self.state_id(state), applied, ..Counters::default() }
    }

    /// The calling contexts that a window has run in, in order of first use, and with repeats.
    pub fn contexts_of(&self, counters: &Counters) -> impl Iterator<Item = NodeId> {
        let applied = counters.applied().iter().flat_map(|&id| self.contexts_in(id));
        counters.settled_contexts().chain(applied)
    }

    /// The calling contexts that a transition runs in.
    pub fn contexts_in(&self, id: u32) -> impl Iterator<Item = NodeId> {
        let Range { start, end } = self.details[id as usize].costs;
        self.costs[start as usize..end as usize].iter().map(|cost| cost.node)
    }

    /// How many transitions it holds. Their ids count from 0.
    pub fn len(&self) -> u32 {
        self.details.len() as u32
    }

    /// Ends a window, and adds it to the profile if it counts.
    pub fn retire(&mut self, mut counters: Counters, verdict: Verdict) {
        if verdict == Verdict::Count {
            counters.applied.iter().for_each(|&id| self.hits[id as usize] += 1);
            for (&node, &cost) in &counters.settled {
                self.machine.tree.add(node, cost);
            }
        }
        counters.applied.clear();
        self.spare_list = counters.applied;
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.hits.len() > MAX_TRANSITIONS
            || self.costs.len() > 8 * MAX_TRANSITIONS
            || self.counts.is_futile_since(self.counts_when_emptied)
    }

    /// Turns a window's list of transitions into costs by context, which don't refer to the cache.
    fn settle(&self, counters: &mut Counters) {
        let mut add = |node, cost| *counters.settled.entry(node).or_default() += cost;
        if counters.applied.len() < self.hits.len() {
            let each = counters.applied.drain(..).map(|id| &self.details[id as usize..]);
            each.for_each(|details| add_costs(&[1], details, &self.costs, &mut add));
        } else {
            let mut hits = vec![0; self.hits.len()];
            counters.applied.iter().for_each(|&id| hits[id as usize] += 1);
            for id in counters.applied.drain(..).map(|id| id as usize) {
                add_costs(
                    &[std::mem::take(&mut hits[id])],
                    &self.details[id..],
                    &self.costs,
                    &mut add,
                );
            }
        }
    }

    /// Adds the hits to the profile and empties the cache. `live` has the ids of every open window.
    pub fn flush<'t>(&mut self, live: impl Iterator<Item = LiveIds<'t>>) {
        let tree = &mut self.machine.tree;
        add_costs(&self.hits, &self.details, &self.costs, |node, cost| tree.add(node, cost));
        let states = std::mem::take(&mut self.states);
        let is_crowded = self.machine.frames.len() > MAX_FRAMES;
        let frames: Option<Frames> =
            if is_crowded { Some(std::mem::take(&mut self.machine.frames)) } else { None };
        for LiveIds { counters, interrupted: mut ids } in live {
            self.settle(counters);
            ids.push(&mut counters.state);
            for id in ids {
                let StackState { frame, pending } = states.get(*id);
                let frame =
                    frames.as_ref().map_or(frame, |old| self.machine.frames.copy_stack(old, frame));
                *id = self.states.id(StackState { frame, pending });
            }
        }
        if self.machine.symbolizer.len() > MAX_TRANSITIONS {
            self.machine.symbolizer.clear();
        }
        self.machine.callees.clear();
        self.known.clear();
        self.costs.clear();
        self.details.clear();
        self.hits.clear();
        self.counts_when_emptied = self.counts;
        self.generation += 1;
    }
}

/// Gives `add` the instructions and calls of each context, for transitions that were applied `hits` times.
fn add_costs(
    hits: &[u64],
    details: &[Details],
    costs: &[Cost],
    mut add: impl FnMut(NodeId, ContextCost),
) {
    for (&hits, details) in hits.iter().zip(details).filter(|(hits, _)| **hits > 0) {
        for cost in &costs[details.costs.start as usize..details.costs.end as usize] {
            let instructions = hits * u64::from(cost.instructions);
            add(cost.node, ContextCost { instructions, calls: hits * u64::from(cost.calls) });
        }
    }
}
