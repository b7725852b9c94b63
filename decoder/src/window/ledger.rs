//! Which calls still wait for their trace, and which are due.

use super::calls::Call;
use super::triggers::Triggers;
use super::{Instructions, Window};
use crate::Cause;
use crate::capture::Capture;
use ptslice_perf::pairing::ThreadKey;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Waiting,
    Open,
    Closed,
}

pub(crate) struct Ledger<'a> {
    capture: &'a Capture,
    triggers: &'a Triggers<'a>,
    pub calls: &'a [Call],
    pub stages: Vec<Stage>,
    by_thread: FxHashMap<ThreadKey, VecDeque<u32>>,
    /// The latest deadline first.
    by_deadline: Vec<(u64, u32)>,
}

impl<'a> Ledger<'a> {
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
        let mut by_deadline: Vec<_> =
            wanted.iter().map(|&index| (calls[index as usize].deadline, index)).collect();
        by_deadline.sort();
        by_deadline.reverse();
        Self {
            capture,
            triggers,
            stages: vec![Stage::Waiting; calls.len()],
            calls,
            by_thread,
            by_deadline,
        }
    }

    /// When the calls ran, in order of start.
    pub fn times(&self) -> Vec<RangeInclusive<u64>> {
        let mut times: Vec<_> = self
            .by_deadline
            .iter()
            .map(|&(end, call)| self.calls[call as usize].start..=end)
            .collect();
        times.sort_by_key(|time| *time.start());
        times
    }

    /// The call that a thread is in, if its window has not been opened.
    pub fn waiting(&mut self, key: ThreadKey, time: u64) -> Option<usize> {
        let calls = self.by_thread.get_mut(&key)?;
        while calls.pop_front_if(|call| self.stages[*call as usize] != Stage::Waiting).is_some() {}
        calls.front().map(|&call| call as usize).filter(|&call| self.calls[call].start <= time)
    }

    /// The next call that is over at a time.
    #[inline]
    pub fn due(&mut self, time: u64) -> Option<usize> {
        self.by_deadline.pop_if(|next| next.0 <= time).map(|next| next.1 as usize)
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
        window.problems.extend(call.lost_records.then(|| Cause::Lost.into()));
        window
    }

    /// The thread's turns at a call's entry and exit.
    pub fn turns(&self, index: usize) -> (u32, Option<u32>) {
        let turn = |sample: u32| self.capture.schedule.sample_turns[sample as usize];
        (turn(self.calls[index].entry), self.calls[index].exit.map(turn))
    }

    /// The name of a call that turned out to be a 32-bit task's.
    pub fn name_as_32_bit(&self, index: usize) -> Option<&'static str> {
        let entry = &self.capture.sideband.samples[self.calls[index].entry as usize];
        crate::syscall::i386_name(self.triggers.number(entry)?.try_into().ok()?)
    }
}

impl Window {
    pub(super) fn blank(id: u64, name: Arc<str>) -> Self {
        let (pid, tid, cpu, ret, start_ns, end_ns, own_ns, branches, path, problems, entry) =
            Default::default();
        let instructions = Instructions::default();
        Self {
            id,
            name,
            pid,
            tid,
            cpu,
            ret,
            start_ns,
            end_ns,
            own_ns,
            instructions,
            branches,
            path,
            problems,
            entry,
        }
    }
}
