//! A window while its thread runs: its stacks, its sums, and whether anything has gone missing.

use super::detail::Step;
use super::machine::{Effect, Sink, Stop};
use super::moves::{Moves, Tally, count};
use super::sites::{hash_of, mix};
use super::stack::{Frame, FrameId, Goal, Kind, NO_FRAME, Pending, State, StateId};
use super::{Branches, Class, Problem, Window};
use crate::Cause;
use crate::code::is_kernel;
use crate::flow::run::Run;
use crate::profile::NO_NODE;

/// Faults and interrupts nest a few deep. More means that their returns were lost.
const MAX_NESTING: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Body {
    Awaited,
    Running,
    Returned,
}

/// Why the trace isn't following the thread.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Away {
    Asleep,
    /// In code that isn't traced, from which it should come back to this address.
    Excluded(Option<u64>),
    /// Tracing stopped in an interrupt, as it does in every PMI.
    InHandler,
    Stopped,
}

struct Interrupted {
    state: StateId,
    at: u64,
    /// Whether part of the handler is missing, so that its return must prove that nothing else is.
    has_hole: bool,
}

pub(super) struct Open {
    pub window: Window,
    /// An index into the calls, if samples tell of this one.
    pub call: Option<usize>,
    pub goal: Goal,
    pub body: Body,
    pub tally: Tally,
    /// The thread's turn on a CPU in which it was last seen.
    pub turn: u32,
    pub steps: Option<Vec<Step>>,
    interrupted: Vec<Interrupted>,
    away: Option<Away>,
    has_guessed: bool,
    timing: Timing,
}

#[derive(Default)]
struct Timing {
    /// The last time, with the total and own instructions then.
    last: Option<(u64, u64, u64)>,
    own_ns: f64,
    timed_own: u64,
}

impl Open {
    /// With [`Goal::None`], everything is own work from the start.
    pub fn new(moves: &mut Moves, window: Window, goal: Goal, keeps_steps: bool) -> Self {
        let (class, body) = match goal {
            Goal::None => (Class::Own, Body::Running),
            _ => (Class::Tracer, Body::Awaited),
        };
        let frame = moves.machine.frames.id(Frame::bottom(Kind::Root, class, goal, NO_NODE));
        let tally = moves.tally(State { frame, pending: Pending::Direct });
        let (interrupted, timing, steps) =
            (Vec::new(), Timing::default(), keeps_steps.then(Vec::new));
        let (call, turn, away, has_guessed) = (None, 0, None, false);
        Self {
            window,
            call,
            goal,
            body,
            tally,
            turn,
            steps,
            interrupted,
            away,
            has_guessed,
            timing,
        }
    }

    /// Everything that names a move or a state.
    pub fn live(&mut self) -> (&mut Tally, Vec<&mut StateId>) {
        (&mut self.tally, self.interrupted.iter_mut().map(|level| &mut level.state).collect())
    }

    pub fn make(&mut self, moves: &mut Moves, run: Run, skip: u16) -> Option<Stop> {
        if let Some(steps) = &mut self.steps {
            let mut state = moves.state(self.tally.state);
            moves.machine.walk(&mut state, run, skip, steps);
        }
        moves.make(&mut self.tally, run, skip)
    }

    pub fn top(&self, moves: &Moves) -> Frame {
        moves.machine.frames[moves.state(self.tally.state).frame]
    }

    /// Acts on the effects that concern only this window.
    pub fn react(&mut self, moves: &mut Moves, stop: &Stop) {
        match stop.effect {
            Effect::BodyEntered => self.body = Body::Running,
            Effect::BodyLeft => self.body = Body::Returned,
            Effect::HandlerLeft => self.leave_handler(moves, Some(stop.address)),
            _ => {}
        }
    }

    pub fn interrupt(&mut self, moves: &mut Moves, at: u64, class: Class) {
        if self.interrupted.len() == MAX_NESTING {
            self.leave_handler(moves, None);
            self.lose(moves, Cause::Mismatch.into());
        }
        // A handler starts on a stack of its own, so that its moves are the same wherever it hits.
        let node = if class == Class::Fault { self.top(moves).node } else { NO_NODE };
        let frame = moves.machine.frames.id(Frame::bottom(Kind::Handler, class, Goal::None, node));
        self.interrupted.push(Interrupted { state: self.tally.state, at, has_hole: false });
        self.tally.state = moves.state_id(State { frame, pending: Pending::Direct });
    }

    fn leave_handler(&mut self, moves: &mut Moves, to: Option<u64>) {
        let Some(level) = self.interrupted.pop() else { return };
        let handler = moves.state(self.tally.state).frame;
        self.steps.iter_mut().for_each(|steps| steps.moved(&moves.machine, handler, NO_FRAME));
        self.tally.state = level.state;
        let Some(to) = to.filter(|&to| to != level.at) else { return };
        if level.has_hole {
            self.miss(Cause::Untraced);
        }
        if self.top(moves).class == Class::Own {
            // An exception's fixup is a decision too.
            self.tally.extend_path(moves.machine.sites.at(to).place.mark(to));
        }
        self.go_elsewhere(moves, level.at, to);
    }

    /// In user code that is a signal's handler, which is as good as called.
    fn go_elsewhere(&mut self, moves: &mut Moves, from: u64, to: u64) {
        let frame = moves.state(self.tally.state).frame;
        // Before the body it is the kernel that goes on after stepping a probed instruction.
        let is_signal = !is_kernel(to) && self.body == Body::Running;
        let frame = if is_signal { moves.machine.call(frame, from) } else { frame };
        self.move_to(moves, frame, Pending::Direct);
    }

    fn move_to(&mut self, moves: &mut Moves, frame: FrameId, pending: Pending) {
        let from = moves.state(self.tally.state).frame;
        self.steps.iter_mut().for_each(|steps| steps.moved(&moves.machine, from, frame));
        self.tally.state = moves.state_id(State { frame, pending });
    }

    /// The driver stopped the trace, or the CPU changed to another thread.
    pub fn stop(&mut self, moves: &mut Moves) {
        let top = moves.state(self.tally.state).frame;
        if let Some(schedule) = moves.machine.schedule_frame(top) {
            self.move_to(moves, schedule, Pending::Direct);
            self.go_away(Away::Asleep);
        } else if self.top(moves).in_handler && self.top(moves).class != Class::Fault {
            self.interrupted.iter_mut().rev().take(1).for_each(|level| level.has_hole = true);
            self.go_away(Away::InHandler);
        } else {
            self.go_away(Away::Stopped);
        }
    }

    /// The thread went into code that isn't traced: by an interrupt before `at`, or by a branch.
    pub fn leave(&mut self, moves: &mut Moves, at: Option<u64>) {
        if at.is_none() {
            let State { frame, pending } = moves.state(self.tally.state);
            match pending {
                Pending::InterruptReturn { .. } if self.top(moves).in_handler => {
                    self.leave_handler(moves, None)
                }
                // Back in user space, nothing is left of the kernel's stack.
                Pending::Return | Pending::InterruptReturn { .. }
                    if self.goal == Goal::Anything =>
                {
                    let bottom =
                        moves.machine.frames.down_from(frame).last().map_or(frame, |(id, _)| id);
                    self.move_to(moves, bottom, Pending::Direct);
                }
                _ => self.move_to(moves, frame, Pending::Reentry),
            }
        }
        self.go_away(Away::Excluded(at));
    }

    fn go_away(&mut self, away: Away) {
        (self.away, self.timing.last) = (Some(away), None);
        self.note(Step::Pause);
    }

    pub fn is_asleep(&self) -> bool {
        self.away == Some(Away::Asleep)
    }

    pub fn left_by_branch(&self) -> bool {
        self.away == Some(Away::Excluded(None))
    }

    /// The trace follows the thread again: from `enabled_at`, or after a switch or a gap.
    pub fn resume(&mut self, moves: &mut Moves, enabled_at: Option<u64>, turn: u32) {
        let turns = turn.wrapping_sub(std::mem::replace(&mut self.turn, turn));
        match (self.away.take(), enabled_at) {
            (Some(Away::Asleep), _) if turns > 1 => self.miss(Cause::Untraced),
            (Some(Away::Asleep), Some(_)) => {
                let schedule = moves.state(self.tally.state).frame;
                let wake = Frame {
                    class: Class::Tracer,
                    ..moves.machine.frames.above(schedule, Kind::Wake)
                };
                let wake = moves.machine.frames.id(wake);
                self.move_to(moves, wake, Pending::Direct);
            }
            (Some(Away::Excluded(Some(expected))), Some(at)) if at != expected => {
                if turns > 0 {
                    self.miss(Cause::Untraced);
                }
                self.go_elsewhere(moves, expected, at);
            }
            (Some(Away::Stopped), _) => self.miss(Cause::Untraced),
            (Some(Away::InHandler), _) if turns > 0 => self.miss(Cause::Untraced),
            _ => {}
        }
    }

    /// Something is missing, which matters only while the body runs.
    fn miss(&mut self, cause: Cause) {
        if self.body == Body::Running && !self.has_problem(Cause::Filtered) {
            self.add_problem(cause.into());
            self.note(Step::Gap(cause));
            self.has_guessed = true;
        }
    }

    /// The window meets a gap.
    pub fn lose(&mut self, moves: &mut Moves, problem: Problem) {
        self.note(Step::Gap(problem.cause));
        self.add_problem(problem);
        self.move_to(moves, moves.state(self.tally.state).frame, Pending::StrayReturn);
        (self.has_guessed, self.away, self.timing.last) = (true, None, None);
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

    pub fn tick(&mut self, time: u64) {
        let (total, own) = (self.tally.instructions(), self.tally.counts[Class::Own as usize]);
        let Timing { last, own_ns, timed_own } = &mut self.timing;
        match *last {
            Some((then, ..)) if time <= then => return,
            // Time in which nothing ran belongs to the instructions that end it.
            Some((_, total_then, _)) if total == total_then => {}
            Some((then, total_then, own_then)) => {
                *own_ns +=
                    (time - then) as f64 * (own - own_then) as f64 / (total - total_then) as f64;
                *timed_own += own - own_then;
                *last = Some((time, total, own));
            }
            None => *last = Some((time, total, own)),
        }
        self.note(Step::Time(time));
    }

    /// `exit_turn` is the thread's turn at the exit's sample, if there is one.
    pub fn finish(&mut self, moves: &mut Moves, exit_turn: Option<u32>, has_ticks: bool) {
        let stopped_in_own =
            self.away == Some(Away::Stopped) && self.top(moves).class <= Class::Fault;
        let missing = match (self.goal, self.body, exit_turn) {
            (Goal::None, ..) | (_, Body::Returned, _) => None,
            (_, Body::Awaited, _) => Some(Cause::NoBody),
            (_, Body::Running, None) => Some(Cause::NoReturn),
            (Goal::Anything, _, Some(turn)) if turn == self.turn && !stopped_in_own => None,
            (Goal::Anything, ..) if matches!(self.away, Some(Away::Excluded(_))) => None,
            _ => Some(Cause::Untraced),
        };
        if let Some(cause) = missing.filter(|_| self.window.problems.is_empty()) {
            self.add_problem(cause.into());
        }
        if self.steps.is_some() {
            while !self.interrupted.is_empty() {
                self.leave_handler(moves, None);
            }
            self.move_to(moves, NO_FRAME, Pending::Nothing);
        }
        self.window.instructions.total = self.tally.instructions();
        if self.body != Body::Awaited && !self.has_guessed && !self.has_problem(Cause::Filtered) {
            self.fill_in_counts(has_ticks);
        }
    }

    fn fill_in_counts(&mut self, has_ticks: bool) {
        let (window, counts) = (&mut self.window, &self.tally.counts);
        window.instructions.by_class = counts.first_chunk().copied();
        window.branches = Some(Branches {
            conditional: counts[count::CONDITIONAL],
            taken: counts[count::TAKEN],
            calls: counts[count::CALLS],
            returns: counts[count::RETURNS],
            indirect: counts[count::INDIRECT],
        });
        let Timing { own_ns, timed_own, .. } = self.timing;
        let scaled = own_ns * counts[Class::Own as usize] as f64 / timed_own as f64;
        window.own_ns = (has_ticks && timed_own > 0).then(|| scaled.round() as u64);
        window.path = window.is_complete().then(|| mix(self.tally.path ^ hash_of(&window.name)));
    }
}
