//! Opening windows, putting them aside while their thread is away, and closing them.

use super::Merger;
use crate::report::{Cut, Verdict};
use crate::window::lane::Lane;
use crate::window::ledger::Stage;
use crate::window::open::{Body, Open};
use crate::window::stack::Goal;
use crate::{Cause, Step, Window};
use ptslice_kernel::roles::without_suffixes;

impl Merger<'_, '_> {
    /// Makes the window of the lane's thread the current one, and opens it if its time has come.
    pub(super) fn attach(&mut self, lane: &Lane<'_>, enabled_at: Option<u64>, was_away: bool) {
        self.current = self.current.take().or_else(|| self.parked.remove(&lane.key()));
        match &mut self.current {
            Some(open) if was_away => open.resume(&mut self.moves, enabled_at, lane.turn),
            Some(_) => {}
            None if *self.cut == Cut::Threads => self.open(lane, None, "thread", Goal::None),
            None => {
                let Some(call) = self.ledger.waiting(lane.key(), lane.time) else { return };
                self.open(lane, Some(call), "", self.ledger.calls[call].goal);
            }
        }
        if let Some(open) = self.current.as_mut().filter(|_| self.source.settings.has_time()) {
            open.tick(lane.time);
        }
    }

    /// Outside any window, the trace enters a system call's body or the function to cut at.
    pub(super) fn open_at_function(&mut self, lane: &Lane<'_>, address: u64) {
        let place = self.moves.machine.sites.at(address).place;
        let function = self.moves.machine.sites.functions[place.function as usize].clone();
        let name = without_suffixes(&function.name);
        let syscall = name.split_once("_sys_").map_or(name, |parts| parts.1);
        match self.cut {
            Cut::Function(_) => self.open(lane, None, name, Goal::Function(place.family)),
            Cut::Syscalls(calls)
                if calls.is_empty() || calls.iter().any(|call| call.name == syscall) =>
            {
                self.open(lane, None, syscall, Goal::Syscall);
            }
            _ => {
                let waiting = self.ledger.waiting(lane.key(), lane.time);
                let Some(call) = waiting.filter(|&call| *self.ledger.calls[call].name == *syscall)
                else {
                    return;
                };
                self.open(lane, Some(call), "", Goal::Syscall);
            }
        }
        if let Some(open) = self.current.as_mut().filter(|_| self.source.settings.has_time()) {
            open.tick(lane.time);
        }
    }

    fn open(&mut self, lane: &Lane<'_>, call: Option<usize>, name: &str, goal: Goal) {
        self.opened += 1;
        let window = call.map_or_else(
            || self.window_without_samples(lane, name),
            |call| self.ledger.window(call),
        );
        let is_filtered = self.source.settings.filter.is_some();
        let goal = if is_filtered && call.is_some() { Goal::None } else { goal };
        let keeps_steps = self.visitor.wants_steps(window.id);
        let mut open = Box::new(Open::new(&mut self.moves, window, goal, keeps_steps));
        (open.call, open.turn) = (call, lane.turn);
        if is_filtered {
            open.add_problem(Cause::Filtered.into());
        }
        if let Some(call) = call {
            self.ledger.stages[call] = Stage::Open;
            if goal == Goal::Anything
                && self.ledger.turns(call).0 != lane.turn
                && self.source.settings.traces_kernel
            {
                open.add_problem(Cause::Untraced.into());
            }
        }
        self.current = Some(open);
    }

    fn window_without_samples(&self, lane: &Lane<'_>, name: &str) -> Window {
        Window {
            pid: lane.thread.map(|thread| thread.pid),
            tid: lane.thread.map(|thread| thread.tid),
            cpu: lane.stream.cpu,
            start_ns: self.source.settings.has_time().then_some(lane.time),
            ..Window::blank(self.opened, name.into())
        }
    }

    pub(super) fn park(&mut self, lane: &Lane<'_>) {
        let Some(open) = self.current.take() else { return };
        if lane.thread.is_none() && open.is_asleep() && open.goal != Goal::None {
            // Nothing will tell when this thread is back.
            self.close(open, None);
        } else {
            self.parked.insert(lane.key(), open);
        }
    }

    /// Closes the windows of the calls that are over at a time.
    #[inline]
    pub(super) fn expire(&mut self, time: u64) {
        while let Some(call) = self.ledger.due(time) {
            match self.ledger.stages[call] {
                Stage::Waiting => self.emit_untraced(call),
                Stage::Open => {
                    let open = self.current.take_if(|open| open.call == Some(call));
                    let open = open.or_else(|| self.parked.remove(&self.ledger.calls[call].key));
                    open.into_iter().for_each(|open| self.close(open, None));
                }
                Stage::Closed => {}
            }
        }
    }

    pub(super) fn close_current(&mut self, lane: &Lane<'_>) {
        if let Some(open) = self.current.take() {
            self.close(open, Some(lane.time).filter(|_| self.source.settings.has_time()));
        }
    }

    pub(super) fn close(&mut self, mut open: Box<Open>, time: Option<u64>) {
        let settings = self.source.settings;
        let exit_turn = open.call.and_then(|call| self.ledger.turns(call).1);
        open.finish(&mut self.moves, exit_turn, settings.mtc_period.is_some() || settings.has_cyc);
        match open.call {
            Some(call) => self.ledger.stages[call] = Stage::Closed,
            None => open.window.end_ns = time.filter(|_| open.body == Body::Returned),
        }
        self.outside.state = self.moves.outside();
        let is_counted = self.emit(open.window, open.steps);
        self.moves.retire(open.tally, is_counted);
    }

    fn emit_untraced(&mut self, index: usize) {
        self.ledger.stages[index] = Stage::Closed;
        let (mut window, call) = (self.ledger.window(index), &self.ledger.calls[index]);
        let gap = self
            .last_gaps
            .iter()
            .flatten()
            .find(|gap| gap.1 <= call.deadline && call.start <= gap.2);
        let cause = match self.source.settings.filter {
            _ if self.source.capture.data.cut_at.is_some() => Cause::Truncated,
            Some(_) => Cause::Filtered,
            None => Cause::Untraced,
        };
        if window.problems.is_empty() {
            window.problems.push(gap.map_or(cause.into(), |gap| gap.0.clone()));
        }
        let steps = self.visitor.wants_steps(window.id).then(Vec::new);
        self.emit(window, steps);
    }

    /// Returns whether the window counts for the profile.
    fn emit(&mut self, window: Window, steps: Option<Vec<Step>>) -> bool {
        if self.is_stopped {
            return false;
        }
        self.report.add_window(&window);
        let verdict = self.visitor.window(window, steps);
        self.is_stopped = verdict == Verdict::Stop;
        verdict == Verdict::Count
    }
}
