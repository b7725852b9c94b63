//! The calls that the samples tell of, as they wait for their trace and until they are over.

use super::calls::{Calls, thread_key};
use super::triggers::Triggers;
use crate::capture::Capture;
use crate::capture::samples::Sample;
use crate::model::{Problem, Window};
use ptslice_perf::pairing::ThreadKey;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::ops::RangeInclusive;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallStage {
    Waiting,
    Open,
    Closed,
}

pub(crate) struct PendingCalls<'a> {
    capture: &'a Capture,
    triggers: &'a Triggers<'a>,
    pub calls: &'a Calls,
    pub stages: Vec<CallStage>,
    by_thread: FxHashMap<ThreadKey, VecDeque<u32>>,
    /// Indexes into `calls`, the latest deadline first.
    by_deadline: Vec<u32>,
}

impl<'a> PendingCalls<'a> {
    /// Passes over all calls but those with the ids in `only`, if that is given.
    pub fn new(
        capture: &'a Capture,
        triggers: &'a Triggers<'a>,
        calls: &'a Calls,
        only: Option<&[u64]>,
    ) -> Self {
        let index_of = |&id: &u64| {
            u32::try_from(id.checked_sub(1)?).ok().filter(|&i| (i as usize) < calls.all.len())
        };
        let mut wanted: Vec<_> = only.map_or_else(
            || (0..calls.all.len() as u32).collect(),
            |ids| ids.iter().filter_map(index_of).collect(),
        );
        wanted.sort_unstable();
        wanted.dedup();
        let mut by_thread = FxHashMap::<_, VecDeque<_>>::default();
        for &index in &wanted {
            let entry = capture.sideband.samples.at(calls.all[index as usize].entry);
            by_thread.entry(thread_key(&entry.stamp)).or_default().push_back(index);
        }
        let mut by_deadline = wanted;
        by_deadline.sort_unstable_by_key(|&index| (calls.all[index as usize].deadline, index));
        by_deadline.reverse();
        Self {
            capture,
            triggers,
            stages: vec![CallStage::Waiting; calls.all.len()],
            calls,
            by_thread,
            by_deadline,
        }
    }

    /// When the calls ran, in order of start.
    pub fn times(&self) -> Vec<RangeInclusive<u64>> {
        let time_of = |index: usize| self.entry(index).stamp.time..=self.calls.all[index].deadline;
        let mut times: Vec<_> =
            self.by_deadline.iter().map(|&index| time_of(index as usize)).collect();
        times.sort_by_key(|time| *time.start());
        times
    }

    /// A thread's first call whose window has not been opened.
    pub fn next_of(&mut self, key: ThreadKey) -> Option<usize> {
        let calls = self.by_thread.get_mut(&key)?;
        while calls.pop_front_if(|call| self.stages[*call as usize] != CallStage::Waiting).is_some()
        {
        }
        Some(*calls.front()? as usize)
    }

    /// The call that a thread is in, if its window has not been opened.
    pub fn waiting(&mut self, key: ThreadKey, time: u64) -> Option<usize> {
        self.next_of(key).filter(|&call| self.has_started(call, time))
    }

    pub fn has_started(&self, index: usize, time: u64) -> bool {
        self.entry(index).stamp.time <= time
    }

    /// The next call that is over at a time.
    #[inline]
    pub fn due(&mut self, time: u64) -> Option<usize> {
        let index =
            self.by_deadline.pop_if(|index| self.calls.all[*index as usize].deadline <= time)?;
        Some(index as usize)
    }

    pub fn entry(&self, index: usize) -> Sample {
        self.capture.sideband.samples.at(self.calls.all[index].entry)
    }

    pub fn thread_key(&self, index: usize) -> ThreadKey {
        thread_key(&self.entry(index).stamp)
    }

    /// What the samples say of a call.
    pub fn window(&self, index: usize) -> Window {
        let (call, entry) = (&self.calls.all[index], self.entry(index).stamp);
        let exit = call.exit.map(|exit| self.capture.sideband.samples.at(exit.get()));
        let mut window = Window {
            pid: Some(entry.pid),
            tid: Some(entry.tid),
            cpu: entry.cpu,
            ret: call.has_result.then_some(call.result),
            start_ns: Some(entry.time),
            end_ns: exit.map(|exit| exit.stamp.time),
            entry: Some(call.entry),
            ..Window::blank(index as u64 + 1, self.calls.name(index).clone())
        };
        window.problems.extend(call.doubt.map(Problem::from));
        window
    }

    /// The thread's timeslice at a call's entry.
    pub fn entry_timeslice(&self, index: usize) -> u32 {
        self.capture.schedule.sample_timeslices[self.calls.all[index].entry as usize]
    }

    /// The same at its exit, if it has one.
    pub fn exit_timeslice(&self, index: usize) -> Option<u32> {
        Some(self.capture.schedule.sample_timeslices[self.calls.all[index].exit?.get() as usize])
    }

    /// The name of a call that turned out to be a 32-bit task's.
    pub fn name_as_32_bit(&self, index: usize) -> Option<&'static str> {
        ptslice_kernel::syscall::i386_name(
            self.triggers.number(&self.entry(index))?.try_into().ok()?,
        )
    }
}
