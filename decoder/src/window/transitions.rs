//! A transition is what one run does to one stack: the stack after it, and what it adds to the counts.
//! Each is walked once and then cached. This is the inner loop of the window stage.

use super::context_tree::{ContextCost, NodeId};
use super::counters::{AppliedIds, Counters, ID_ROOM, MAX_IN_SUBTOTAL, Subtotal, Transition};
use super::learning::TransitionBuilder;
use super::machine::{EffectPoint, Observer, StackMachine};
use super::openings::Openings;
use super::stack::{Frames, NO_FRAME, PendingBranch, StackState, StateId, States};
use crate::flow::event::Event;
use crate::flow::run::Run;
use crate::memo::{CacheLine, Memo, Trail, make_room};
use crate::model::{CacheCounts, Caching, Verdict, View};
use std::hash::{Hash, Hasher};
use std::ops::Range;

/// About 70 MB, and as much again for the stacks.
const MAX_TRANSITIONS: usize = 500_000;
const MAX_FRAMES: usize = 400_000;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    start: u64,
    decisions: u32,
    state: StateId,
    /// Of the code.
    tag: u32,
    /// The run's length, and above that how much of it was done before.
    lengths: u32,
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let pair = |high: u32, low: u32| u64::from(high) << u32::BITS | u64::from(low);
        (self.start, pair(self.state, self.decisions), pair(self.lengths, self.tag)).hash(hasher);
    }
}

impl Key {
    #[inline(always)]
    fn new(view: View, state: StateId, run: Run, skip: u16) -> Self {
        let Run { start, decisions, instructions } = run;
        let lengths = u32::from(skip) << 16 | u32::from(instructions);
        Self { start, decisions, state, tag: view.tag(start), lengths }
    }

    /// The same as comparing it with a new key, in fewer steps.
    #[inline(always)]
    fn is_of(&self, user_tag: u32, state: StateId, run: Run, skip: u16) -> bool {
        self.start == run.start
            && self.decisions == run.decisions
            && self.lengths == u32::from(skip) << 16 | u32::from(run.instructions)
            && self.state == state
            && View::is_seen(self.tag, user_tag)
    }

    fn run(self) -> Run {
        Run { start: self.start, decisions: self.decisions, instructions: self.lengths as u16 }
    }

    fn skip(self) -> u16 {
        (self.lengths >> 16) as u16
    }
}

const _: () = assert!(CacheLine::holds_entry::<Key, Transition>());

/// What is seldom read of a transition, kept apart so that more transitions fit into the CPU's cache.
struct Details {
    /// An index into the stops, if it has one.
    stop: u32,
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
    known: Memo<Key, Transition, CacheLine>,
    details: Vec<Details>,
    stops: Vec<EffectPoint>,
    /// By transition: how often the counted windows applied it.
    hits: Vec<u64>,
    costs: Vec<Cost>,
    pub(super) openings: Openings,
    /// The last window's list of transitions, for the next to grow into.
    spare_list: AppliedIds,
    caching: Caching,
    pub counts: CacheCounts,
    counts_when_emptied: CacheCounts,
    is_full: bool,
    generation: u64,
}

impl TransitionCache {
    pub fn new(machine: StackMachine, caching: Caching) -> Self {
        Self {
            machine,
            states: States::default(),
            known: Memo::default(),
            details: Vec::new(),
            stops: Vec::new(),
            hits: Vec::new(),
            costs: Vec::new(),
            openings: Openings::default(),
            spare_list: AppliedIds::default(),
            caching,
            counts: CacheCounts::default(),
            counts_when_emptied: CacheCounts::default(),
            is_full: false,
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
        self.apply_after(0, counters, &events[..events.len().min(MAX_IN_SUBTOTAL)])
    }

    /// Applies a run, from `skip` instructions into it to its end or its first effect.
    pub fn apply(&mut self, counters: &mut Counters, run: Run, skip: u16) -> Option<EffectPoint> {
        let applied = self.apply_after(skip, counters, &[run.into()]);
        applied.stop.then(|| self.last_stop()).flatten()
    }

    /// The id of the transition that was applied last.
    pub fn last(&self) -> u32 {
        self.known.trail.last
    }

    /// The effect that it stopped at.
    pub fn last_stop(&self) -> Option<EffectPoint> {
        self.stops.get(self.details.get(self.last() as usize)?.stop as usize).copied()
    }

    #[inline(always)]
    fn apply_after(&mut self, skip: u16, counters: &mut Counters, events: &[Event]) -> Applied {
        let (mut state, mut path, mut subtotal) =
            (counters.state, counters.path, Subtotal::default());
        let (mut trail, user_tag) =
            (self.known.trail, self.machine.symbolizer.blocks.view().user_tag());
        let (ids, mut with_cost) = (counters.applied.room(), 0);
        let (mut rest, mut stop, mut entries) = (events, false, self.known.entries());
        while let [event, later @ ..] = rest
            && let Some(run) = event.run()
        {
            let entry = match entries.get_mut(trail.next as usize) {
                Some(entry) if entry.key.is_of(user_tag, state, run, skip) => entry,
                _ => {
                    trail = self.correct(trail, state, event, skip);
                    entries = self.known.entries();
                    &mut entries[trail.next as usize]
                }
            };
            (rest, trail) = (later, entry.take(trail));
            let found = &entry.value;
            (state, path) = (found.next, found.extend(path));
            subtotal.add(found);
            ids[with_cost % ID_ROOM] = trail.last;
            with_cost += usize::from(found.has_cost());
            if found.stops() {
                stop = true;
                break;
            }
        }
        (counters.state, counters.path, self.known.trail) = (state, path, trail);
        counters.add(subtotal);
        counters.applied.count += with_cost;
        let events = events.len() - rest.len();
        self.counts.lookups += events as u64;
        if counters.applied.count > 2 * MAX_TRANSITIONS {
            self.settle(counters);
        }
        Applied { events, stop }
    }

    /// Makes a trail expect a run's transition.
    #[cold]
    #[inline(never)]
    fn correct(&mut self, trail: Trail, state: StateId, run: &Event, skip: u16) -> Trail {
        let run = run.run().unwrap_or_default();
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
        let (counts, costs) = (builder.counts, first_cost as u32..self.costs.len() as u32);
        let found =
            Transition::new(&counts, self.states.id(state), !costs.is_empty(), stop.is_some());
        make_room(&mut self.details);
        self.details
            .push(Details { stop: stop.map_or(u32::MAX, |_| self.stops.len() as u32), costs });
        self.stops.extend(stop);
        make_room(&mut self.hits);
        self.hits.push(0);
        self.is_full = self.hits.len() > MAX_TRANSITIONS
            || self.costs.len() > 8 * MAX_TRANSITIONS
            || self.counts.is_futile_since(self.counts_when_emptied);
        // No lookup has such lengths. Equal keys would slow the table down.
        let never_found = Key { start: self.counts.misses, lengths: u32::MAX, ..key };
        let key = if self.caching == Caching::On { key } else { never_found };
        self.known.add_expected(key, found)
    }

    /// Shows an observer what a transition does. `None` if its code is not in the present view.
    pub fn walk_again(&mut self, id: u32, observer: &mut impl Observer) -> Option<()> {
        let key = *self.known.key(id);
        if !View::is_seen(key.tag, self.machine.symbolizer.blocks.view().user_tag()) {
            return None;
        }
        self.machine.walk(&mut self.states.get(key.state), key.run(), key.skip(), observer);
        Some(())
    }

    #[inline(always)]
    pub fn new_counters(&mut self, state: StateId) -> Counters {
        Counters::new(state, std::mem::take(&mut self.spare_list))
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
    pub fn retire(&mut self, counters: &mut Counters, verdict: Verdict) {
        if verdict == Verdict::Count {
            counters.applied().iter().for_each(|&id| self.hits[id as usize] += 1);
            for (&node, &cost) in &counters.settled {
                self.machine.tree.add(node, cost);
            }
        }
        counters.applied.count = 0;
        self.spare_list = std::mem::take(&mut counters.applied);
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// Turns a window's list of transitions into costs by context, which don't refer to the cache.
    fn settle(&self, counters: &mut Counters) {
        let mut settled = std::mem::take(&mut counters.settled);
        let mut add = |id: u32, hits| {
            let details = &self.details[id as usize..];
            add_costs(&[hits], details, &self.costs, |node, cost| {
                *settled.entry(node).or_default() += cost
            });
        };
        let applied = counters.applied();
        if applied.len() < self.hits.len() {
            applied.iter().for_each(|&id| add(id, 1));
        } else {
            let mut hits = vec![0; self.hits.len()];
            applied.iter().for_each(|&id| hits[id as usize] += 1);
            applied.iter().for_each(|&id| add(id, std::mem::take(&mut hits[id as usize])));
        }
        (counters.settled, counters.applied.count) = (settled, 0);
    }

    pub fn add_hits_to_profile(&mut self) {
        let tree = &mut self.machine.tree;
        add_costs(&self.hits, &self.details, &self.costs, |node, cost| tree.add(node, cost));
        self.hits.fill(0);
    }

    /// Adds the hits to the profile and empties the cache. `live` has the ids of every open window.
    pub fn flush<'t>(&mut self, live: impl Iterator<Item = LiveIds<'t>>) {
        self.add_hits_to_profile();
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
        self.stops.clear();
        self.hits.clear();
        self.openings = Openings::default();
        (self.counts_when_emptied, self.is_full) = (self.counts, false);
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
