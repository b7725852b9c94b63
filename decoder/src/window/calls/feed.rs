//! Reads epochs as far ahead as the window stage asks, and forgets what lies behind it.

use super::call::Call;
use super::pairing::Pairing;
use super::queue::{CallQueue, patience};
use super::triggers::Triggers;
use crate::capture::Capture;
use crate::capture::epochs::Epoch;
use crate::capture::schedule::{
    RecordKind, Schedule, Scheduled, Source, Thread, ThreadRecord, running_between,
};
use crate::code::Code;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::RangeInclusive;

pub(crate) struct Feed<'a> {
    capture: &'a Capture,
    schedule: Schedule<'a>,
    /// The epochs that are still to be read, the first last.
    plan: Vec<usize>,
    /// The one after the last that was read.
    next_epoch: usize,
    epoch: Epoch,
    calls: Calls<'a>,
    by_stream: Vec<Records>,
    /// No stream is at an earlier time.
    pub now: u64,
}

enum Calls<'a> {
    All(Box<CallQueue<'a>>),
    /// In order of start. The first `reached` of them have had their entries read.
    Listed {
        calls: VecDeque<Call>,
        reached: usize,
    },
}

/// The records of one stream that are at hand.
#[derive(Clone, Default)]
struct Records {
    /// How many came before them.
    forgotten: usize,
    kept: Vec<ThreadRecord>,
}

impl<'a> Feed<'a> {
    /// With every call that the triggers' samples tell of.
    pub fn with_all_calls(
        capture: &'a Capture,
        code: &'a Code,
        triggers: &'a Triggers<'a>,
    ) -> Self {
        let queue = CallQueue::new(Pairing::new(capture, code, triggers));
        Self { calls: Calls::All(Box::new(queue)), ..Self::with_calls(capture, Vec::new()) }
    }

    /// With only these calls, which are in order of start.
    pub fn with_calls(capture: &'a Capture, calls: Vec<Call>) -> Self {
        // Among the instructions of a trace without time, no record can be placed.
        let has_time = capture.config.as_ref().is_some_and(|config| config.has_time());
        Self {
            capture,
            schedule: Schedule::new(capture),
            plan: (0..capture.epochs.len()).rev().filter(|_| has_time).collect(),
            next_epoch: 0,
            epoch: Epoch::default(),
            calls: Calls::Listed { calls: calls.into(), reached: 0 },
            by_stream: vec![Records::default(); capture.streams.len()],
            now: 0,
        }
    }

    /// Leaves out the epochs that lie neither in these times nor right after them, where a stream
    /// may find the switch that it runs through. The calls must be listed.
    pub fn narrow_to(&mut self, mut times: Vec<RangeInclusive<u64>>) {
        let epochs = &self.capture.epochs;
        times.sort_unstable_by_key(|time| *time.start());
        self.plan.clear();
        for time in times {
            let unplanned = self.plan.last().map_or(0, |last| last + 1);
            let first = epochs.at(*time.start()).max(unplanned);
            self.plan.extend(first..epochs.len().min(epochs.at(*time.end()) + 2));
        }
        self.plan.reverse();
    }

    /// No call that is still to be taken starts before this. `None` if there is no such call.
    pub(super) fn next_start(&self) -> Option<u64> {
        match &self.calls {
            Calls::All(queue) => queue.peek().map(|(time, _)| time).or(self.horizon()),
            Calls::Listed { calls, .. } => Some(calls.front()?.start()),
        }
    }

    /// The next call; or none, but then [`Self::next_start`] has moved on or is nearer to it.
    pub(super) fn take_call(&mut self) -> Option<Call> {
        let epochs = &self.capture.epochs;
        match &mut self.calls {
            Calls::All(queue) => match queue.peek() {
                Some((time, is_over))
                    if is_over
                        || self.plan.is_empty()
                        || self.next_epoch > epochs.at(time) + patience(epochs) =>
                {
                    return queue.take(self.capture, &self.schedule, self.next_epoch);
                }
                _ => {}
            },
            Calls::Listed { calls, reached } if *reached > 0 || self.plan.is_empty() => {
                *reached = reached.saturating_sub(1);
                return calls.pop_front();
            }
            Calls::Listed { .. } => {}
        }
        self.read_epoch();
        None
    }

    /// All records before this have been read. `None` if all have.
    fn horizon(&self) -> Option<u64> {
        self.capture.epochs.start_of(*self.plan.last()?)
    }

    /// Returns false if there is none left.
    #[inline(never)]
    fn read_epoch(&mut self) -> bool {
        let (Some(start), Some(number)) = (self.horizon(), self.plan.pop()) else { return false };
        let Self { capture, schedule, epoch, calls, by_stream, .. } = self;
        for records in by_stream.iter_mut() {
            records.forget_before(self.now);
            if number != self.next_epoch {
                records.kept.push(unknown_thread_leaves(start));
            }
        }
        self.next_epoch = number + 1;
        capture.epochs.read(&capture.data, number, epoch);
        schedule.pass(epoch, |scheduled| {
            if let Some(stream) = scheduled.stream {
                by_stream[stream].kept.push(scheduled.record);
            }
            calls.pass(scheduled);
        });
        if let (Calls::All(queue), []) = (calls, &self.plan[..]) {
            queue.finish();
        }
        true
    }
}

impl Calls<'_> {
    #[inline(always)]
    fn pass(&mut self, scheduled: &Scheduled<'_>) {
        match self {
            Self::All(queue) => queue.pass(scheduled),
            Self::Listed { calls, reached } => {
                if let (Source::Sample(sample), Some(call)) =
                    (scheduled.source, calls.get_mut(*reached))
                    && sample.offset == call.entry.offset
                {
                    // Timeslices count from wherever the reading began.
                    call.timeslice = scheduled.record.timeslice;
                    *reached += 1;
                }
            }
        }
    }
}

/// After epochs that were left out, only the next record tells which thread runs.
fn unknown_thread_leaves(time: u64) -> ThreadRecord {
    let thread = Thread { pid: u32::MAX, tid: u32::MAX, identity: u32::MAX };
    ThreadRecord { time, thread, kind: RecordKind::SwitchOut, timeslice: 0 }
}

impl Records {
    /// The last of them still tells which thread runs.
    fn forget_before(&mut self, time: u64) {
        let count = self.kept.partition_point(|record| record.time < time).saturating_sub(1);
        self.kept.drain(..count);
        self.forgotten += count;
    }
}

/// The records of one stream, in time order. An index counts those that were forgotten too.
#[derive(Clone, Copy)]
pub(crate) struct StreamRecords<'a, 'f> {
    pub feed: &'f RefCell<Feed<'a>>,
    pub stream: usize,
}

impl StreamRecords<'_, '_> {
    #[inline]
    pub fn get(&self, index: usize) -> Option<ThreadRecord> {
        let mut feed = self.feed.borrow_mut();
        loop {
            let Records { forgotten, kept } = &feed.by_stream[self.stream];
            if let Some(&record) = kept.get(index.checked_sub(*forgotten)?) {
                return Some(record);
            } else if !feed.read_epoch() {
                return None;
            }
        }
    }

    /// Those from an index on that were not forgotten, with their indexes.
    pub fn starting_at(&self, index: usize) -> impl Iterator<Item = (usize, ThreadRecord)> {
        let first = index.max(self.feed.borrow().by_stream[self.stream].forgotten);
        (first..).map_while(|index| Some((index, self.get(index)?)))
    }

    /// How many lie at or before a time, but at least `passed`, near which they mostly end.
    #[inline]
    pub fn count_until(&self, time: u64, passed: usize) -> usize {
        const NEAR: usize = 4;
        let mut feed = self.feed.borrow_mut();
        while feed.horizon().is_some_and(|horizon| horizon <= time) {
            feed.read_epoch();
        }
        let Records { forgotten, kept } = &feed.by_stream[self.stream];
        let first = passed.max(*forgotten);
        let coming = kept.get(first - forgotten..).unwrap_or_default();
        let near = coming.iter().take(NEAR).position(|record| record.time > time);
        first + near.unwrap_or_else(|| coming.partition_point(|record| record.time <= time))
    }

    /// The record that names the running thread, after the first `passed` records.
    #[inline]
    pub fn running_after(&self, passed: usize) -> Option<ThreadRecord> {
        running_between(passed.checked_sub(1).and_then(|last| self.get(last)), || self.get(passed))
    }
}
