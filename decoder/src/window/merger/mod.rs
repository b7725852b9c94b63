//! Merges the lanes in time order and gives each stretch of trace to its thread's window.

mod edges;
mod lifetime;

use super::detail::Step;
use super::lane::{Lane, Rest, Status};
use super::ledger::Ledger;
use super::machine::{Effect, Machine, Stop};
use super::moves::{Moves, Tally};
use super::open::{Body, Open};
use super::sites::{Sites, family_of};
use super::stack::Goal;
use super::{Class, Problem};
use crate::flow::Event;
use crate::flow::jobs::{Batches, Source};
use crate::flow::run::Run;
use crate::report::{Cut, Options, Report, Visitor};
use ptslice_kernel::roles::Roles;
use ptslice_perf::pairing::ThreadKey;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// How many blocks may lie between an event and the function that tells its class.
const HANDLER_REACH: u32 = 64;

pub(crate) struct Merger<'a, 'b> {
    source: &'a Source<'a>,
    cut: &'b Cut,
    visitor: &'b mut dyn Visitor,
    moves: Moves,
    ledger: Ledger<'a>,
    /// The window of the thread that runs on the lane being read.
    current: Option<Box<Open>>,
    /// The other threads' windows.
    parked: FxHashMap<ThreadKey, Box<Open>>,
    outside: Tally,
    /// By lane: its last gap, and the times between which that lies.
    last_gaps: Vec<Option<(Problem, u64, u64)>>,
    opened: u64,
    is_stopped: bool,
    report: Report,
}

impl<'a, 'b> Merger<'a, 'b> {
    pub fn new(
        source: &'a Source<'a>,
        ledger: Ledger<'a>,
        sites: Sites,
        cut: &'b Cut,
        options: &Options,
        visitor: &'b mut dyn Visitor,
    ) -> Self {
        let cut_function = if let Cut::Function(name) = cut { Some(family_of(name)) } else { None };
        let (frames, tree) = Default::default();
        let machine = Machine { sites, frames, tree, included: options.included, cut_function };
        let mut moves = Moves::new(machine, options.caches);
        let mut outside = Tally::default();
        outside.state = moves.outside();

        let last_gaps = vec![None; source.capture.streams.len()];
        let (current, parked, opened, is_stopped, report) = Default::default();
        Self {
            source,
            cut,
            visitor,
            moves,
            ledger,
            current,
            parked,
            outside,
            last_gaps,
            opened,
            is_stopped,
            report,
        }
    }

    pub fn run(mut self, batches: &mut Batches<'_, '_>) -> (Report, Sites) {
        let capture = self.source.capture;
        let marks = |index: usize| {
            if self.source.settings.has_time() { &capture.schedule.marks[index][..] } else { &[] }
        };
        let mut lanes: Vec<_> =
            capture.streams.iter().enumerate().map(|(i, s)| Lane::new(i, s, marks(i))).collect();
        let mut queue: BinaryHeap<_> = (0..lanes.len()).map(|index| Reverse((0, index))).collect();
        while let Some(Reverse((_, index))) = queue.pop().filter(|_| !self.is_stopped) {
            let (lane, limit) = (&mut lanes[index], queue.peek().map_or(u64::MAX, |next| next.0.0));
            if self.read(lane, limit, batches) {
                queue.push(Reverse((lane.time, index)));
            }
            self.park(lane);
        }
        self.expire(u64::MAX);
        let mut left: Vec<_> = std::mem::take(&mut self.parked).into_values().collect();
        left.sort_by_key(|open| open.window.id);
        left.into_iter().for_each(|open| self.close(open, None));
        self.forget_moves();
        self.report.add_instructions(lanes.iter().map(|lane| lane.instructions).sum());
        self.report.moves = self.moves.counts;
        let Machine { tree, sites, .. } = self.moves.machine;
        self.report.set_profile(tree, &sites.functions);
        (self.report, sites)
    }

    /// Reads a lane until its time passes `limit`. Returns false at its end.
    fn read(&mut self, lane: &mut Lane<'_>, limit: u64, batches: &mut Batches<'_, '_>) -> bool {
        self.expire(lane.time);
        self.set_view(lane);
        self.outside.state = self.moves.outside();
        if lane.status == Status::On {
            self.current = self.parked.remove(&lane.key());
        }
        while !self.is_stopped && lane.time <= limit {
            if self.moves.is_full() {
                self.forget_moves();
            } else if let Some(rest) = lane.rest.take() {
                self.expire(lane.time);
                self.attach(lane, None, rest.has_switched);
                self.follow(lane, rest.run, rest.done, true, batches);
            } else if let Some(&event) = lane.batch.events.get(lane.position) {
                self.pass(lane, event, limit, batches);
            } else if lane.refill(batches) {
                self.visitor.progress(batches.progress());
            } else {
                return false;
            }
        }
        true
    }

    fn pass(
        &mut self,
        lane: &mut Lane<'_>,
        event: Event,
        limit: u64,
        batches: &mut Batches<'_, '_>,
    ) {
        let keeps_steps = self.current.as_ref().is_some_and(|open| open.steps.is_some());
        if matches!(event, Event::Run { .. }) && !keeps_steps {
            let tally = self.current.as_mut().map_or(&mut self.outside, |open| &mut open.tally);
            let (used, stop) = self.moves.make_all(tally, &lane.batch.events[lane.position..]);
            lane.position += used;
            if let Some((run, stop)) =
                stop.filter(|(run, stop)| self.react(lane, *run, stop, batches))
            {
                self.follow(lane, run, stop.done, false, batches);
            }
            return;
        }
        lane.position += 1;
        match event {
            Event::Run { start, decisions, instructions } => {
                self.follow(lane, Run { start, decisions, instructions }, 0, false, batches);
            }
            Event::Time(time) => {
                lane.time = lane.time.max(time);
                self.current.iter_mut().for_each(|open| open.tick(time));
                self.expire(lane.time.min(limit));
            }
            Event::Estimate(time) => self.current.iter_mut().for_each(|open| open.tick(time)),
            Event::Enable { address } => self.enable(lane, address, batches),
            Event::Sync { .. } if lane.status == Status::On => {}
            Event::Sync { .. } => self.resync(lane, batches),
            Event::Interrupt { from } => {
                self.arrive(lane, from);
                if let Some(open) = &mut self.current {
                    let class = lane.coming(
                        batches,
                        &mut self.moves.machine.sites,
                        HANDLER_REACH,
                        Roles::handler_class,
                    );
                    open.interrupt(&mut self.moves, from, class.unwrap_or(Class::Irq));
                }
            }
            Event::Stop { at } => self.disable(lane, at, true),
            Event::Leave { to } => self.disable(lane, to, false),
            Event::Skip => {
                self.park(lane);
                lane.status = Status::Off;
            }
            Event::View(view) => {
                lane.view = view;
                self.set_view(lane);
            }
            Event::Gap(index) => self.lose(lane, lane.batch.gaps[index as usize].clone()),
            Event::Ptwrite(value) => {
                self.current.iter_mut().for_each(|open| open.note(Step::Ptwrite(value)))
            }
        }
    }

    /// Makes the rest of a run, through all its effects, unless one leaves it for later. With
    /// `at_landmark` it starts at a switch or a sample that the lane has already followed.
    fn follow(
        &mut self,
        lane: &mut Lane<'_>,
        run: Run,
        start: u16,
        at_landmark: bool,
        batches: &mut Batches<'_, '_>,
    ) {
        let mut done = start;
        loop {
            let stop = match &mut self.current {
                Some(open) => open.make(&mut self.moves, run, done),
                None => self.moves.make(&mut self.outside, run, done),
            };
            let Some(stop) = stop else { return };
            let is_landmark = matches!(stop.effect, Effect::Switch | Effect::SampleWritten);
            let is_repeat = at_landmark && is_landmark && stop.done == start;
            if !is_repeat && !self.react(lane, run, &stop, batches) {
                return;
            }
            done = stop.done;
        }
    }

    /// Finishes the last branch, whose target runs later or never.
    fn arrive(&mut self, lane: &Lane<'_>, address: u64) {
        while let Some(open) = &mut self.current {
            let Some(stop) = open.make(&mut self.moves, Run::empty(address), 0) else { return };
            self.react_in_window(lane, &stop);
        }
    }

    /// Returns whether the run goes on at once. If not, the lane has a new time and waits its turn.
    fn react(
        &mut self,
        lane: &mut Lane<'_>,
        run: Run,
        stop: &Stop,
        batches: &mut Batches<'_, '_>,
    ) -> bool {
        let has_switched = stop.effect == Effect::Switch;
        match stop.effect {
            Effect::Switch => {
                self.current.iter_mut().for_each(|open| open.stop(&mut self.moves));
                self.park(lane);
                lane.follow_switch();
            }
            Effect::SampleWritten
                if self.cut.uses_samples() && lane.follow_sample(batches, self.end_of_body()) => {}
            Effect::Candidate => {
                self.open_at_function(lane, stop.address);
                return true;
            }
            _ => {
                self.react_in_window(lane, stop);
                return true;
            }
        }
        lane.rest = Some(Rest { run, done: stop.done, has_switched });
        false
    }

    /// A sample that is written while a body runs can't be its exit's; it may be another tool's.
    fn end_of_body(&self) -> u64 {
        let is_running = |open: &&Open| open.body == Body::Running && open.goal != Goal::Anything;
        let call = self.current.as_deref().filter(is_running).and_then(|open| open.call);
        call.map_or(u64::MAX, |call| self.ledger.calls[call].deadline)
    }

    fn react_in_window(&mut self, lane: &Lane<'_>, stop: &Stop) {
        let Some(open) = &mut self.current else { return };
        let is_over = match stop.effect {
            Effect::BodyLeft => open.call.is_none(),
            Effect::DispatchLeft | Effect::BodyEntered => open.body == Body::Returned,
            _ => false,
        };
        if !is_over || stop.effect == Effect::BodyLeft {
            open.react(&mut self.moves, stop);
        }
        if is_over {
            self.close_current(lane);
        } else if stop.effect == Effect::BodyEntered && open.top(&self.moves).is_32_bit {
            let name = open.call.and_then(|call| self.ledger.name_as_32_bit(call));
            name.into_iter().for_each(|name| open.window.name = name.into());
        }
    }

    fn set_view(&mut self, lane: &Lane<'_>) {
        if self.moves.machine.sites.set_view(lane.view) {
            self.forget_moves();
        }
    }

    fn forget_moves(&mut self) {
        let open = self.current.iter_mut().chain(self.parked.values_mut()).map(|open| open.live());
        self.moves.forget(open.chain([(&mut self.outside, Vec::new())]));
    }
}
