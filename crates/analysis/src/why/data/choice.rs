//! Which conditions made a function give one value and not another.
//!
//! The *decision* is the last condition whose other way could have given another value. The other
//! *parts* are earlier ones whose other way could have succeeded without coming to the decision.

use super::comparison::{Comparison, Relation};
use super::condition::{Condition, Finding};
use super::other_way::{Exit, Outcomes, Watch};
use super::tape::{Kind, Tape};
use super::term::{Shape, Term};
use super::trail::{Source, Trail};
use crate::why::walk::arithmetic::{Operator, is_conditional_move};
use crate::why::walk::cell::{ARGUMENTS, Cell, is_write};
use iced_x86::{FlowControl, InstructionInfoFactory, OpAccess, Register};
use rustc_hash::{FxHashMap, FxHashSet};

/// How many conditions of one function are tried.
const MAX_CONDITIONS: usize = 400;
/// Parts further from the decision than this are not looked for.
pub const MAX_DISTANCE: u32 = 6;
/// What a check that was passed adds to the distance of the parts before it.
const CHECK_DISTANCE: u32 = 2;
/// The distance of a caller's condition that let an error stand.
const CALLER_DISTANCE: u32 = 3;
/// A callee that gets a pointer is taken to reach this far behind it.
const POINTER_REACH: u64 = 256;

const GIVEN_UP: &str = "the function has too many ways through it to try them all";
const NO_DECISION: &str = "no test was found that could have given another result";
pub const CUT: &str = "the call is so long that only its last part was examined";

pub struct Choice {
    /// The step that made the value.
    pub made: usize,
    /// The decision first. There are none if nothing chose the value.
    pub conditions: Vec<Condition>,
    pub doubt: Option<&'static str>,
}

impl Choice {
    /// Of the value of a term that has a trail.
    pub fn of(tape: &Tape<'_>, term: &Term) -> Option<Self> {
        let is_error = term.errno().is_some();
        let term =
            term.layers().filter(|layer| layer.callee(tape).is_some()).last().unwrap_or(term);
        let (trail, core) = (term.trail.as_ref()?, term.core());
        if let Some(step) = trail.fault(tape) {
            return Some(Self {
                made: step,
                conditions: vec![Condition::fault(tape, step)],
                doubt: None,
            });
        }
        let made = trail.made().min(tape.steps.len().checked_sub(1)?);
        let callee = trail.returned_by(tape).first().copied();
        // A function that hands back what it was given chose to do so.
        let passer = callee.filter(|_| !tape.is_over(tape.frame_of(made), trail.last().read));
        Some(match (passer, &core.shape, &core.trail) {
            (Some(frame), ..) => Self::searched(tape, frame, made, trail, is_error),
            (_, Shape::Constant, Some(trail)) => {
                Self::searched(tape, tape.frame_of(trail.made()), trail.made(), trail, is_error)
            }
            (_, &Shape::Flag(step), _) => {
                let decision = Condition::all_at(tape, step, Comparison::at(tape, step));
                Self::with_decision(tape, made, decision, trail, is_error)
            }
            _ => {
                let decision = vec![Condition::new(made, Finding::Value(term.clone()))];
                Self::with_decision(tape, made, decision, trail, is_error)
            }
        })
    }

    /// Of running a step at all, such as a `BUG`.
    pub fn of_reaching(tape: &Tape<'_>, step: usize) -> Self {
        let mut choice = Self { made: step, conditions: Vec::new(), doubt: None };
        choice.climb(tape, tape.frame_of(step), None, true);
        choice
    }

    fn searched(tape: &Tape<'_>, frame: usize, made: usize, trail: &Trail, is_error: bool) -> Self {
        let mut choice = Self { made, conditions: Vec::new(), doubt: None };
        choice.climb(tape, frame, Some(trail), is_error);
        choice
    }

    fn with_decision(
        tape: &Tape<'_>,
        made: usize,
        decision: Vec<Condition>,
        trail: &Trail,
        is_error: bool,
    ) -> Self {
        let step = decision[0].step;
        let mut search = Search::new(tape, tape.frame_of(step), Some(trail), made, is_error);
        search.conditions = decision;
        search.watch.later.insert(tape.instruction(step).ip(), step);
        search.run(step);
        Self { made, conditions: without_cases(search.conditions), doubt: None }
    }

    /// Looks for the decision in a frame, and then in the callers that chose to call it.
    fn climb(&mut self, tape: &Tape<'_>, mut frame: usize, trail: Option<&Trail>, is_error: bool) {
        let returned_by = trail.map(|trail| trail.returned_by(tape)).unwrap_or_default();
        let (mut call, mut has_branched) = (None, false);
        loop {
            let mut search = Search::new(tape, frame, trail, self.made, is_error);
            let end = search.start_at(call);
            search.run(end);
            self.doubt = self.doubt.or(search.doubt);
            has_branched |= search.tried > 0;
            if !search.conditions.is_empty() {
                self.conditions = without_cases(search.conditions);
                self.conditions.append(&mut search.afterwards);
                return;
            }
            let inner = &tape.frames[frame];
            if tape.is_cut && inner.steps.start == 0 {
                self.doubt = Some(CUT);
                return;
            }
            let (Some(parent), Some(step)) = (inner.parent, inner.call) else { break };
            if !is_error && !returned_by.contains(&frame) {
                return;
            }
            if let Some(dispatch) = Condition::dispatch(tape, step, inner.steps.start) {
                self.conditions.push(dispatch);
                return;
            }
            if !is_error && !returned_by.contains(&parent) {
                break;
            }
            (frame, call) = (parent, Some(step));
        }
        if has_branched {
            self.doubt = self.doubt.or(is_error.then_some(NO_DECISION));
        } else {
            self.conditions.push(Condition::new(self.made, Finding::Always));
        }
    }

    /// Adds the conditions under which the callers of an error's maker passed it on.
    pub fn add_callers(&mut self, tape: &Tape<'_>, trail: &Trail) {
        let Some(decision) = self.conditions.first() else { return };
        let (mut inner, returned_by) = (tape.frame_of(decision.step), trail.returned_by(tape));
        while let Some(frame) =
            tape.frames[inner].parent.filter(|frame| returned_by.contains(frame))
        {
            let mut search = Search::new(tape, frame, Some(trail), self.made, true);
            search.first_step = tape.frames[inner].steps.end;
            search.decides_before = 0;
            search.run(usize::MAX);
            self.conditions.append(&mut search.afterwards);
            inner = frame;
        }
    }
}

/// Goes backwards through the conditions of one frame.
struct Search<'t> {
    watch: Watch<'t>,
    made: usize,
    first_step: usize,
    /// Once an error is itself tested, it is only being passed on.
    decides_before: usize,
    conditions: Vec<Condition>,
    /// The later conditions that let it stand.
    afterwards: Vec<Condition>,
    distance: u32,
    tried: usize,
    doubt: Option<&'static str>,
}

impl<'t> Search<'t> {
    fn new(
        tape: &'t Tape<'t>,
        frame: usize,
        trail: Option<&'t Trail>,
        made: usize,
        is_error: bool,
    ) -> Self {
        let exit = exit_of(tape, frame, trail, made);
        let is_stored = matches!(exit, Exit::Return(cell) if cell.address().is_some());
        let result = if is_error && is_stored { used_result(tape, frame) } else { None };
        let (companions, later) = (Vec::new(), FxHashMap::default());
        Self {
            watch: Watch { tape, frame, trail, exit, is_error, companions, result, later },
            made,
            first_step: 0,
            decides_before: usize::MAX,
            conditions: Vec::new(),
            afterwards: Vec::new(),
            distance: 0,
            tried: 0,
            doubt: None,
        }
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
            Some(test)
                if [&test.left, &test.right].iter().all(|side| self.is_own_constant(side)) =>
            {
                let trails = test.leaves().filter_map(|leaf| leaf.trail.clone());
                return self.watch.companions.extend(trails);
            }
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
        let at = |distance| {
            let conditions = Condition::all_at(self.watch.tape, step, comparison).into_iter();
            conditions.map(move |condition| Condition { distance, ..condition })
        };
        if step >= self.decides_before {
            if outcomes.different {
                self.afterwards.extend(at(CALLER_DISTANCE + self.afterwards.len() as u32));
            }
        } else if self.conditions.is_empty() {
            // On the way out, a second error may or may not replace the first. That chose nothing.
            let is_replaced = step < self.made || !outcomes.same && !outcomes.rejoins;
            if outcomes.different || outcomes.other_error && is_replaced {
                self.conditions.extend(at(0));
            } else if outcomes.is_cut {
                self.doubt = Some(GIVEN_UP);
            }
        } else if outcomes.different {
            self.distance += 1;
            self.conditions.extend(at(self.distance));
        } else if !outcomes.rejoins && (outcomes.same || outcomes.other_error) {
            self.distance += CHECK_DISTANCE;
        }
    }

    fn tests_itself(&self, test: &Comparison) -> bool {
        let Some(trail) = self.watch.trail else { return false };
        let is_it = |side: &Term| side.layers().any(|layer| layer.source() == Some(trail.source));
        is_it(&test.left) && test.right.is_constant()
            || is_it(&test.right) && test.left.is_constant()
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

fn is_branch(tape: &Tape<'_>, step: usize) -> bool {
    tape.instruction(step).flow_control() == FlowControl::ConditionalBranch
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

/// A switch compares one value again and again. Only the last of those tests is kept.
fn without_cases(conditions: Vec<Condition>) -> Vec<Condition> {
    let switched = |condition: &Condition| match &condition.finding {
        Finding::Compared(test) if test.right.is_immediate() && test.left.trail.is_some() => {
            let is_masked =
                |layer: &Term| matches!(layer.shape, Shape::Operation(Operator::And, _));
            test.left.layers().find(|layer| is_masked(layer)).unwrap_or(test.left.core()).source()
        }
        _ => None,
    };
    let mut kept: Vec<(Condition, u32)> = Vec::new();
    for mut condition in conditions {
        let source = switched(&condition);
        match kept.iter_mut().find(|(other, _)| source.is_some() && switched(other) == source) {
            Some((_, cases)) => *cases += 1,
            None => {
                let dropped: u32 = kept.iter().map(|(_, cases)| cases - 1).sum();
                condition.distance = condition.distance.saturating_sub(dropped);
                kept.push((condition, 1));
            }
        }
    }
    let summed_up = |(mut condition, cases): (Condition, u32)| {
        if let Finding::Compared(test) = &condition.finding
            && cases > 2
            && test.relation == Relation::Unequal
        {
            condition.finding = Finding::Unmatched(test.left.clone());
        }
        condition
    };
    kept.into_iter().map(summed_up).collect()
}
