//! A window while its thread runs: its stacks, its sums, and whether anything has gone missing.

use super::calls::Call;
use super::context_tree::NO_NODE;
use super::counters::Counters;
use super::detail::StepRecorder;
use super::machine::{Effect, EffectPoint, Observer};
use super::stack::{
    BodyStart, Frame, FrameId, FrameKind, NO_FRAME, PendingBranch, StackState, StateId,
};
use super::symbolizer::{hash_of, mix};
use super::transitions::{LiveIds, TransitionCache};
use crate::capture::pt_config::PtConfig;
use crate::flow::run::Run;
use crate::model::{Cause, Class, Problem, Step, Window, is_kernel};
use std::rc::Rc;

/// Faults and interrupts nest a few deep. More means that their returns were lost.
const MAX_NESTING: usize = 32;

/// How far the function that does the window's own work has got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Body {
    Awaited,
    Running,
    Returned,
}

/// How far a window reaches beyond its samples.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// Not at all.
    Samples,
    /// It began at a SYSCALL, which may yet turn out to be another call's.
    Tentative,
    /// It began at its SYSCALL.
    FromEntry,
    /// It has also reached the return to user space.
    Whole,
}

/// Why the trace isn't following the thread.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Absence {
    /// It was switched out under `__schedule`.
    Asleep,
    /// In code that isn't traced, from which it should come back to this address.
    Excluded(Option<u64>),
    /// Tracing stopped in an interrupt, as it does in every PMI.
    InHandler,
    /// Tracing stopped anywhere else.
    Stopped,
}

/// The code that a running handler interrupted.
struct Interrupted {
    state: StateId,
    at: u64,
    /// Whether part of the handler is missing. Then only a return to `at` proves that nothing else is.
    has_hole: bool,
}

pub(super) struct OpenWindow {
    pub window: Window,
    /// Unless no sample tells of it.
    pub call: Option<Rc<Call>>,
    pub body_start: BodyStart,
    pub body: Body,
    pub reach: Reach,
    pub counters: Counters,
    /// The thread's timeslice on a CPU in which it was last seen.
    pub timeslice: u32,
    pub steps: Option<Box<StepRecorder>>,
    interrupted: Vec<Interrupted>,
    absence: Option<Absence>,
    /// Whether the stack is a guess since something went missing.
    has_guessed: bool,
    timing: Timing,
}

#[derive(Default)]
struct Timing {
    last: Option<Reading>,
    own_ns: f64,
    /// How many own instructions lay between two readings.
    timed_own: u64,
}

/// A time, and how many instructions had run by then.
#[derive(Clone, Copy)]
struct Reading {
    time: u64,
    total: u64,
    own: u64,
}

impl OpenWindow {
    /// With [`BodyStart::None`], everything is own work from the start.
    #[inline(always)]
    pub fn new(
        transitions: &mut TransitionCache,
        body_start: BodyStart,
        reach: Reach,
        steps: Option<Box<StepRecorder>>,
        window: impl FnOnce() -> Window,
    ) -> Box<Self> {
        let (class, body) = match body_start {
            BodyStart::None => (Class::Own, Body::Running),
            _ if reach == Reach::Samples => (Class::Tracer, Body::Awaited),
            _ => (Class::Entry, Body::Awaited),
        };
        let frame = transitions.machine.frames.id(Frame::bottom(
            FrameKind::Root,
            class,
            body_start,
            NO_NODE,
        ));
        let state = transitions.state_id(StackState { frame, pending: PendingBranch::Direct });
        // It is large, and in this order it is built where it stays.
        let place = Box::new_uninit();
        let open = Self {
            window: window(),
            call: None,
            body_start,
            body,
            reach,
            counters: transitions.new_counters(state),
            timeslice: 0,
            steps,
            interrupted: Vec::new(),
            absence: None,
            has_guessed: false,
            timing: Timing::default(),
        };
        Box::write(place, open)
    }

    pub fn live_ids(&mut self) -> LiveIds<'_> {
        let interrupted = self.interrupted.iter_mut().map(|level| &mut level.state).collect();
        LiveIds { counters: &mut self.counters, interrupted }
    }

    pub fn apply(
        &mut self,
        transitions: &mut TransitionCache,
        run: Run,
        skip: u16,
    ) -> Option<EffectPoint> {
        let (state, own) = (self.counters.state, self.counters.instructions_of(Class::Own));
        let stop = transitions.apply(&mut self.counters, run, skip);
        if let Some(steps) = &mut self.steps
            && (!steps.only_own_branches || self.counters.instructions_of(Class::Own) > own)
        {
            steps.add_run(transitions, state, run, skip);
        }
        stop
    }

    pub fn top(&self, transitions: &TransitionCache) -> Frame {
        transitions.machine.frames[transitions.state(self.counters.state).frame]
    }

    /// Acts on the effects that concern only this window.
    pub fn react(&mut self, transitions: &mut TransitionCache, stop: &EffectPoint) {
        match stop.effect {
            Effect::BodyEntered => self.body = Body::Running,
            Effect::BodyLeft => self.body = Body::Returned,
            Effect::HandlerLeft => self.leave_handler(transitions, Some(stop.address)),
            _ => {}
        }
    }

    pub fn interrupt(&mut self, transitions: &mut TransitionCache, at: u64, class: Class) {
        if self.interrupted.len() == MAX_NESTING {
            self.leave_handler(transitions, None);
            self.lose(transitions, Cause::Mismatch.into());
        }
        // A handler starts on a stack of its own, so that its transitions are the same wherever it hits.
        let node = if class == Class::Fault { self.top(transitions).node } else { NO_NODE };
        let frame = transitions.machine.frames.id(Frame::bottom(
            FrameKind::Handler,
            class,
            BodyStart::None,
            node,
        ));
        self.interrupted.push(Interrupted { state: self.counters.state, at, has_hole: false });
        self.counters.state =
            transitions.state_id(StackState { frame, pending: PendingBranch::Direct });
    }

    fn leave_handler(&mut self, transitions: &mut TransitionCache, to: Option<u64>) {
        let Some(level) = self.interrupted.pop() else { return };
        let handler = transitions.state(self.counters.state).frame;
        if let Some(steps) = &mut self.steps {
            steps.stack_changed(&transitions.machine, handler, NO_FRAME);
        }
        self.counters.state = level.state;
        let Some(to) = to.filter(|&to| to != level.at) else { return };
        if level.has_hole {
            self.miss(Cause::Untraced);
        }
        if self.top(transitions).class == Class::Own {
            // An exception's fixup is a decision too.
            self.counters
                .extend_path(transitions.machine.symbolizer.at(to).symbol.hash_address(to));
        }
        self.resume_elsewhere(transitions, level.at, to);
    }

    /// The thread goes on at another address than it was interrupted at. In user code that is a
    /// signal's handler, which counts as called.
    fn resume_elsewhere(&mut self, transitions: &mut TransitionCache, from: u64, to: u64) {
        let frame = transitions.state(self.counters.state).frame;
        // Before the body, it is only the kernel going on after it has stepped a probed instruction.
        let is_signal = !is_kernel(to) && self.body == Body::Running;
        let frame = if is_signal { transitions.machine.call(frame, from) } else { frame };
        self.move_to(transitions, frame, PendingBranch::Direct);
    }

    fn move_to(
        &mut self,
        transitions: &mut TransitionCache,
        frame: FrameId,
        pending: PendingBranch,
    ) {
        let from = transitions.state(self.counters.state).frame;
        if let Some(steps) = &mut self.steps {
            steps.stack_changed(&transitions.machine, from, frame);
        }
        self.counters.state = transitions.state_id(StackState { frame, pending });
    }

    /// The trace runs through a switch to another thread. The stack stays, for the return from it.
    pub fn switch_out(&mut self, transitions: &mut TransitionCache) {
        if self.top(transitions).in_schedule {
            self.go_away(Absence::Asleep);
        } else {
            self.stop(transitions);
        }
    }

    /// The driver stopped the trace.
    pub fn stop(&mut self, transitions: &mut TransitionCache) {
        let top = transitions.state(self.counters.state).frame;
        if let Some(schedule) = transitions.machine.schedule_frame(top) {
            self.move_to(transitions, schedule, PendingBranch::Direct);
            self.go_away(Absence::Asleep);
        } else if self.top(transitions).in_handler && self.top(transitions).class != Class::Fault {
            if let Some(level) = self.interrupted.last_mut() {
                level.has_hole = true;
            }
            self.go_away(Absence::InHandler);
        } else {
            self.go_away(Absence::Stopped);
        }
    }

    /// The thread went into code that isn't traced: by an interrupt before `at`, or by a branch.
    pub fn leave(&mut self, transitions: &mut TransitionCache, at: Option<u64>) {
        if at.is_none() {
            let StackState { frame, pending } = transitions.state(self.counters.state);
            match pending {
                PendingBranch::InterruptReturn { .. } if self.top(transitions).in_handler => {
                    self.leave_handler(transitions, None)
                }
                // Back in user space, nothing is left of the kernel's stack.
                PendingBranch::Return | PendingBranch::InterruptReturn { .. }
                    if self.body_start == BodyStart::Anything =>
                {
                    let bottom = transitions
                        .machine
                        .frames
                        .down_from(frame)
                        .last()
                        .map_or(frame, |(id, _)| id);
                    self.move_to(transitions, bottom, PendingBranch::Direct);
                }
                _ => self.move_to(transitions, frame, PendingBranch::Reentry),
            }
        }
        self.go_away(Absence::Excluded(at));
    }

    fn go_away(&mut self, absence: Absence) {
        self.absence = Some(absence);
        self.pause();
    }

    /// The CPU does something else for a while, which is no part of the window's time.
    pub fn pause(&mut self) {
        self.timing.last = None;
        self.note(Step::Pause);
    }

    pub fn is_asleep(&self) -> bool {
        self.absence == Some(Absence::Asleep)
    }

    pub fn left_by_branch(&self) -> bool {
        self.absence == Some(Absence::Excluded(None))
    }

    /// The trace follows the thread again: from `enabled_at`, or after a switch or a gap.
    pub fn resume(
        &mut self,
        transitions: &mut TransitionCache,
        enabled_at: Option<u64>,
        timeslice: u32,
    ) {
        let timeslices = timeslice.wrapping_sub(std::mem::replace(&mut self.timeslice, timeslice));
        match (self.absence.take(), enabled_at) {
            (Some(Absence::Asleep), _) if timeslices > 1 => self.miss(Cause::Untraced),
            (Some(Absence::Asleep), Some(_)) => {
                let top = transitions.state(self.counters.state).frame;
                let schedule = transitions.machine.schedule_frame(top).unwrap_or(top);
                let switch_in = Frame {
                    class: Class::Tracer,
                    ..transitions.machine.frames.above(schedule, FrameKind::SwitchIn)
                };
                let switch_in = transitions.machine.frames.id(switch_in);
                self.move_to(transitions, switch_in, PendingBranch::Direct);
            }
            (Some(Absence::Excluded(Some(expected))), Some(at)) if at != expected => {
                if timeslices > 0 {
                    self.miss(Cause::Untraced);
                }
                self.resume_elsewhere(transitions, expected, at);
            }
            (Some(Absence::Stopped), _) => self.miss(Cause::Untraced),
            (Some(Absence::InHandler), _) if timeslices > 0 => self.miss(Cause::Untraced),
            _ => {}
        }
    }

    /// Something is missing, which matters only while the body runs, unless entry code is counted.
    fn miss(&mut self, cause: Cause) {
        let matters = self.body == Body::Running || self.reach != Reach::Samples;
        if matters && !self.has_problem(Cause::Filtered) {
            self.add_problem(cause.into());
            self.note(Step::Gap(cause));
            self.has_guessed = true;
        }
    }

    /// The window meets a gap.
    pub fn lose(&mut self, transitions: &mut TransitionCache, problem: Problem) {
        self.note(Step::Gap(problem.cause));
        self.add_problem(problem);
        self.move_to(
            transitions,
            transitions.state(self.counters.state).frame,
            PendingBranch::StrayReturn,
        );
        (self.has_guessed, self.absence, self.timing.last) = (true, None, None);
    }

    pub fn add_problem(&mut self, problem: Problem) {
        if !self.has_problem(problem.cause) {
            self.window.problems.push(problem);
        }
    }

    fn has_problem(&self, cause: Cause) -> bool {
        self.window.problems.iter().any(|problem| problem.cause == cause)
    }

    pub fn note(&mut self, step: Step) {
        if let Some(steps) = &mut self.steps {
            steps.push(step);
        }
    }

    /// Shares out the time since the last reading by instruction count.
    #[inline]
    pub fn tick(&mut self, time: u64) {
        let own = self.counters.instructions_of(Class::Own);
        let now = Reading { time, total: self.counters.instructions(), own };
        match self.timing.last {
            Some(last) if time <= last.time => return,
            // Time in which nothing ran belongs to the instructions that end it.
            Some(last) if now.total == last.total => {}
            Some(last) => {
                let (own, total) = (now.own - last.own, now.total - last.total);
                self.timing.own_ns += real(time - last.time) * real(own) / real(total);
                self.timing.timed_own += own;
                self.timing.last = Some(now);
            }
            None => self.timing.last = Some(now),
        }
        self.note(Step::Time(time));
    }

    /// `exit_timeslice` is the thread's timeslice at the exit's sample, if there is one.
    pub fn finish(
        &mut self,
        transitions: &mut TransitionCache,
        exit_timeslice: Option<u32>,
        config: &PtConfig,
    ) {
        let stopped_in_own =
            self.absence == Some(Absence::Stopped) && self.top(transitions).class <= Class::Fault;
        let missing = match (self.body_start, self.body, exit_timeslice) {
            (_, Body::Returned, _) if self.reach == Reach::FromEntry => Some(Cause::NoReturn),
            (BodyStart::None, ..) | (_, Body::Returned, _) => None,
            (_, Body::Awaited, _) => Some(Cause::NoBody),
            (_, Body::Running, None) => Some(Cause::NoReturn),
            (BodyStart::Anything, _, Some(timeslice))
                if timeslice == self.timeslice && !stopped_in_own =>
            {
                None
            }
            (BodyStart::Anything, ..) if matches!(self.absence, Some(Absence::Excluded(_))) => None,
            _ => Some(Cause::Untraced),
        };
        if let Some(cause) = missing
            && self.window.is_complete()
        {
            self.add_problem(cause.into());
        }
        if self.steps.is_some() {
            while !self.interrupted.is_empty() {
                self.leave_handler(transitions, None);
            }
            self.move_to(transitions, NO_FRAME, PendingBranch::Nothing);
        }
        self.window.instructions.total = self.counters.instructions();
        if self.body != Body::Awaited && !self.has_guessed && !self.has_problem(Cause::Filtered) {
            self.fill_in_counts(config);
        }
    }

    fn fill_in_counts(&mut self, config: &PtConfig) {
        let (window, counters) = (&mut self.window, &self.counters);
        window.instructions.by_class = Some(counters.by_class());
        window.branches = Some(counters.branches());
        let Timing { own_ns, timed_own, .. } = self.timing;
        let scaled = own_ns * counters.instructions_of(Class::Own) as f64 / timed_own as f64;
        if (config.mtc_period.is_some() || config.has_cyc) && timed_own > 0 {
            window.own_ns = Some(scaled.round() as u64);
        }
        if window.is_complete() {
            window.path = Some(mix(self.counters.path ^ hash_of(&window.name)));
        }
    }
}

/// x86 converts only signed integers in one instruction.
fn real(count: u64) -> f64 {
    count.cast_signed() as f64
}
