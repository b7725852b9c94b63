//! The calls that the samples tell of, as they wait for their trace and until they are over.

use super::calls::Call;
use super::triggers::Triggers;
use crate::capture::Capture;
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
    pub calls: &'a [Call],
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
        calls: &'a [Call],
        only: Option<&[u64]>,
    ) -> Self {
        let index_of = |&id: &u64| {
            u32::try_from(id.checked_sub(1)?).ok().filter(|&i| (i as usize) < calls.len())
        };
        let mut wanted: Vec<_> = only.map_or_else(
            || (0..calls.len() as u32).collect(),
            |ids| ids.iter().filter_map(index_of).collect(),
        );
        wanted.sort();
        wanted.dedup();
        let mut by_thread = FxHashMap::<_, VecDeque<_>>::default();
        for &index in &wanted {
            by_thread.entry(calls[index as usize].key).or_default().push_back(index);
        }
        let mut by_deadline = wanted;
        by_deadline.sort_by_key(|&index| calls[index as usize].deadline);
        by_deadline.reverse();
        Self {
            capture,
            triggers,
            stages: vec![CallStage::Waiting; calls.len()],
            calls,
            by_thread,
            by_deadline,
        }
    }

    /// When the calls ran, in order of start.
    pub fn times(&self) -> Vec<RangeInclusive<u64>> {
        let calls = self.by_deadline.iter().map(|&index| &self.calls[index as usize]);
        let mut times: Vec<_> = calls.map(|call| call.start..=call.deadline).collect();
        times.sort_by_key(|time| *time.start());
        times
    }

    /// The call that a thread is in, if its window has not been opened.
    pub fn waiting(&mut self, key: ThreadKey, time: u64) -> Option<usize> {
        let calls = self.by_thread.get_mut(&key)?;
        while calls.pop_front_if(|call| self.stages[*call as usize] != CallStage::Waiting).is_some()
        {
        }
        calls.front().map(|&call| call as usize).filter(|&call| self.calls[call].start <= time)
    }

    /// The next call that is over at a time.
    #[inline]
    pub fn due(&mut self, time: u64) -> Option<usize> {
        let index =
            self.by_deadline.pop_if(|index| self.calls[*index as usize].deadline <= time)?;
        Some(index as usize)
    }

    /// What the samples say of a call.
    pub fn window(&self, index: usize) -> Window {
        let call = &self.calls[index];
        let mut window = Window {
            pid: Some(call.thread.pid),
            tid: Some(call.thread.tid),
            cpu: call.cpu,
            ret: call.result,
            start_ns: Some(call.start),
            end_ns: call.exit.map(|_| call.deadline),
            entry: Some(call.entry),
            ..Window::blank(index as u64 + 1, call.name.clone())
        };
        window.problems.extend(call.doubt.map(Problem::from));
        window
    }

    /// The thread's timeslice at a call's entry.
    pub fn entry_timeslice(&self, index: usize) -> u32 {
        self.capture.schedule.sample_timeslices[self.calls[index].entry as usize]
    }

    /// The same at its exit, if it has one.
    pub fn exit_timeslice(&self, index: usize) -> Option<u32> {
        Some(self.capture.schedule.sample_timeslices[self.calls[index].exit? as usize])
    }

    /// The name of a call that turned out to be a 32-bit task's.
    pub fn name_as_32_bit(&self, index: usize) -> Option<&'static str> {
        let entry = &self.capture.sideband.samples[self.calls[index].entry as usize];
        ptslice_kernel::syscall::i386_name(self.triggers.number(entry)?.try_into().ok()?)
    }
}
