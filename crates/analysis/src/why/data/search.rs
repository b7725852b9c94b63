//! The conditions of one run of a function that made it give one value and not another.
//!
//! The *decision* is the last condition whose other way could have succeeded. The other *parts* are
//! earlier ones whose other way could have succeeded without coming to the decision.

use super::comparison::{Comparison, Relation};
use super::condition::{Condition, Finding};
use super::other_way::{Exit, Outcomes, Watch};
use super::tape::{Kind, Tape};
use super::term::{Shape, Term};
use super::trail::{Source, Trail};
use crate::why::walk::arithmetic::{Operator, is_conditional_move};
use crate::why::walk::cell::{ARGUMENTS, Cell, is_write};
use crate::why::walk::machine::POINTER_REACH;
use iced_x86::{FlowControl, InstructionInfoFactory, OpAccess, Register};
use rustc_hash::{FxHashMap, FxHashSet};

/// How many conditions of one function are tried.
const MAX_CONDITIONS: usize = 400;
/// Parts further from the decision than this are not looked for.
pub const MAX_DISTANCE: u32 = 6;
/// What the checks that were passed add to the distance of the parts before them, at most.
const CHECK_DISTANCE: u32 = 2;
/// The distance of a condition that picked an error from several, and between those that let it stand.
pub const SIDE_DISTANCE: u32 = 3;
/// How many branches before a test may have picked the value that it looks at.
const PICKER_REACH: usize = 3;

const GIVEN_UP: &str = "the function has too many ways through it to try them all";

/// Goes backwards through the conditions of one frame.
pub struct Search<'t> {
    watch: Watch<'t>,
    made: usize,
    first_step: usize,
    /// Once an error is itself tested, it is only being passed on.
    decides_before: usize,
    conditions: Vec<Condition>,
    /// The later conditions that let it stand.
    afterwards: Vec<Condition>,
    /// The last condition that chose between this error and another, until the decision is found.
    between_errors: Vec<Condition>,
    distance: u32,
    /// Whether a check was passed since the last part.
    has_checked: bool,
    /// Whether one was passed since the decision.
    is_remote: bool,
    pub tried: usize,
    /// Whether the frame was bound to fail, and its conditions only chose how.
    pub only_picked_errno: bool,
    pub doubt: Option<&'static str>,
}

impl<'t> Search<'t> {
    pub fn new(
        tape: &'t Tape<'t>,
        frame: usize,
        trail: Option<&'t Trail>,
        made: usize,
        is_error: bool,
    ) -> Self {
        let exit = exit_of(tape, frame, trail, made);
        let is_stored = matches!(exit, Exit::Return(cell) if cell.address().is_some());
        let result = if is_error && is_stored { used_result(tape, frame) } else { None };
        let (companions, later, keeps_results) = (Vec::new(), FxHashMap::default(), true);
        Self {
            watch: Watch {
                tape,
                frame,
                trail,
                exit,
                is_error,
                companions,
                result,
                later,
                keeps_results,
            },
            made,
            first_step: 0,
            decides_before: usize::MAX,
            conditions: Vec::new(),
            afterwards: Vec::new(),
            between_errors: Vec::new(),
            has_checked: false,
            is_remote: false,
            distance: 0,
            tried: 0,
            only_picked_errno: false,
            doubt: None,
        }
    }

    /// The decision and its parts. `call` is the step that called the value's maker, if that isn't
    /// this frame.
    pub fn decide(&mut self, call: Option<usize>) -> Vec<Condition> {
        let end = self.start_at(call);
        let later = self.watch.later.clone();
        self.run(end);
        // Where a callee's result would have failed the call too, no single test was a chance.
        let is_undecided = self.conditions.is_empty() && self.between_errors.is_empty();
        if is_undecided && self.watch.is_error && call.is_none() && self.tried > 0 {
            (self.watch.keeps_results, self.watch.later, self.tried) = (false, later, 0);
            self.afterwards.clear();
            self.run(end);
        }
        if self.conditions.is_empty() {
            self.only_picked_errno = !self.between_errors.is_empty();
            return std::mem::take(&mut self.between_errors);
        }
        if self.conditions.len() > 1 && self.only_finds_variable_unset(&self.conditions[0]) {
            self.conditions.remove(0);
            self.conditions.iter_mut().for_each(|it| it.distance = it.distance.saturating_sub(1));
        }
        let mut conditions = without_cases(std::mem::take(&mut self.conditions));
        let aside = |chooser| Condition { distance: SIDE_DISTANCE, ..chooser };
        conditions.extend(self.between_errors.drain(..).map(aside));
        conditions.append(&mut self.afterwards);
        conditions
    }

    /// A decision that is already known, and its parts.
    pub fn complete(mut self, decision: Vec<Condition>) -> Vec<Condition> {
        let step = decision[0].step;
        self.conditions = decision;
        self.watch.later.insert(self.watch.tape.instruction(step).ip(), step);
        self.run(step);
        without_cases(self.conditions)
    }

    /// The conditions without which the frame could have succeeded and never come to a step.
    pub fn before(self, step: usize) -> Vec<Condition> {
        self.complete(vec![Condition::new(step, Finding::Always)]).split_off(1)
    }

    /// The last of the few conditions before a use that could have put another value there.
    pub fn picker(mut self) -> Option<Condition> {
        let Watch { tape, frame, trail, exit: Exit::Use(end), .. } = self.watch else {
            return None;
        };
        let mut branches = tape.own_steps(frame, end).rev().filter(|&step| is_branch(tape, step));
        self.first_step = branches.nth(PICKER_REACH).map_or(0, |step| step + 1);
        // A way that gets to the same load gets the same value.
        let load = trail?.first().read;
        self.watch.later.insert(tape.instruction(load).ip(), load);
        self.run(end);
        self.conditions.into_iter().next()
    }

    /// The conditions from a step on that let an error stand.
    pub fn after(mut self, step: usize) -> Vec<Condition> {
        (self.first_step, self.decides_before) = (step, 0);
        self.run(usize::MAX);
        self.afterwards
    }

    /// Prepares to search up to a call, or else up to the exit. Returns the step after the last.
    fn start_at(&mut self, call: Option<usize>) -> usize {
        let tape = self.watch.tape;
        if let Some(call) = call {
            if !is_branch(tape, call) {
                self.watch.later.insert(tape.instruction(call).ip(), call);
            }
            return call + 1;
        }
        let end = match self.watch.exit {
            Exit::Return(_) => usize::MAX,
            Exit::Use(step) => step,
        };
        if self.watch.is_error {
            let mut seen = FxHashSet::default();
            let later = tape.own_steps(self.watch.frame, end).filter(|&step| step > self.made);
            let mut tests = later.filter(|&step| {
                self.is_candidate(step) && seen.insert(tape.instruction(step).ip())
            });
            let first = tests.find(|&step| {
                Comparison::at(tape, step).is_some_and(|test| self.tests_itself(&test))
            });
            self.decides_before = first.unwrap_or(usize::MAX);
        }
        end
    }

    fn run(&mut self, end: usize) {
        let (tape, first_step) = (self.watch.tape, self.first_step);
        let mut seen = FxHashSet::default();
        for step in
            tape.own_steps(self.watch.frame, end).rev().take_while(|&step| step >= first_step)
        {
            let (ran, address) = (&tape.steps[step], tape.instruction(step).ip());
            let jumped = if ran.kind == Kind::FixedUp {
                Some(Condition::fault(tape, step))
            } else {
                self.table_jump(step)
            };
            if let Some(condition) = jumped.filter(|_| step < self.decides_before) {
                // No earlier branch chose the way after it.
                if self.conditions.is_empty() {
                    self.conditions.push(condition);
                }
                return;
            }
            if !self.is_candidate(step) || !seen.insert((address, ran.block.taken)) {
                continue;
            }
            if self.tried == MAX_CONDITIONS && self.conditions.is_empty() {
                self.doubt = Some(GIVEN_UP);
            }
            if self.tried == MAX_CONDITIONS || self.distance > MAX_DISTANCE {
                return;
            }
            self.examine(step);
        }
    }

    fn table_jump(&self, step: usize) -> Option<Condition> {
        let tape = self.watch.tape;
        let stays = step + 1 < tape.steps.len() && tape.frame_of(step + 1) == self.watch.frame;
        if tape.instruction(step).flow_control() != FlowControl::IndirectBranch || !stays {
            return None;
        }
        Condition::dispatch(tape, step, step + 1)
    }

    /// A conditional jump, or a conditional move that a watched value went through.
    fn is_candidate(&self, step: usize) -> bool {
        let tape = self.watch.tape;
        let carries = |trail: &Trail| trail.copies.iter().any(|copy| copy.written == Some(step));
        tape.steps[step].kind == Kind::Retired
            && (is_branch(tape, step)
                || is_conditional_move(tape.instruction(step)) && self.watch.trails().any(carries))
    }

    fn examine(&mut self, step: usize) {
        let tape = self.watch.tape;
        let comparison = Comparison::at(tape, step);
        match &comparison {
            Some(test) if self.tests_itself(test) => {}
            // What set the function's own variable decides, and the other ways work this test out.
            Some(test) if self.is_own_constant(&test.left) && self.is_own_constant(&test.right) => {
                self.weigh_variable(step, test);
                let trails = test.leaves().filter_map(|leaf| leaf.trail.clone());
                return self.watch.companions.extend(trails);
            }
            Some(test) if self.is_unchanged(test) || self.is_foregone(step, test) => {}
            _ => {
                self.tried += 1;
                self.weigh(step, comparison, self.watch.other_way(step));
            }
        }
        if is_branch(tape, step) {
            self.watch.later.insert(tape.instruction(step).ip(), step);
        }
    }

    fn weigh(&mut self, step: usize, comparison: Option<Comparison>, outcomes: Outcomes) {
        let is_remote = self.is_remote || step >= self.decides_before;
        let at = |distance| {
            let conditions = Condition::all_at(self.watch.tape, step, comparison).into_iter();
            conditions.map(move |condition| Condition { distance, is_remote, ..condition })
        };
        let is_check =
            !outcomes.rejoins && (outcomes.same || outcomes.other_error || outcomes.passed_error);
        if step >= self.decides_before {
            if outcomes.different {
                self.afterwards.extend(at(1 + SIDE_DISTANCE * self.afterwards.len() as u32));
            }
        } else if outcomes.different {
            self.distance += u32::from(!self.conditions.is_empty());
            self.conditions.extend(at(self.distance));
            self.has_checked = false;
        } else if !self.conditions.is_empty() {
            self.is_remote |= is_check && self.watch.is_error;
            if is_check && !std::mem::replace(&mut self.has_checked, true) {
                self.distance += CHECK_DISTANCE;
            }
        } else if outcomes.is_cut {
            self.doubt = Some(GIVEN_UP);
        } else if self.between_errors.is_empty() && is_check && !outcomes.same {
            // A callee's error that may replace this one on the way out chose nothing.
            if outcomes.other_error || step < self.made {
                self.between_errors.extend(at(0));
            }
        }
    }

    /// For `timeout = nonblock ? 0 : ..; if (!timeout) return -EAGAIN`, the condition right beside the
    /// variable's constant stands for the test. A constant that merely survived has none.
    fn weigh_variable(&mut self, step: usize, test: &Comparison) {
        let (tape, frame) = (self.watch.tape, self.watch.frame);
        let Some(trail) = test.leaves().find_map(|leaf| leaf.trail.as_ref()) else { return };
        if !self.watch.is_error
            || step >= self.decides_before
            || !self.watch.other_way(step).different
        {
            return;
        }
        let mut search = Search::new(tape, frame, Some(trail), trail.made(), false);
        let Some(chooser) = search.decide(None).into_iter().next() else { return };
        if is_beside(tape, chooser.step, trail.made()) {
            self.distance += u32::from(!self.conditions.is_empty());
            self.conditions.push(Condition { distance: self.distance, ..chooser });
        }
    }

    fn tests_itself(&self, test: &Comparison) -> bool {
        let Some(trail) = self.watch.trail else { return false };
        let is_it = |side: &Term| side.layers().any(|layer| layer.source() == Some(trail.source));
        // A compiler may test it early, and keep the outcome as a number.
        let kept_outcomes = || {
            let data: Vec<_> = test.leaves().filter(|leaf| !leaf.is_constant()).collect();
            let is_of_it = |leaf: &&Term| match leaf.shape {
                Shape::Flag(step) => {
                    Comparison::at(self.watch.tape, step).is_some_and(|it| self.tests_itself(&it))
                }
                _ => false,
            };
            !data.is_empty() && data.iter().all(is_of_it)
        };
        is_it(&test.left) && test.right.is_constant()
            || is_it(&test.right) && test.left.is_constant()
            || kept_outcomes()
    }

    /// Whether a test only found a value as it was before, as `buf == start` does, or a check that is
    /// made again under a lock.
    fn is_unchanged(&self, test: &Comparison) -> bool {
        let tape = self.watch.tape;
        let (Some(left), Some(right)) = (&test.left.trail, &test.right.trail) else { return false };
        let reads = [left.first().read, right.first().read];
        // Two pointers that came by different ways need not have led to one object.
        let loaded_from = |pointer: &Term| {
            let mut copies = pointer.trail.as_ref()?.copies.iter();
            copies.find_map(|it| it.cell.address().filter(|&at| !tape.is_on_stack(at, it.read)))
        };
        let pointers = |side: &Term| {
            let address = side.address(tape)?;
            Some(address.leaves().into_iter().filter_map(loaded_from).collect::<Vec<_>>())
        };
        let is_read_again = || {
            reads.iter().all(|&read| tape.frame_of(read) == self.watch.frame)
                && pointers(&test.left) == pointers(&test.right)
        };
        test.is_between_copies()
            && left.returned_by(tape) == right.returned_by(tape)
            && (reads[0] == reads[1] || is_read_again())
    }

    /// After `if (length) return -EISCONN`, a compiler may use `length` for a variable that is 0.
    fn is_foregone(&self, step: usize, test: &Comparison) -> bool {
        let (tape, frame) = (self.watch.tape, self.watch.frame);
        let Some(trail) = test.left.trail.as_ref().filter(|_| test.right.is_constant()) else {
            return false;
        };
        let read = trail.first().read;
        if trail.first().cell.address().is_none() || read >= step || tape.frame_of(read) != frame {
            return false;
        }
        let is_next_branch =
            |&later: &usize| tape.frame_of(later) == frame && is_branch(tape, later);
        let Some(check) = (read..step).find(is_next_branch) else { return false };
        let has_fixed_it = Comparison::at(tape, check).is_some_and(|earlier| {
            earlier.relation == Relation::Equal
                && earlier.right.is_constant()
                && earlier.left.size >= test.left.size
                && earlier.left.trail.is_some_and(|other| other.first().read == read)
        });
        has_fixed_it && !self.watch.other_way(check).different
    }

    /// Whether a test on the way out found a variable as it was first set, although a callee
    /// could have set it. That is how a function asks whether to try again.
    fn only_finds_variable_unset(&self, condition: &Condition) -> bool {
        let Finding::Compared(test) = &condition.finding else { return false };
        let is_unset = |trail: &Trail| {
            trail.value == 0
                && trail.first().cell.address().is_some()
                && trail.made() < self.made
                && self.watch.tape.frame_of(trail.made()) == self.watch.frame
        };
        self.watch.is_error
            && condition.step > self.made
            && test.leaves().all(Term::is_constant)
            && test.left.trail.as_ref().is_some_and(is_unset)
    }

    /// Whether the function set it itself, and nothing else could have changed it.
    fn is_own_constant(&self, term: &Term) -> bool {
        let (tape, frame) = (self.watch.tape, self.watch.frame);
        match (&term.shape, &term.trail) {
            (Shape::Constant, None) => true,
            (Shape::Constant, Some(trail)) => {
                tape.frame_of(trail.made()) == frame
                    && trail.returned_by(tape).is_empty()
                    && trail.fault(tape).is_none()
                    && !has_escaped(tape, frame, trail)
            }
            (Shape::Operation(_, operands), None) => {
                operands.iter().all(|operand| self.is_own_constant(operand))
            }
            _ => false,
        }
    }
}

pub fn is_branch(tape: &Tape<'_>, step: usize) -> bool {
    tape.instruction(step).flow_control() == FlowControl::ConditionalBranch
}

/// Whether no branch of their function lies between two steps.
pub fn is_beside(tape: &Tape<'_>, one: usize, other: usize) -> bool {
    let earlier = tape.own_steps(tape.frame_of(one), one.max(other)).rev();
    !earlier.take_while(|&step| step > one.min(other)).any(|step| is_branch(tape, step))
}

fn exit_of(tape: &Tape<'_>, frame: usize, trail: Option<&Trail>, made: usize) -> Exit {
    let last = tape.frames[frame].steps.end;
    let using = |step| Exit::Use(tape.step_in(frame, step).unwrap_or(last - 1));
    let Some(trail) = trail else { return using(made) };
    if !tape.is_over(frame, trail.last().read) {
        return using(trail.last().read);
    }
    let copy = trail.copies.iter().find(|copy| copy.written.is_none_or(|written| written < last));
    match copy.map(|copy| (copy.cell, copy.written)) {
        Some((cell, Some(store))) if cell.address().is_some() && tape.frame_of(store) != frame => {
            using(store)
        }
        Some((cell, _)) => Exit::Return(cell),
        None => using(made),
    }
}

/// The constant that a function returned, if its caller read it.
fn used_result(tape: &Tape<'_>, frame: usize) -> Option<Trail> {
    const SOON: usize = 12;
    let (mut info, end) = (InstructionInfoFactory::new(), tape.frames[frame].steps.end);
    let used = (end..tape.steps.len()).take(SOON).find_map(|step| {
        let used = info.info(tape.instruction(step)).used_registers().iter();
        used.copied().find(|used| used.register().full_register() == Register::RAX)
    })?;
    let is_read = !is_write(used.access()) || used.access() == OpAccess::ReadWrite;
    let trail = Trail::of(tape, Cell::register(used.register()), end);
    (is_read && matches!(trail.source, Source::Constant(_))).then_some(trail)
}

/// Whether a frame left a value where a callee could have replaced it.
fn has_escaped(tape: &Tape<'_>, frame: usize, trail: &Trail) -> bool {
    trail.copies.iter().any(|copy| {
        let (Some(address), Some(store)) = (copy.cell.address(), copy.written) else {
            return false;
        };
        let points_to_it = |call: usize| {
            let mut pointers = ARGUMENTS.iter().map(|&register| tape.register(register, call));
            pointers.any(|pointer| address.wrapping_sub(pointer) < POINTER_REACH)
        };
        let calls = tape.own_steps(frame, copy.read).rev().take_while(|&step| step > store);
        let mut calls = calls.filter(|&step| tape.frame_of(step + 1) != frame);
        tape.frame_of(store) == frame
            && (!tape.is_on_stack(address, store) || calls.any(points_to_it))
    })
}

/// A switch compares one value again and again. Only the last of those tests is kept, unless there are
/// just two and the last only rules a value out.
fn without_cases(conditions: Vec<Condition>) -> Vec<Condition> {
    let sources: Vec<_> = conditions.iter().map(switched).collect();
    let (mut kept, mut dropped) = (Vec::<Condition>::new(), 0);
    let relations: Vec<_> = conditions.iter().map(Condition::relation).collect();
    for (index, mut condition) in conditions.into_iter().enumerate() {
        let is_case = |&other: &usize| sources[index].is_some() && sources[other] == sources[index];
        let cases: Vec<_> = (0..sources.len()).filter(is_case).collect();
        let rules_out =
            cases.first().is_some_and(|&last| relations[last] == Some(Relation::Unequal));
        if cases.first().is_some_and(|&last| last != index) && (cases.len() > 2 || !rules_out) {
            dropped += 1;
            continue;
        }
        if let Finding::Compared(test) = &condition.finding
            && cases.len() > 2
            && rules_out
        {
            condition.finding = Finding::Switched(test.left.clone());
        }
        condition.distance = condition.distance.saturating_sub(dropped);
        kept.push(condition);
    }
    kept
}

/// What a condition compares with a number.
fn switched(condition: &Condition) -> Option<Source> {
    let Finding::Compared(test) = &condition.finding else { return None };
    let is_masked = |layer: &&Term| matches!(layer.shape, Shape::Operation(Operator::And, _));
    let compared = test.left.layers().find(is_masked).unwrap_or(test.left.core());
    if test.right.is_immediate() && test.left.trail.is_some() { compared.source() } else { None }
}
