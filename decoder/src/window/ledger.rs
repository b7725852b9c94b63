//! Which calls still wait for their trace, and which are due.

use super::calls::{self, Call};
use super::triggers::Triggers;
use super::{Instructions, Window};
use crate::Cause;
use crate::capture::Capture;
use crate::code::Code;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Waiting,
    Open,
    Closed,
}

pub(super) struct Ledger<'a> {
    capture: &'a Capture,
    pub triggers: Triggers<'a>,
    pub calls: Vec<Call>,
    pub stages: Vec<Stage>,
    by_thread: FxHashMap<u64, VecDeque<u32>>,
    /// The latest deadline first.
    by_deadline: Vec<u32>,
}

impl<'a> Ledger<'a> {
    /// Without `uses_samples` it is empty.
    pub fn new(
        capture: &'a Capture,
        code: &Code,
        triggers: Triggers<'a>,
        uses_samples: bool,
    ) -> Self {
        let calls = if uses_samples { calls::pair(capture, code, &triggers) } else { Vec::new() };
        let mut by_thread = FxHashMap::<_, VecDeque<_>>::default();
        for (index, call) in calls.iter().enumerate() {
            by_thread.entry(call.key).or_default().push_back(index as u32);
        }
        let mut by_deadline: Vec<_> = (0..calls.len() as u32).collect();
        by_deadline.sort_by_key(|&index| calls[index as usize].deadline);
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

    /// The call that a thread is in, if its window has not been opened.
    pub fn waiting(&mut self, key: u64, time: u64) -> Option<usize> {
        let calls = self.by_thread.get_mut(&key)?;
        while calls.pop_front_if(|call| self.stages[*call as usize] != Stage::Waiting).is_some() {}
        calls.front().map(|&call| call as usize).filter(|&call| self.calls[call].start <= time)
    }

    #[inline]
    pub fn next_deadline(&self) -> u64 {
        self.by_deadline.last().map_or(u64::MAX, |&call| self.calls[call as usize].deadline)
    }

    /// The next call that is over at a time.
    pub fn due(&mut self, time: u64) -> Option<usize> {
        let is_due = self.next_deadline() <= time;
        self.by_deadline.pop_if(|_| is_due).map(|call| call as usize)
    }

    /// What the samples say of a call.
    pub fn window(&self, index: usize) -> Window {
        let (call, samples) = (&self.calls[index], &self.capture.sideband.samples);

        let mut window = Window {
            pid: Some(call.thread.pid),
            tid: Some(call.thread.tid),
            cpu: samples[call.entry as usize].stamp.cpu,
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
