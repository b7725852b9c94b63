//! One stream as the window stage reads it: its events, its time, and the thread that runs on it.

use super::calls::StreamRecords;
use super::machine::Effect;
use super::symbolizer::{SymbolizedBlock, Symbolizer};
use crate::capture::losses::Losses;
use crate::capture::schedule::{RecordKind, Thread, ThreadRecord};
use crate::capture::stream::Stream;
use crate::flow::event::{Batch, Event};
use crate::flow::run::{Replay, Run};
use crate::flow::workers::Batches;
use crate::model::{Branch, Position, Problem, View, Window};
use ptslice_kernel::roles::{Role, Roles};
use ptslice_perf::pairing::ThreadKey;
use std::collections::VecDeque;

#[derive(Clone, PartialEq, Eq)]
pub(super) enum TraceStatus {
    Off,
    On,
    /// After a gap.
    Lost(Problem),
}

/// A run in the middle of which the cursor learned an exact time. The other streams catch up first.
#[derive(Clone, Copy)]
pub(super) struct UnfinishedRun {
    pub run: Run,
    pub done: u16,
    /// What gave the time: a switch, or a sample.
    pub effect: Effect,
}

pub(super) struct StreamCursor<'a, 'f> {
    pub index: usize,
    pub stream: &'a Stream,
    records: StreamRecords<'a, 'f>,
    /// How many of the records lie behind.
    passed: usize,
    pub batch: Batch,
    pub position: usize,
    /// Batches that were fetched to look ahead.
    ahead: VecDeque<Batch>,
    /// Whatever comes next happened later.
    pub time: u64,
    /// The time before that.
    pub previous_time: u64,
    /// Whether tracing is off only for a system management interrupt.
    pub is_in_smm: bool,
    /// Whether the last sample that the trace ran through was found among the records.
    pub follows_samples: bool,
    pub view: View,
    pub status: TraceStatus,
    pub thread: Option<Thread>,
    pub timeslice: u32,
    pub rest: Option<UnfinishedRun>,
    pub instructions: u64,
}

impl<'a, 'f> StreamCursor<'a, 'f> {
    pub fn new(
        index: usize,
        stream: &'a Stream,
        records: StreamRecords<'a, 'f>,
        view: View,
    ) -> Self {
        let thread = stream.tid.map(|tid| {
            records.get(0).map_or(Thread { pid: tid, tid, identity: tid }, |m| m.thread)
        });
        Self {
            index,
            stream,
            records,
            passed: 0,
            batch: Batch::default(),
            position: 0,
            ahead: VecDeque::new(),
            time: 0,
            previous_time: 0,
            is_in_smm: false,
            follows_samples: false,
            view,
            status: TraceStatus::Off,
            thread,
            timeslice: 0,
            rest: None,
            instructions: 0,
        }
    }

    /// Names the running thread; an unknown one by the cursor.
    pub fn key(&self) -> ThreadKey {
        self.thread.map_or(ThreadKey::unknown_on(self.index), |thread| thread.key(self.stream.cpu))
    }

    /// A window that starts here, and that no sample tells of.
    pub fn blank_window(&self, id: u64, name: &str, has_time: bool) -> Window {
        Window {
            pid: self.thread.map(|thread| thread.pid),
            tid: self.thread.map(|thread| thread.tid),
            cpu: self.stream.cpu,
            start_ns: has_time.then_some(self.time),
            ..Window::blank(id, name.into())
        }
    }

    /// The place that lies `done` instructions into the run that was read last. A batch starts at a
    /// PSB, so the search need not go further back.
    pub fn position_in_run(&self, done: u16) -> Option<Position> {
        let (_, earlier) = self.batch.events[..self.position].split_last()?;
        let mut instructions = u64::from(done);
        let mut earlier = earlier.iter().rev();
        loop {
            match *earlier.next()? {
                Event::Run { instructions: more, .. } => instructions += u64::from(more),
                Event::Enable { .. } | Event::Sync { .. } => break,
                _ => {}
            }
        }
        let &Event::Time(anchor_ns) = earlier.next()? else { return None };
        Some(Position { cpu: self.stream.cpu?, anchor_ns, instructions })
    }

    /// Goes on to the next batch. Returns false at the end of the stream.
    pub fn refill(&mut self, batches: &mut Batches<'_, '_>) -> bool {
        let used = std::mem::take(&mut self.batch);
        let Some(next) = self.ahead.pop_front().or_else(|| batches.next(self.index, Some(used)))
        else {
            return false;
        };
        self.instructions += if next.is_borrowed { 0 } else { next.instructions };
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

    /// A time that has surely not come yet. That is the second one ahead, since a time may be
    /// written a run late.
    pub fn next_time(&mut self, batches: &mut Batches<'_, '_>) -> u64 {
        let (mut latest, mut seen) = (self.time, 0);
        let second = |event| {
            let Event::Time(time) = event else { return None };
            seen += u32::from(time > latest);
            latest = latest.max(time);
            (seen == 2).then_some(time)
        };
        self.look_ahead(batches, second).unwrap_or(u64::MAX)
    }

    /// The first answer that `ask` has for the functions of the next `reach` blocks.
    pub fn find_in_next_blocks<T>(
        &mut self,
        batches: &mut Batches<'_, '_>,
        symbolizer: &mut Symbolizer,
        reach: u32,
        ask: impl Fn(Roles) -> Option<T>,
    ) -> Option<T> {
        let mut blocks = 0;
        let look = |event| {
            let (start, decisions, instructions) = match event {
                Event::Run { start, decisions, instructions } => (start, decisions, instructions),
                // An NMI may come before the handler's first instruction.
                Event::Interrupt { from } => return Some(ask(symbolizer.at(from).symbol.roles)),
                Event::Gap(_)
                | Event::AsyncDisable { .. }
                | Event::Disable { .. }
                | Event::VmEntry => {
                    return Some(None);
                }
                _ => return None,
            };
            let mut replay = Replay::new(Run { start, decisions, instructions });
            while replay.left > 0 {
                let located = symbolizer.along(replay.edge);
                blocks += 1;
                match (ask(located.symbol.roles), located.block) {
                    (None, Some(block)) if blocks < reach => {
                        replay
                            .pass(&symbolizer.blocks.head(&block, replay.instructions_in(&block)));
                    }
                    (answer, _) => return Some(answer),
                }
            }
            None
        };
        self.look_ahead(batches, look).flatten()
    }

    /// Where tracing, which has just gone off, is turned on again.
    pub fn next_enable(&mut self, batches: &mut Batches<'_, '_>) -> Option<u64> {
        let look = |event| match event {
            Event::Time(_) | Event::View(_) => None,
            Event::Enable { address } => Some(Some(address)),
            _ => Some(None),
        };
        self.look_ahead(batches, look).flatten()
    }

    /// Whether the handler that is about to start begins an oops or a panic, instead of returning.
    pub fn handler_crashes(
        &mut self,
        batches: &mut Batches<'_, '_>,
        symbolizer: &mut Symbolizer,
    ) -> bool {
        let mut nested = 0;
        let look = |event| {
            let mut replay = match event {
                Event::Run { start, decisions, instructions } => {
                    Replay::new(Run { start, decisions, instructions })
                }
                Event::Interrupt { .. } => {
                    nested += 1;
                    return None;
                }
                Event::Time(_) | Event::Estimate(_) | Event::Sync { .. } | Event::View(_) => {
                    return None;
                }
                _ => return Some(false),
            };
            while replay.left > 0 {
                let SymbolizedBlock { block, symbol } = symbolizer.along(replay.edge);
                if symbol.roles.has(Role::Crash) {
                    return Some(nested == 0);
                }
                let Some(block) = block else { return Some(false) };
                let block = symbolizer.blocks.head(&block, replay.instructions_in(&block));
                let returns = block.branch == Branch::InterruptReturn;
                if symbol.roles.has(Role::Switch) || returns && nested == 0 {
                    return Some(false);
                }
                nested -= u32::from(returns);
                replay.pass(&block);
            }
            None
        };
        self.look_ahead(batches, look) == Some(true)
    }

    /// Finds the thread for which tracing was turned on. A thread that is preempted while it exits
    /// leaves no record of its switch out. Then only the code shows that the next is switched in.
    pub fn find_enabled_thread(
        &mut self,
        batches: &mut Batches<'_, '_>,
        symbolizer: &mut Symbolizer,
    ) {
        const REACH: u32 = 24;
        self.find_thread();
        let next = self
            .records
            .starting_at(self.passed)
            .map(|(_, record)| record)
            .take(2)
            .find(|record| record.kind != RecordKind::ItraceStart);
        let Some(next) = next.filter(|record| {
            record.kind == RecordKind::SwitchIn && Some(record.thread) != self.thread
        }) else {
            return;
        };
        if self
            .find_in_next_blocks(batches, symbolizer, REACH, |roles| {
                roles.has(Role::StartsTrace).then_some(())
            })
            .is_some()
        {
            (self.thread, self.timeslice) = (Some(next.thread), next.timeslice);
        }
    }

    /// Finds the thread by the time.
    pub fn find_thread(&mut self) {
        self.passed = self.records.count_until(self.time, self.passed);
        if let Some(record) = self.records.running_after(self.passed) {
            (self.thread, self.timeslice) = (Some(record.thread), record.timeslice);
        }
    }

    /// The trace runs through a switch, so the thread is the one that is switched in next.
    pub fn follow_switch(&mut self) {
        let mut next_switch = None;
        for (index, record) in self.records.starting_at(self.passed) {
            self.passed = index + 1;
            if record.kind == RecordKind::SwitchIn && record.time >= self.time {
                next_switch = Some(index);
                break;
            }
        }
        match next_switch {
            Some(index) => self.pass_to(index),
            None => self.thread = None,
        }
    }

    /// The trace runs through the writing of a sample, whose time stamp then gives the exact time.
    /// Samples are matched by order, since many may fall between two timing packets. Returns false
    /// if the recording has no such sample, as when it is another tool's.
    pub fn follow_sample(
        &mut self,
        batches: &mut Batches<'_, '_>,
        losses: &Losses,
        before: u64,
    ) -> bool {
        self.follows_samples = false;
        let next = self.records.count_until(self.time, self.passed);
        let is_sample = |index| self.own_sample_time(index).is_some_and(|time| time < before);
        // Without timing packets, the time is still from before the thread's switch in was recorded.
        let is_switch_in = |(_, record): &(_, ThreadRecord)| {
            matches!(record.kind, RecordKind::SwitchIn | RecordKind::ItraceStart)
                && Some(record.thread) == self.thread
                && record.timeslice <= self.timeslice
        };
        let coming = next + self.records.starting_at(next).take_while(is_switch_in).count();
        let index = if next > self.passed && is_sample(next - 1) {
            next - 1
        } else if is_sample(coming) {
            coming
        } else {
            return false;
        };
        let Some(time) = self.own_sample_time(index) else { return false };
        // Where samples were lost, the one that is being written may be among them.
        self.follows_samples = time <= self.time
            || !losses.in_ring(self.stream.ring(), self.time, time)
                && time <= self.next_time(batches);
        if self.follows_samples {
            self.pass_to(index);
        }
        self.follows_samples
    }

    /// Whether the running thread has a sample with this stamp, which the trace has yet to write.
    pub fn has_sample_ahead_at(&self, time: u64) -> bool {
        let until = self.records.count_until(time, self.passed);
        until > self.passed && self.own_sample_time(until - 1) == Some(time)
    }

    /// After a gap, passes the samples that may have been written in it. Otherwise later samples
    /// would be matched with their records.
    pub fn skip_doubtful_samples(&mut self, batches: &mut Batches<'_, '_>) {
        let until = self.next_time(batches);
        while self.own_sample_time(self.passed).is_some_and(|time| time <= until) {
            self.passed += 1;
        }
    }

    /// The time of a record, if it is a sample of the running thread.
    fn own_sample_time(&self, index: usize) -> Option<u64> {
        let record = self.records.get(index)?;
        let is_own = record.thread.key(self.stream.cpu) == self.key();
        if is_own && record.kind == RecordKind::Sample { Some(record.time) } else { None }
    }

    fn pass_to(&mut self, index: usize) {
        let Some(record) = self.records.get(index) else { return };
        (self.thread, self.timeslice) = (Some(record.thread), record.timeslice);
        (self.passed, self.time) = (index + 1, self.time.max(record.time));
    }
}
