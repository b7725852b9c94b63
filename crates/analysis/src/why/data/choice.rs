//! Which conditions made a call give one value and not another, in whichever functions they lie.

use super::comparison::{Comparison, Relation};
use super::condition::{Condition, Finding};
use super::noise::is_pointer;
use super::search::{SIDE_DISTANCE, Search, is_beside, is_branch};
use super::tape::Tape;
use super::term::{Shape, Term};
use super::trail::Trail;
use crate::why::walk::arithmetic::signed;

const EAGAIN: u32 = 11;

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
        if let Some((_, step)) = term.faulted(tape) {
            return Some(Self {
                made: step,
                conditions: vec![Condition::fault(tape, step)],
                doubt: None,
            });
        }
        let is_error = term.errno().is_some();
        // A callee that was only adjusted is the maker, unless that made an error of its verdict.
        let inner =
            term.layers().filter(|layer| layer.callee(tape).is_some()).last().unwrap_or(term);
        if is_error && inner.errno().is_none() {
            let made = term.trail.as_ref()?.made();
            let decision = vec![Condition::new(made, Finding::Value(term.clone()))];
            return Some(Self::with_decision(tape, made, decision, term.trail.as_ref()?, is_error));
        }
        let (trail, core) = (inner.trail.as_ref()?, inner.core());
        if let Some(step) = reused_at(tape, trail) {
            let decision = Condition::all_at(tape, step, Comparison::at(tape, step));
            return Some(Self::with_decision(tape, step, decision, trail, is_error));
        }
        let made = trail.made().min(tape.steps.len().checked_sub(1)?);
        let callee = trail.returned_by(tape).first().copied();
        // A function that hands back what it was given chose to do so.
        let passer = callee.filter(|_| !tape.is_over(tape.frame_of(made), trail.last().read));
        let passed = passer.map(|frame| Self::searched(tape, frame, made, trail, is_error));
        if let Some(choice) =
            passed.filter(|choice| !(choice.is_unconditional() && inner.has_data()))
        {
            return Some(choice);
        }
        let flags = Condition::all_in(tape, inner);
        Some(match (&core.shape, &core.trail) {
            (Shape::Constant, Some(trail)) => {
                Self::searched(tape, tape.frame_of(trail.made()), trail.made(), trail, is_error)
            }
            (&Shape::Flag(step), _) => {
                let decision = Condition::all_at(tape, step, Comparison::at(tape, step));
                Self::with_decision(tape, made, decision, trail, is_error)
            }
            _ if !flags.is_empty() => Self::with_decision(tape, made, flags, trail, is_error),
            // An address or a count says nothing. The branches that led to it do.
            _ if !is_error && !inner.has_data() => {
                let search = Search::new(tape, tape.frame_of(made), Some(trail), made, is_error);
                Self { made, conditions: search.before(made), doubt: None }
            }
            _ => {
                let decision = vec![Condition::new(made, finding_of(tape, inner))];
                let mut choice = Self::with_decision(tape, made, decision, trail, is_error);
                if callee == Some(tape.frame_of(made)) && is_pointer(inner) {
                    choice.add_matches(tape, trail);
                }
                choice
            }
        })
    }

    /// Of a flag that the code added to others, as in `if (nonblocking) flags |= NO_WAIT`.
    pub fn of_flag(tape: &Tape<'_>, with_flag: &Term) -> Option<Self> {
        let trail = with_flag.trail.as_ref()?;
        let mut choice =
            Self::searched(tape, tape.frame_of(trail.made()), trail.made(), trail, false);
        // The earlier conditions chose other flags.
        choice.conditions.truncate(1);
        (!choice.is_unconditional()).then_some(choice)
    }

    fn is_unconditional(&self) -> bool {
        self.conditions.first().is_none_or(|first| matches!(first.finding, Finding::Always))
    }

    fn is_made_at_decision(&self, tape: &Tape<'_>) -> bool {
        self.conditions.first().is_some_and(|first| is_beside(tape, first.step, self.made))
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
        let search =
            Search::new(tape, tape.frame_of(decision[0].step), Some(trail), made, is_error);
        Self { made, conditions: search.complete(decision), doubt: None }
    }

    /// Looks for the decision in a frame, and then in the callers that chose to call it.
    fn climb(&mut self, tape: &Tape<'_>, mut frame: usize, trail: Option<&Trail>, is_error: bool) {
        let returned_by = trail.map(|trail| trail.returned_by(tape)).unwrap_or_default();
        let (mut call, mut has_branched) = (None, false);
        loop {
            let mut search = Search::new(tape, frame, trail, self.made, is_error);
            self.conditions = search.decide(call);
            if !is_error && !returned_by.contains(&frame) {
                // The value may have stood for long, past branches that have nothing to do with it.
                if !self.is_made_at_decision(tape)
                    && let Some(early) = trail.and_then(Trail::until_stored)
                {
                    let mut search = Search::new(tape, frame, Some(&early), self.made, false);
                    self.conditions = search.decide(call);
                }
                if !self.is_made_at_decision(tape) {
                    self.conditions.clear();
                }
                return;
            }
            self.doubt = self.doubt.or(search.doubt);
            has_branched |= search.tried > 0;
            let inner = &tape.frames[frame];
            let dispatch =
                inner.call.and_then(|step| Condition::dispatch(tape, step, inner.steps.start));
            if search.only_picked_errno
                && let Some(dispatch) = &dispatch
            {
                let aside = Condition { distance: 1, is_remote: true, ..dispatch.clone() };
                self.conditions.push(aside);
            }
            if !self.conditions.is_empty() {
                return;
            }
            if tape.is_cut && inner.steps.start == 0 {
                self.doubt = Some(CUT);
                return;
            }
            let (Some(parent), Some(step)) = (inner.parent, inner.call) else { break };
            if let Some(dispatch) = dispatch {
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

    /// Adds the tests that an entry passed before a search returned it.
    fn add_matches(&mut self, tape: &Tape<'_>, trail: &Trail) {
        let search = Search::new(tape, tape.frame_of(self.made), Some(trail), self.made, false);
        let mut tests = search.after(self.made);
        // The others are mostly on the reference that it takes.
        tests.retain(|test| matches!(test.relation(), Some(Relation::Equal | Relation::Unequal)));
        let matches = tests.into_iter().zip(1..);
        let near = matches.map(|(test, distance)| Condition { distance, is_remote: false, ..test });
        self.conditions.splice(1..1, near);
    }

    /// Adds the conditions under which an error's callers let it stand, where those asked a callee.
    pub fn add_after_returns(&mut self, tape: &Tape<'_>, trail: &Trail) {
        for (frame, callee) in self.relays(tape, trail) {
            let search = Search::new(tape, frame, Some(trail), self.made, true);
            let conditions = search.after(tape.frames[callee].steps.end).into_iter();
            self.conditions
                .extend(conditions.filter(|condition| condition.subject(tape).is_some()));
        }
    }

    /// Adds the conditions under which the functions that handed a verdict on had asked for it, as in
    /// `return is_owner || capable(..)`.
    pub fn add_before_calls(&mut self, tape: &Tape<'_>, term: &Term) {
        self.conditions.extend(self.before_calls(tape, term));
    }

    /// For an error those conditions are mostly checks that any call passes. They tell something if its
    /// maker was only told not to wait, or was tried after another callee had failed in the same way.
    pub fn add_reasons_for_calls(&mut self, tape: &Tape<'_>, error: &Term) {
        let Some(decision) = self.conditions.first() else { return };
        let is_told = |subject: &Term| subject.is_constant() && subject.callee(tape).is_none();
        let is_impatient =
            error.errno() == Some(EAGAIN) && decision.subject(tape).is_some_and(is_told);
        for (index, condition) in self.before_calls(tape, error).into_iter().enumerate() {
            if condition.matched_errno(tape) == error.errno() {
                self.conditions.push(condition);
            } else if is_impatient && index == 0 {
                self.conditions.push(Condition { is_remote: true, ..condition });
            }
        }
    }

    fn before_calls(&self, tape: &Tape<'_>, term: &Term) -> Vec<Condition> {
        let Some(trail) = &term.trail else { return Vec::new() };
        let before = |(frame, callee): (usize, usize)| {
            let search = Search::new(tape, frame, Some(trail), self.made, term.errno().is_some());
            Some(search.before(tape.frames[callee].call?))
        };
        self.relays(tape, trail).into_iter().filter_map(before).flatten().collect()
    }

    /// Adds the conditions that picked what the decision tested, as in `limit = may_split ? MAX : mtu`.
    pub fn add_pickers(&mut self, tape: &Tape<'_>) {
        let Some(Condition { step, finding: Finding::Compared(test), .. }) =
            self.conditions.first().cloned()
        else {
            return;
        };
        let (frame, mut pickers) = (tape.frame_of(step), Vec::new());
        for leaf in test.leaves().filter(|leaf| leaf.has_data() && !is_pointer(leaf)) {
            let Some(trail) =
                leaf.trail.as_ref().filter(|it| tape.frame_of(it.last().read) == frame)
            else {
                continue;
            };
            pickers.extend(Search::new(tape, frame, Some(trail), trail.made(), false).picker());
        }
        for picker in pickers {
            if self.conditions.iter().all(|known| known.step != picker.step) {
                self.conditions.push(Condition {
                    distance: SIDE_DISTANCE,
                    is_remote: true,
                    ..picker
                });
            }
        }
    }

    /// The callers of the deciding function that returned its value, each with its callee.
    fn relays(&self, tape: &Tape<'_>, trail: &Trail) -> Vec<(usize, usize)> {
        let Some(decision) = self.conditions.first() else { return Vec::new() };
        let (returned_by, frame) = (trail.returned_by(tape), tape.frame_of(decision.step));
        let pairs = tape.callers(frame).skip(1).zip(tape.callers(frame));
        pairs.take_while(|(caller, _)| returned_by.contains(caller)).collect()
    }
}

/// Of a value that is data.
fn finding_of(tape: &Tape<'_>, term: &Term) -> Finding {
    let address = term.core().address(tape).filter(|_| term.errno().is_some());
    match address.as_ref().map(Term::indexes).as_deref() {
        Some(&[index]) => Finding::Indexed(index.clone()),
        _ => Finding::Value(term.clone()),
    }
}

/// A compiler writes `if (lookup() == -1) return -EPERM` without a constant of its own. This finds that
/// test, on a -1 that a caller then returned.
fn reused_at(tape: &Tape<'_>, trail: &Trail) -> Option<usize> {
    let is_minus_one = |value| signed(value, 4) == -1;
    if !is_minus_one(trail.value) {
        return None;
    }
    let callers = trail.returned_by(tape).into_iter().skip(1);
    let mut later = callers
        .flat_map(|frame| tape.own_steps(frame, usize::MAX).filter(|&step| step > trail.made()));
    later.find(|&step| {
        is_branch(tape, step)
            && Comparison::at(tape, step).is_some_and(|test| {
                test.relation == Relation::Equal
                    && test.left.source() == Some(trail.source)
                    && test.right.is_immediate()
            })
    })
}
