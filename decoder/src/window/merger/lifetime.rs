//! Opening windows, putting them aside while their thread is away, and closing them.

use super::entry::{missed_entry, outlasts_its_exit};
use super::state::Merger;
use crate::capture::losses::Placement;
use crate::flow::run::Run;
use crate::model::{Cause, Class, Cut, FoldedSteps, Problem, Verdict, Window};
use crate::window::calls::{Call, CallStage, Doubt};
use crate::window::context_tree::Node;
use crate::window::cursor::StreamCursor;
use crate::window::machine::{Effect, EffectPoint, StackMachine};
use crate::window::open::{Body, OpenWindow, Reach};
use crate::window::sieve::Sifted;
use crate::window::stack::BodyStart;
use ptslice_kernel::roles::{Role, without_suffixes};
use ptslice_perf::pairing::ThreadKey;
use std::collections::hash_map::Entry;
use std::rc::Rc;

/// How the trace came to follow a thread.
#[derive(Clone, Copy)]
pub(super) enum Arrival {
    /// It followed it all the time.
    NeverLeft,
    /// After a switch or a gap.
    Resumed,
    /// Tracing was turned on at this address.
    Enabled(u64),
}

impl Merger<'_, '_> {
    /// Makes the window of the cursor's thread the current one, and opens it if its time has come.
    pub(super) fn attach(&mut self, cursor: &StreamCursor<'_, '_>, arrival: Arrival) {
        self.current = self.current.take().or_else(|| self.parked.remove(&cursor.key()));
        match &mut self.current {
            Some(open) => match arrival {
                Arrival::NeverLeft => {}
                Arrival::Resumed => open.resume(&mut self.transitions, None, cursor.timeslice),
                Arrival::Enabled(at) => {
                    open.resume(&mut self.transitions, Some(at), cursor.timeslice)
                }
            },
            None if *self.cut == Cut::Threads => self.open(cursor, None, "thread", BodyStart::None),
            None => {
                let Some(call) = self.pending.waiting(cursor.key(), cursor.time) else { return };
                let body_start = call.body_start();
                self.open(cursor, Some(call), "", body_start);
            }
        }
        if self.input.config.has_time() {
            self.tick(cursor.time);
        }
    }

    #[inline(always)]
    pub(super) fn tick(&mut self, time: u64) {
        if let Some(open) = &mut self.current {
            open.tick(time);
        }
    }

    /// Finishes the last branch, whose target runs later or never.
    pub(super) fn arrive(&mut self, cursor: &StreamCursor<'_, '_>, address: u64) {
        while let Some(open) = &mut self.current {
            let Some(stop) = open.apply(&mut self.transitions, Run::empty(address), 0) else {
                return;
            };
            self.react_in_window(cursor, &stop);
        }
    }

    pub(super) fn react_in_window(&mut self, cursor: &StreamCursor<'_, '_>, stop: &EffectPoint) {
        if matches!(stop.effect, Effect::BodyEntered | Effect::Crash) {
            self.confirm_or_drop(cursor);
        }
        let Some(open) = &mut self.current else { return };
        if stop.effect == Effect::Crash {
            open.add_problem(Cause::Crash.into());
        }
        let is_over = match stop.effect {
            Effect::Crash => open.body_start != BodyStart::None,
            Effect::BodyLeft => open.call.is_none(),
            Effect::DispatchLeft | Effect::BodyEntered => open.body == Body::Returned,
            _ => false,
        };
        if !is_over || stop.effect == Effect::BodyLeft {
            open.react(&mut self.transitions, stop);
        }
        if is_over {
            self.close_current(cursor);
        } else if stop.effect == Effect::BodyEntered && open.top(&self.transitions).is_32_bit {
            open.window.is_32_bit = true;
            let name =
                open.call.as_ref().and_then(|call| self.triggers.name_as_32_bit(&call.entry));
            if let Some(name) = name {
                open.window.name = name.into();
            }
        }
    }

    /// Outside any window, the trace enters a system call's body or the function to cut at.
    pub(super) fn open_at_function(&mut self, cursor: &StreamCursor<'_, '_>, address: u64) {
        let symbol = self.transitions.machine.symbolizer.at(address).symbol;
        let function =
            self.transitions.machine.symbolizer.functions[symbol.function as usize].clone();
        let name = without_suffixes(&function.name);
        let syscall = name.split_once("_sys_").map_or(name, |(_, call)| call);
        // Where calls are inlined into it, the switch stands for any of them.
        let is_switch = symbol.roles.has(Role::SyscallSwitch);
        match self.cut {
            Cut::Function(_) => {
                self.open(cursor, None, name, BodyStart::Function(symbol.base_name))
            }
            Cut::Syscalls(_) if is_switch => return,
            Cut::Syscalls(calls)
                if calls.is_empty() || calls.iter().any(|call| call.name == syscall) =>
            {
                self.open(cursor, None, syscall, BodyStart::Syscall);
            }
            _ => {
                let waiting = self.pending.waiting(cursor.key(), cursor.time);
                let fits = |call: &Rc<Call>| {
                    call.name() == syscall || is_switch && call.body_start() == BodyStart::Syscall
                };
                let Some(call) = waiting.filter(fits) else {
                    return;
                };
                self.open(cursor, Some(call), "", BodyStart::Syscall);
            }
        }
        if self.input.config.has_time() {
            self.tick(cursor.time);
        }
    }

    fn open(
        &mut self,
        cursor: &StreamCursor<'_, '_>,
        call: Option<Rc<Call>>,
        name: &str,
        body_start: BodyStart,
    ) {
        self.open_with(cursor, call, name, body_start, Reach::Samples);
    }

    pub(super) fn open_with(
        &mut self,
        cursor: &StreamCursor<'_, '_>,
        call: Option<Rc<Call>>,
        name: &str,
        body_start: BodyStart,
        reach: Reach,
    ) {
        self.opened += 1;
        let id = call.as_ref().map_or(self.opened, |call| call.id());
        let is_filtered = self.input.config.filter.is_some();
        let body_start = if is_filtered && call.is_some() { BodyStart::None } else { body_start };
        let steps = self.visitor.wants_steps(id).then(|| self.recorders.start());
        let mut open =
            OpenWindow::new(&mut self.transitions, body_start, reach, steps, || match &call {
                Some(call) => call.window(),
                None => cursor.blank_window(id, name, self.input.config.has_time()),
            });
        if is_filtered {
            open.add_problem(Cause::Filtered.into());
        }
        if reach == Reach::Samples && self.covers_entry() {
            open.add_problem(missed_entry());
        }
        if let Some(call) = &call {
            call.stage.set(CallStage::Open);
            if body_start == BodyStart::Anything
                && call.timeslice != cursor.timeslice
                && self.input.config.traces_kernel
            {
                open.add_problem(Cause::Untraced.into());
            }
        }
        (open.call, open.timeslice) = (call, cursor.timeslice);
        self.current = Some(open);
    }

    pub(super) fn park(&mut self, cursor: &StreamCursor<'_, '_>) {
        let Some(mut open) = self.current.take() else { return };
        let is_nameless = open.window.tid == Some(0)
            && (open.body_start == BodyStart::Syscall
                || open
                    .call
                    .as_ref()
                    .is_some_and(|call| call.doubt == Some(Doubt::NamelessThread)));
        if is_nameless && open.is_asleep() {
            open.add_problem(Doubt::NamelessThread.into());
            self.close(open, None);
        } else if cursor.thread.is_none() && open.is_asleep() && open.body_start != BodyStart::None
        {
            // Nothing will tell when this thread is back.
            self.close(open, None);
        } else {
            self.parked.insert(cursor.key(), open);
        }
    }

    /// Closes the windows of the calls that are over at a time.
    #[inline(always)]
    pub(super) fn expire(&mut self, time: u64) {
        if !self.pending.passes_quietly_to(time) {
            self.close_due(time);
        }
    }

    #[inline(never)]
    fn close_due(&mut self, time: u64) {
        while !self.is_stopped
            && let Some(call) = self.pending.due(time)
        {
            match call.stage.get() {
                CallStage::Waiting => self.emit_untraced(&call),
                CallStage::Open => self.close_at_deadline(&call),
                CallStage::Closed => {}
            }
        }
    }

    fn close_at_deadline(&mut self, call: &Call) {
        let is_over = |open: &OpenWindow| {
            open.call.as_ref().is_some_and(|own| own.index == call.index)
                && !outlasts_its_exit(open)
        };
        if let Some(open) = self.current.take_if(|open| is_over(open)) {
            self.close(open, None);
        } else if let Entry::Occupied(parked) = self.parked.entry(call.thread())
            && is_over(parked.get())
        {
            let open = parked.remove();
            self.close(open, None);
        }
    }

    pub(super) fn close_current(&mut self, cursor: &StreamCursor<'_, '_>) {
        if let Some(open) = self.current.take() {
            self.close(open, self.input.config.has_time().then_some(cursor.time));
        }
    }

    pub(super) fn close(&mut self, mut open: Box<OpenWindow>, time: Option<u64>) {
        let exit_timeslice = open.call.as_ref().and_then(|call| call.exit_timeslice());
        let is_open_at_end = match &open.call {
            Some(call) => call.deadline == u64::MAX,
            None => time.is_none() && open.body_start != BodyStart::None,
        };
        if is_open_at_end && let Some(problem) = self.final_crash() {
            open.add_problem(problem);
        }
        if open.call.is_none() && self.may_have_changed_thread(&open, time) {
            open.add_problem(Cause::Lost.into());
        }
        open.finish(&mut self.transitions, exit_timeslice, self.input.config);
        open.window.shape = self.shapes.of_known_path(&open.window).or_else(|| {
            let shape = self.shapes.learn_path(&open.window, &open.counters, &self.transitions)?;
            self.transitions.keep_opening(open.window.id, &open.counters);
            Some(shape)
        });
        open.window.has_reached = self.sought.is_some_and(|name| self.has_run(&open, name));
        match &open.call {
            Some(call) => call.stage.set(CallStage::Closed),
            None if open.body == Body::Returned => open.window.end_ns = time,
            None => {}
        }
        self.outside.state = self.transitions.outside();
        let verdict = self.emit(open.window, open.steps.map(|steps| steps.finish()));
        self.transitions.retire(&mut open.counters, verdict);
    }

    fn has_run(&self, open: &OpenWindow, function: &str) -> bool {
        let StackMachine { tree, symbolizer, .. } = &self.transitions.machine;
        let name_of =
            |node: Node| without_suffixes(&symbolizer.functions[node.function as usize].name);
        self.transitions
            .contexts_of(&open.counters)
            .any(|id| tree.node(id).map(name_of) == Some(function))
    }

    /// The problem of a call that is still open where a crash or a hang ends the recording.
    pub(super) fn final_crash(&self) -> Option<Problem> {
        let reason = &self.input.capture.final_crash()?.reason;
        Some(Problem {
            cause: Cause::Crash,
            message: format!("the recording ends before the call does: {reason}"),
        })
    }

    /// Without samples, only the records of switches say that a window's thread is back from a sleep.
    fn may_have_changed_thread(&self, open: &OpenWindow, end: Option<u64>) -> bool {
        let Window { tid: Some(tid), start_ns: Some(time), cpu, .. } = open.window else {
            return false;
        };
        let start = Placement { thread: ThreadKey::new(tid, cpu), time, cpu };
        open.counters.instructions_of(Class::Sched) > 0
            && self.input.capture.losses.can_touch(start, tid, end.unwrap_or(u64::MAX))
    }

    fn emit_untraced(&mut self, call: &Call) {
        call.stage.set(CallStage::Closed);
        let (mut window, start) = (call.window(), call.start());
        let gap = self
            .last_gaps
            .iter()
            .flatten()
            .find(|gap| gap.from <= call.deadline && start <= gap.until);
        let cause = match self.input.config.filter {
            _ if self.input.capture.data.cut_at.is_some() => Cause::Truncated,
            Some(_) => Cause::Filtered,
            None => Cause::Untraced,
        };
        if window.problems.is_empty() {
            window.problems.push(gap.map_or(cause.into(), |gap| gap.problem.clone()));
        }
        if call.deadline == u64::MAX
            && let Some(problem) = self.final_crash()
        {
            window.problems.retain(|other| other.cause != Cause::Crash);
            window.problems.insert(0, problem);
        }
        let steps = self.visitor.wants_steps(window.id).then(FoldedSteps::default);
        self.emit(window, steps);
    }

    #[inline(always)]
    fn emit(&mut self, window: Window, steps: Option<FoldedSteps>) -> Verdict {
        if self.is_stopped {
            return Verdict::Skip;
        }
        self.report.add_window(&window);
        let sifted = self.sieve.as_mut().map(|sieve| sieve.sift(&window));
        if let Some(sifted) = sifted.filter(|sifted| !sifted.is_kept) {
            return sifted.verdict();
        }
        let verdict = self.visitor.folded_window(window, steps);
        self.is_stopped = verdict == Verdict::Stop;
        sifted.filter(|_| !self.is_stopped).map_or(verdict, Sifted::verdict)
    }
}
