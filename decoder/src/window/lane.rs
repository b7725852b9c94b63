//! One stream as the window stage reads it: its events, its time, and the thread that runs on it.

use super::sites::Sites;
use crate::capture::schedule::{Mark, MarkKind, Thread, running};
use crate::capture::stream::Stream;
use crate::code::View;
use crate::flow::jobs::Batches;
use crate::flow::run::{Replay, Run};
use crate::flow::{Batch, Event};
use crate::window::Problem;
use ptslice_kernel::roles::{Role, Roles};
use ptslice_perf::pairing::ThreadKey;
use std::collections::VecDeque;

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Status {
    Off,
    On,
    /// After a gap.
    Lost(Problem),
}

/// The rest of a run, in the middle of which the lane learned an exact time.
#[derive(Clone, Copy)]
pub(super) struct Rest {
    pub run: Run,
    pub done: u16,
    pub has_switched: bool,
}

pub(super) struct Lane<'a> {
    pub index: usize,
    pub stream: &'a Stream,
    marks: &'a [Mark],
    passed: usize,
    pub batch: Batch,
    pub position: usize,
    ahead: VecDeque<Batch>,
    /// Whatever comes next happened later.
    pub time: u64,
    pub view: View,
    pub status: Status,
    pub thread: Option<Thread>,
    pub turn: u32,
    pub rest: Option<Rest>,
    pub instructions: u64,
}

impl<'a> Lane<'a> {
    pub fn new(index: usize, stream: &'a Stream, marks: &'a [Mark]) -> Self {
        let thread = stream
            .tid
            .map(|tid| marks.first().map_or(Thread { pid: tid, tid, identity: tid }, |m| m.thread));
        let (passed, batch, position, ahead, time, view, turn, rest, instructions) =
            Default::default();
        let status = Status::Off;
        Self {
            index,
            stream,
            marks,
            passed,
            batch,
            position,
            ahead,
            time,
            view,
            status,
            thread,
            turn,
            rest,
            instructions,
        }
    }

    /// Names the running thread; an unknown one by the lane.
    pub fn key(&self) -> ThreadKey {
        self.thread.map_or(ThreadKey::unknown_on(self.index), |thread| thread.key(self.stream.cpu))
    }

    /// Goes on to the next batch. Returns false at the end of the stream.
    pub fn refill(&mut self, batches: &mut Batches<'_, '_>) -> bool {
        let used = std::mem::take(&mut self.batch);
        let Some(next) = self.ahead.pop_front().or_else(|| batches.next(self.index, Some(used)))
        else {
            return false;
        };
        self.instructions += next.instructions;
        (self.batch, self.position) = (next, 0);
        true
    }

    /// Shows `look` the coming events, to the end of the next batch, until it returns something.
    fn look_ahead<T>(
        &mut self,
        batches: &mut Batches<'_, '_>,
        mut look: impl FnMut(Event) -> Option<T>,
    ) -> Option<T> {
        if let Some(found) = self.batch.events[self.position..].iter().copied().find_map(&mut look)
        {
            return Some(found);
        }
        while self.ahead.back().is_none_or(|batch| batch.events.is_empty()) {
            self.ahead.push_back(batches.next(self.index, None)?);
        }
        self.ahead.back()?.events.iter().copied().find_map(look)
    }

    /// A time that has not come yet. The next one may have, since it can stand a run late.
    fn next_time(&mut self, batches: &mut Batches<'_, '_>) -> u64 {
        let (mut latest, mut seen) = (self.time, 0);
        let second = |event| {
            let Event::Time(time) = event else { return None };
            seen += u32::from(time > latest);
            latest = latest.max(time);
            (seen == 2).then_some(time)
        };
        self.look_ahead(batches, second).unwrap_or(u64::MAX)
    }

    /// The first answer that `ask` has for the functions of the next `reach` blocks. That tells an
    /// event's handler: with an IDT it is the first function, and with FRED one after a shared few.
    pub fn coming<T>(
        &mut self,
        batches: &mut Batches<'_, '_>,
        sites: &mut Sites,
        reach: u32,
        ask: impl Fn(Roles) -> Option<T>,
    ) -> Option<T> {
        let mut blocks = 0;
        let look = |event| {
            let (start, decisions, instructions) = match event {
                Event::Run { start, decisions, instructions } => (start, decisions, instructions),
                // An NMI may come before the handler's first instruction.
                Event::Interrupt { from } => return Some(ask(sites.at(from).place.roles)),
                Event::Gap(_) | Event::Stop { .. } | Event::Leave { .. } => return Some(None),
                _ => return None,
            };
            let mut replay = Replay::new(Run { start, decisions, instructions });
            while replay.left > 0 {
                let site = sites.at(replay.address);
                blocks += 1;
                match (ask(site.place.roles), site.block) {
                    (None, Some(block)) if blocks < reach => {
                        replay.pass(&sites.blocks.head(&block, replay.share_of(&block)));
                    }
                    (answer, _) => return Some(answer),
                }
            }
            None
        };
        self.look_ahead(batches, look).flatten()
    }

    /// Finds the thread for which tracing was turned on. One that is preempted while it exits leaves
    /// no record of that, and then only the code shows that this is the next thread's switch in.
    pub fn find_enabled_thread(&mut self, batches: &mut Batches<'_, '_>, sites: &mut Sites) {
        const REACH: u32 = 24;
        self.find_thread();
        let next =
            self.marks[self.passed..].iter().take(2).find(|mark| mark.kind != MarkKind::Running);
        let Some(&next) =
            next.filter(|mark| mark.kind == MarkKind::In && Some(mark.thread) != self.thread)
        else {
            return;
        };
        if self
            .coming(batches, sites, REACH, |roles| roles.has(Role::AddsTrace).then_some(()))
            .is_some()
        {
            (self.thread, self.turn) = (Some(next.thread), next.turn);
        }
    }

    /// Finds the thread by the time.
    pub fn find_thread(&mut self) {
        self.passed += self.marks_behind();
        if let Some(mark) = running(self.marks, self.passed) {
            (self.thread, self.turn) = (Some(mark.thread), mark.turn);
        }
    }

    /// The trace runs through a switch, so the thread is the one that is switched in next.
    pub fn follow_switch(&mut self) {
        let is_next = |mark: &Mark| mark.kind == MarkKind::In && mark.time >= self.time;
        match self.marks[self.passed..].iter().position(is_next) {
            Some(ahead) => self.pass_to(self.passed + ahead),
            None => (self.thread, self.passed) = (None, self.marks.len()),
        }
    }

    /// The trace runs through the writing of a sample, whose time is then exactly the time. Samples
    /// go by order, since many may fall between two timing packets. Returns whether it is ours.
    pub fn follow_sample(&mut self, batches: &mut Batches<'_, '_>, before: u64) -> bool {
        let behind = self.marks_behind();
        let last_behind = (self.passed + behind).checked_sub(1).filter(|_| behind > 0);
        let is_sample =
            |&index: &usize| self.is_own_sample(index) && self.marks[index].time < before;
        let Some(index) =
            last_behind.filter(is_sample).or(Some(self.passed + behind).filter(is_sample))
        else {
            return false;
        };
        let is_due = self.marks[index].time <= self.time
            || self.marks[index].time <= self.next_time(batches);
        if is_due {
            self.pass_to(index);
        }
        is_due
    }

    /// After a gap, passes the samples that may have been written in it, so that the count by order
    /// is never behind.
    pub fn skip_doubtful_samples(&mut self, batches: &mut Batches<'_, '_>) {
        let until = self.next_time(batches);
        while self.is_own_sample(self.passed) && self.marks[self.passed].time <= until {
            self.passed += 1;
        }
    }

    /// How many marks the time has passed and the lane has not: a few, except after a skip.
    fn marks_behind(&self) -> usize {
        let (rest, is_behind) = (&self.marks[self.passed..], |mark: &Mark| mark.time <= self.time);
        let near = rest.iter().take(8).position(|mark| !is_behind(mark));
        near.unwrap_or_else(|| rest.partition_point(is_behind))
    }

    fn is_own_sample(&self, index: usize) -> bool {
        self.marks.get(index).is_some_and(|m| {
            m.kind == MarkKind::Sample && m.thread.key(self.stream.cpu) == self.key()
        })
    }

    fn pass_to(&mut self, index: usize) {
        let mark = self.marks[index];
        (self.thread, self.turn) = (Some(mark.thread), mark.turn);
        (self.passed, self.time) = (index + 1, self.time.max(mark.time));
    }
}
