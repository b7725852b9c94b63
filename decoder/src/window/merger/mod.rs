//! Merges the streams in time order and gives each stretch of trace to its thread's window.

mod edges;
mod entry;
mod interrupts;
mod lifetime;
mod state;

pub(crate) use state::Merger;

use super::calls::StreamRecords;
use super::cursor::{StreamCursor, TraceStatus, UnfinishedRun};
use super::folding::Folding;
use super::machine::{Effect, EffectPoint};
use super::open::{Body, OpenWindow};
use super::stack::BodyStart;
use super::transitions::LiveIds;
use crate::flow::event::Event;
use crate::flow::run::Run;
use crate::flow::workers::Batches;
use crate::model::{Class, Cut, Gap, Report, Step};
use edges::Disable;
use lifetime::Arrival;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// About 2 MiB of trace.
const BATCHES_PER_RELEASE: u64 = 16;

const INLINED_BODIES: &str = "this kernel has system calls inlined into x64_sys_call, so `own` includes \
    that function's choice of the call; without samples, the inlined calls are not found";

pub(crate) struct Merged {
    /// Without a profile, which `folding` holds.
    pub report: Report,
    pub folding: Folding,
    /// Those in borrowed batches, which the report lacks.
    pub borrowed_gaps: Vec<Gap>,
    /// Whether the visitor ended it early.
    pub is_stopped: bool,
}

/// How many instructions of a run lie behind.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Start {
    At(u16),
    /// There lies a switch or a sample that the cursor has followed already.
    AfterRecord(u16),
}

impl Merger<'_, '_> {
    pub fn run(mut self, batches: &mut Batches<'_, '_>) -> Merged {
        let capture = self.input.capture;
        let records = |stream| StreamRecords { feed: self.pending.feed, stream };
        // Each batch begins with its view. Until then, any other would empty the caches for nothing.
        let view = self.transitions.machine.symbolizer.blocks.view();
        let mut cursors: Vec<_> = capture
            .streams
            .iter()
            .enumerate()
            .map(|(i, s)| StreamCursor::new(i, s, records(i), view))
            .collect();
        let mut queue: BinaryHeap<_> =
            (0..cursors.len()).map(|index| Reverse((0, index))).collect();
        while !self.is_stopped
            && let Some(Reverse((_, index))) = queue.pop()
        {
            let cursor = &mut cursors[index];
            let limit = queue.peek().map_or(u64::MAX, |&Reverse((time, _))| time);
            if self.read(cursor, limit, batches) {
                queue.push(Reverse((cursor.time, index)));
            }
            self.park(cursor);
        }
        self.expire(u64::MAX);
        let mut left: Vec<_> = std::mem::take(&mut self.parked).into_values().collect();
        left.sort_by_key(|open| open.window.id);
        left.into_iter().for_each(|open| self.close(open, None));
        self.report.add_instructions(cursors.iter().map(|cursor| cursor.instructions).sum());
        if self.has_seen_guest {
            let warning =
                "a virtual machine ran during the recording; its instructions are left out";
            self.report.warnings.push(warning.into());
        }
        if self.transitions.machine.symbolizer.has_inlined_bodies
            && matches!(self.cut, Cut::Triggers | Cut::Syscalls(_))
        {
            self.report.warnings.push(INLINED_BODIES.into());
        }
        self.report.shapes = self.shapes.take_new();
        let Self { report, transitions, shapes, borrowed_gaps, is_stopped, .. } = self;
        Merged { report, folding: Folding { transitions, shapes }, borrowed_gaps, is_stopped }
    }

    /// Reads a cursor until its time passes `limit`. Returns false at its end.
    fn read(
        &mut self,
        cursor: &mut StreamCursor<'_, '_>,
        limit: u64,
        batches: &mut Batches<'_, '_>,
    ) -> bool {
        self.expire(cursor.time);
        self.set_view(cursor);
        self.outside.state = self.transitions.outside();
        if cursor.status == TraceStatus::On {
            self.current = self.parked.remove(&cursor.key());
        }
        while !self.is_stopped && cursor.time <= limit {
            if self.transitions.is_full() {
                self.flush_cache();
            } else if let Some(rest) = cursor.rest.take() {
                self.expire(cursor.time);
                let arrival = if rest.effect == Effect::Switch {
                    Arrival::Resumed
                } else {
                    Arrival::NeverLeft
                };
                self.attach(cursor, arrival);
                self.follow(cursor, rest.run, Start::AfterRecord(rest.done), batches);
            } else if let Some(&event) = cursor.batch.events.get(cursor.position) {
                self.pass(cursor, event, limit, batches);
            } else if cursor.refill(batches) {
                self.visitor.progress(batches.progress());
                self.batches_read += 1;
                if self.batches_read.is_multiple_of(BATCHES_PER_RELEASE) {
                    self.input.capture.data.file.release_pages();
                }
            } else {
                return false;
            }
        }
        true
    }

    fn pass(
        &mut self,
        cursor: &mut StreamCursor<'_, '_>,
        event: Event,
        limit: u64,
        batches: &mut Batches<'_, '_>,
    ) {
        let keeps_steps = self.current.as_ref().is_some_and(|open| open.steps.is_some());
        if matches!(event, Event::Run { .. }) && !keeps_steps {
            return self.pass_runs(cursor, limit, batches);
        }
        cursor.position += 1;
        match event {
            Event::Run { start, decisions, instructions } => {
                self.follow(cursor, Run { start, decisions, instructions }, Start::At(0), batches);
            }
            Event::Time(time) => self.pass_time(cursor, time, limit),
            Event::Estimate(time) => self.tick(time),
            Event::Enable { .. } if cursor.is_in_smm => cursor.is_in_smm = false,
            Event::Enable { address } => self.enable(cursor, address, batches),
            Event::Sync { .. } if cursor.status == TraceStatus::On => {}
            Event::Sync { .. } => self.resync(cursor, batches),
            Event::Interrupt { from } => self.interrupt(cursor, from, batches),
            Event::AsyncDisable { at } if self.pass_smi(cursor, at, batches) => {}
            Event::AsyncDisable { at } => self.disable(cursor, Disable::Before(at)),
            Event::VmEntry => {
                self.has_seen_guest = true;
                if let Some(open) = &mut self.current {
                    open.pause();
                }
            }
            Event::Disable { to } => self.disable(cursor, Disable::ByBranchTo(to)),
            Event::Skip => {
                self.park(cursor);
                cursor.status = TraceStatus::Off;
            }
            Event::View(view) => {
                cursor.view = view;
                self.set_view(cursor);
            }
            Event::Gap(index) => {
                self.lose(cursor, cursor.batch.gaps[index as usize].clone(), batches)
            }
            Event::Ptwrite(value) => {
                if let Some(open) = &mut self.current {
                    open.note(Step::Ptwrite(value));
                }
            }
        }
    }

    /// Takes the runs that come next, and the effect or the time that ends them.
    #[inline(always)]
    fn pass_runs(
        &mut self,
        cursor: &mut StreamCursor<'_, '_>,
        limit: u64,
        batches: &mut Batches<'_, '_>,
    ) {
        let counters = self.current.as_mut().map_or(&mut self.outside, |open| &mut open.counters);
        let applied =
            self.transitions.apply_runs(counters, &cursor.batch.events[cursor.position..]);
        cursor.position += applied.events;
        if !applied.stop {
            if let Some(&Event::Time(time)) = cursor.batch.events.get(cursor.position) {
                cursor.position += 1;
                self.pass_time(cursor, time, limit);
            }
        } else if let Some(stop) = self.transitions.last_stop()
            && let Some(run) = cursor.batch.events[cursor.position - 1].run()
            && self.react(cursor, run, &stop, batches)
        {
            self.follow(cursor, run, Start::At(stop.done), batches);
        }
    }

    #[inline(always)]
    fn pass_time(&mut self, cursor: &mut StreamCursor<'_, '_>, time: u64, limit: u64) {
        let reached = self.before_unwritten_exit(cursor, time);
        if reached > cursor.time {
            cursor.previous_time = std::mem::replace(&mut cursor.time, reached);
        }
        self.tick(time);
        self.expire(cursor.time.min(limit));
    }

    /// Applies the rest of a run, through all its effects, unless one leaves it for later.
    fn follow(
        &mut self,
        cursor: &mut StreamCursor<'_, '_>,
        run: Run,
        start: Start,
        batches: &mut Batches<'_, '_>,
    ) {
        let (Start::At(mut done) | Start::AfterRecord(mut done)) = start;
        loop {
            let stop = match &mut self.current {
                Some(open) => {
                    if let Some(steps) = &mut open.steps {
                        steps.locate(|| cursor.position_in_run(done));
                    }
                    open.apply(&mut self.transitions, run, done)
                }
                None => self.transitions.apply(&mut self.outside, run, done),
            };
            let Some(stop) = stop else { return };
            let has_record = matches!(stop.effect, Effect::Switch | Effect::SampleWritten);
            let is_repeat = has_record && start == Start::AfterRecord(stop.done);
            if !is_repeat && !self.react(cursor, run, &stop, batches) {
                return;
            }
            done = stop.done;
        }
    }

    /// Returns whether the run goes on at once. If not, the cursor has a new time and waits for the others.
    fn react(
        &mut self,
        cursor: &mut StreamCursor<'_, '_>,
        run: Run,
        stop: &EffectPoint,
        batches: &mut Batches<'_, '_>,
    ) -> bool {
        match stop.effect {
            Effect::Switch => {
                if let Some(open) = &mut self.current {
                    open.switch_out(&mut self.transitions);
                }
                self.park(cursor);
                cursor.follow_switch();
            }
            Effect::SampleWritten
                if self.cut.uses_samples()
                    && cursor.follow_sample(
                        batches,
                        &self.input.capture.losses,
                        self.end_of_body(),
                    ) => {}
            Effect::Candidate => {
                self.open_at_function(cursor, stop.address);
                return true;
            }
            _ => {
                self.react_in_window(cursor, stop);
                return true;
            }
        }
        cursor.rest = Some(UnfinishedRun { run, done: stop.done, effect: stop.effect });
        false
    }

    /// perf stamps a sample some time before it writes it, and a timing packet or a whole interrupt
    /// may come between. The window ends at the writing, so the cursor's time stops short of the stamp.
    fn before_unwritten_exit(&self, cursor: &StreamCursor<'_, '_>, time: u64) -> u64 {
        if cursor.follows_samples
            && let Some(open) = &self.current
            && let Some(call) = &open.call
            && call.deadline <= time
            && open.top(&self.transitions).class != Class::Own
            && cursor.has_sample_ahead_at(call.deadline)
        {
            return call.deadline.saturating_sub(1);
        }
        time
    }

    /// The time of the running body's exit sample. No sample that is written inside the body can be
    /// that one or a later one; it may be another tool's.
    fn end_of_body(&self) -> u64 {
        let is_running = |open: &&OpenWindow| {
            open.body == Body::Running && open.body_start != BodyStart::Anything
        };
        let call = self.current.as_deref().filter(is_running).and_then(|open| open.call.as_ref());
        call.map_or(u64::MAX, |call| call.deadline)
    }

    fn set_view(&mut self, cursor: &StreamCursor<'_, '_>) {
        if self.transitions.machine.symbolizer.set_view(cursor.view) {
            self.flush_cache();
        }
    }

    fn flush_cache(&mut self) {
        let open =
            self.current.iter_mut().chain(self.parked.values_mut()).map(|open| open.live_ids());
        let outside = LiveIds { counters: &mut self.outside, interrupted: Vec::new() };
        self.transitions.flush(open.chain([outside]));
    }
}
