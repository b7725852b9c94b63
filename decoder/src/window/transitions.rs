//! A transition is what one run does to one stack: the stack after it, and what it adds to the counts.
//! Each is walked once and then cached. This is the inner loop of the window stage.

use super::context_tree::{ContextCost, NodeId};
use super::machine::{EffectPoint, ExecutedBlock, Observer, StackMachine};
use super::stack::{Frame, Frames, NO_FRAME, PendingBranch, StackState, StateId};
use crate::flow::event::Event;
use crate::flow::run::Run;
use crate::memo::Memo;
use crate::model::{Branch, CacheCounts, Caching, Class, Classes, Verdict, View};
use rustc_hash::FxHashMap;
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
const PATH_BASE: u64 = 0x9e37_79b9_7f4a_7c15;

/// A window's state and its sums so far.
#[derive(Default)]
pub(crate) struct Counters {
    pub state: StateId,
    pub counts: [u64; count::ALL],
    pub path: u64,
    /// The ids of the transitions that were applied. They count for the profile only if the window does.
    applied: Vec<u32>,
    /// Their costs, for those that have left the cache since.
    settled: FxHashMap<NodeId, ContextCost>,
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

/// What a few transitions in a row do to a window. The inner loop keeps it in registers.
struct Progress {
    state: StateId,
    path: u64,
    counts: Packed,
}

impl Progress {
    #[inline(always)]
    fn starting_from(counters: &Counters) -> Self {
        Self { state: counters.state, path: counters.path, counts: Packed::default() }
    }

    #[inline(always)]
    fn add(&mut self, transition: &Transition) {
        self.state = transition.next;
        self.path =
            self.path.wrapping_mul(transition.path_factor).wrapping_add(transition.path_term);
        self.counts = std::array::from_fn(|word| self.counts[word] + transition.counts[word]);
    }

    /// Inlined, it would make the compiler unpack the counts at every transition.
    #[inline(never)]
    fn move_into(self, counters: &mut Counters) {
        (counters.state, counters.path) = (self.state, self.path);
        let added: [u16; count::ALL] = bytemuck::cast(self.counts);
        counters.counts.iter_mut().zip(added).for_each(|(sum, count)| *sum += u64::from(count));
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

impl Key {
    #[inline(always)]
    fn new(view: View, state: StateId, run: Run, skip: u16) -> Self {
        Self {
            start: run.start,
            rest: u64::from(run.decisions) << 32
                | u64::from(skip) << 16
                | u64::from(run.instructions),
            context: u64::from(view.tag(run.start)) << 32 | u64::from(state),
        }
    }

    fn run(self) -> Run {
        Run {
            start: self.start,
            decisions: (self.rest >> 32) as u32,
            instructions: self.rest as u16,
        }
    }

    fn skip(self) -> u16 {
        (self.rest >> 16) as u16
    }

    fn state(self) -> StateId {
        self.context as StateId
    }
}

/// The part of a transition that is read each time that it is applied.
#[derive(Clone, Copy, Default)]
struct Transition {
    path_factor: u64,
    path_term: u64,
    counts: Packed,
    next: StateId,
    has_cost: bool,
    stops: bool,
}

/// The rest of it, kept apart so that more transitions fit into the CPU's cache.
struct Details {
    stop: Option<EffectPoint>,
    costs: Range<u32>,
}

/// What a transition adds to one calling context.
#[derive(Clone, Copy)]
struct Cost {
    node: NodeId,
    instructions: u16,
    calls: u16,
}

/// How far [`TransitionCache::apply_runs`] got.
pub(crate) struct Applied {
    /// How many events it used.
    pub events: usize,
    /// The last of those runs, if it stopped at an effect.
    pub stopped: Option<(Run, EffectPoint)>,
}

/// The ids that a window holds, which must stay valid when the cache is emptied.
pub(crate) struct LiveIds<'a> {
    pub counters: &'a mut Counters,
    pub interrupted: Vec<&'a mut StateId>,
}

pub(crate) struct TransitionCache {
    pub machine: StackMachine,
    states: Memo<StackState>,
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
            states: Memo::default(),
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
        self.states[id]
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
        // So few instructions can't overflow the 16-bit counts, nor overfill the cache by much.
        let mut room = u16::MAX;
        let (mut used, mut stopped) = (0, None);
        let (mut progress, view) = (Progress::starting_from(counters), self.view());
        while let Some(&Event::Run { start, decisions, instructions }) = events.get(used)
            && instructions <= room
        {
            let run = Run { start, decisions, instructions };
            (used, room) = (used + 1, room - instructions);
            let key = Key::new(view, progress.state, run, 0);
            if let Some(stop) = self.add(&mut progress, &mut counters.applied, key) {
                stopped = Some((run, stop));
                break;
            }
        }
        progress.move_into(counters);
        self.counts.lookups += used as u64;
        if counters.applied.len() > 2 * MAX_TRANSITIONS {
            self.settle(counters);
        }
        Applied { events: used, stopped }
    }

    pub fn apply(&mut self, counters: &mut Counters, run: Run, skip: u16) -> Option<EffectPoint> {
        let mut progress = Progress::starting_from(counters);
        let key = Key::new(self.view(), progress.state, run, skip);
        let stop = self.add(&mut progress, &mut counters.applied, key);
        progress.move_into(counters);
        self.counts.lookups += 1;
        stop
    }

    fn view(&self) -> View {
        self.machine.symbolizer.blocks.view()
    }

    #[inline(always)]
    fn add(
        &mut self,
        progress: &mut Progress,
        applied: &mut Vec<u32>,
        key: Key,
    ) -> Option<EffectPoint> {
        let (id, found) = match self.known.find_likely(&key) {
            Some(found) => found,
            None => self.find_or_learn(key.start, key.rest, key.context),
        };
        progress.add(found);
        if found.has_cost {
            applied.push(id);
        }
        if found.stops { self.details[id as usize].stop } else { None }
    }

    /// It takes the key in words, so that the inner loop need not store it.
    #[inline(never)]
    fn find_or_learn(&mut self, start: u64, rest: u64, context: u64) -> (u32, &Transition) {
        let key = Key { start, rest, context };
        let id = self.known.find_unlikely(key).unwrap_or_else(|| self.learn(key));
        (id, self.known.value(id))
    }

    #[inline(never)]
    fn learn(&mut self, key: Key) -> u32 {
        self.counts.misses += 1;
        let (mut state, first_cost) = (self.states[key.state()], self.costs.len());
        let found = Transition { path_factor: 1, ..Transition::default() };
        let included = self.machine.included;
        let mut builder = TransitionBuilder { found, included, costs: &mut self.costs, first_cost };
        let stop = self.machine.walk(&mut state, key.run(), key.skip(), &mut builder);
        let (next, has_cost) = (self.states.id(state), builder.costs.len() > first_cost);
        let found = Transition { next, has_cost, stops: stop.is_some(), ..builder.found };
        self.details.push(Details { stop, costs: first_cost as u32..self.costs.len() as u32 });
        self.hits.push(0);
        // No lookup has such a context. Equal keys would slow the table down.
        let never_found = Key { start: self.counts.misses, context: u64::MAX, ..key };
        self.known.add(if self.caching == Caching::On { key } else { never_found }, found)
    }

    pub fn new_counters(&mut self, state: StackState) -> Counters {
        let applied = std::mem::take(&mut self.spare_list);
        Counters { state: self.state_id(state), applied, ..Counters::default() }
    }

    /// The calling contexts that a window has run in, each at least once.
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
            counters.applied.drain(..).for_each(|id| hits[id as usize] += 1);
            add_costs(&hits, &self.details, &self.costs, add);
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
                let StackState { frame, pending } = states[*id];
                let frame =
                    frames.as_ref().map_or(frame, |old| self.machine.frames.copy_stack(old, frame));
                *id = self.states.id(StackState { frame, pending });
            }
        }
        if self.machine.symbolizer.len() > MAX_TRANSITIONS {
            self.machine.symbolizer.clear();
        }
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

/// Adds up one transition.
struct TransitionBuilder<'a> {
    found: Transition,
    included: Classes,
    costs: &'a mut Vec<Cost>,
    first_cost: usize,
}

impl TransitionBuilder<'_> {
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

impl Observer for TransitionBuilder<'_> {
    #[inline(always)]
    fn block(&mut self, _: &StackMachine, frame: &Frame, passed: &ExecutedBlock<'_>) {
        let ExecutedBlock { block, symbol, taken, meaning } = passed;
        self.counts()[frame.class as usize] += u16::from(block.instructions);
        if *meaning == Branch::Conditional {
            self.decided(frame, symbol.hash_address(block.end()) ^ u64::from(*taken));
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

    fn decided(&mut self, frame: &Frame, hash: u64) {
        if frame.class == Class::Own {
            self.found.path_factor = self.found.path_factor.wrapping_mul(PATH_BASE);
            self.found.path_term = self.found.path_term.wrapping_mul(PATH_BASE).wrapping_add(hash);
        }
    }

    fn called(&mut self, frame: &Frame) {
        if self.included.contains(frame.class) {
            self.cost_of(frame.node).calls += 1;
        }
    }
}
