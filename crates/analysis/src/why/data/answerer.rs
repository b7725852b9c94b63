//! Turns a value on a tape into an answer, with places and source lines.

use super::builder::Builder;
use super::choice::{CUT, Choice};
use super::comparison::Relation;
use super::condition::{Condition, Finding};
use super::names::Names;
use super::reasons;
use super::tape::Kind;
use super::term::{Shape, Term};
use super::trail::{Source, is_kernel};
use crate::place::Place;
use crate::source::Sources;
use crate::why::answer::{Answer, Decision, Origin};
use crate::why::lead_up;
use crate::why::reason::Reason;
use crate::why::site::{Caller, Site};
use anyhow::Result;
use iced_x86::{FlowControl, Mnemonic};

const EPERM: u32 = 1;
/// Errnos are translated once or twice on their way up.
const MAX_ORIGINS: usize = 5;

pub struct Answerer<'a, 's> {
    pub names: &'a Names<'a>,
    pub sources: &'a mut Sources<'s>,
}

impl Answerer<'_, '_> {
    /// Fills in where a value was made, and why.
    pub fn explain(&mut self, term: &Term, answer: &mut Answer) -> Result<()> {
        let tape = self.names.tape;
        answer.errno = term.errno();
        let Some(mut choice) = self.first_choice(term) else { return Ok(()) };
        let core = term.core();
        answer.doubt = match core.source() {
            Some(Source::Start(_) | Source::Memory(_)) if tape.is_cut => Some(CUT),
            Some(Source::Hidden(_)) if self.fault_in(&choice).is_none() => {
                Some("it was set by code outside the call's own")
            }
            _ => choice.doubt,
        };
        match (answer.errno, &term.trail) {
            (Some(errno), Some(trail)) => {
                choice.add_reasons_for_calls(tape, term);
                answer.origins = self.origins(errno, &choice)?;
                choice.add_after_returns(tape, trail);
                choice.add_pickers(tape);
            }
            _ => {
                answer.site = Some(self.site(choice.made)?);
                choice.add_before_calls(tape, term);
            }
        }
        if let Some(trail) = &core.trail
            && answer.errno.is_some()
            && self.is_foreign(core)
        {
            answer.loaded = Some(self.site(trail.made())?);
            answer.doubt = answer
                .doubt
                .or(Some("it was stored outside this call, and the log doesn't show why"));
        }
        self.add_reasons(&choice, answer)
    }

    /// Fills in where the last step crashed, and why.
    pub fn explain_crash(&mut self, answer: &mut Answer) -> Result<()> {
        let tape = self.names.tape;
        let Some(last) =
            tape.steps.iter().rposition(|ran| !ran.block.is_thunk && ran.kind != Kind::Hidden)
        else {
            return Ok(());
        };
        let instruction = tape.instruction(last);
        let condition = match (instruction.flow_control(), instruction.mnemonic()) {
            (_, Mnemonic::Div | Mnemonic::Idiv) => {
                Some(Condition::new(last, Finding::Value(Builder::new(tape).operand(last, 0))))
            }
            (FlowControl::Next, _) => Some(Condition::fault(tape, last)),
            _ => Condition::dispatch(tape, last, tape.steps.len()),
        };
        let choice = match condition {
            Some(condition) => Choice { made: last, conditions: vec![condition], doubt: None },
            None => Choice::of_reaching(tape, last),
        };
        answer.site = Some(self.site(last)?);
        answer.doubt = choice.doubt;
        self.add_reasons(&choice, answer)
    }

    /// A compiler may write `if (err == -EAGAIN) return err` with a constant of its own.
    fn first_choice(&self, term: &Term) -> Option<Choice> {
        let tape = self.names.tape;
        let choice = Choice::of(tape, term)?;
        let is_same_errno = |tested: &&Term| {
            tested.errno().is_some_and(|errno| errno != EPERM) && tested.errno() == term.errno()
        };
        let equality =
            choice.conditions.first().filter(|it| it.relation() == Some(Relation::Equal));
        let repeated = equality.and_then(|decision| decision.subject(tape)).filter(is_same_errno);
        repeated.and_then(|tested| self.first_choice(tested)).or(Some(choice))
    }

    /// Whether an error lay in a kernel object before the call. One from a table doesn't count.
    fn is_foreign(&self, core: &Term) -> bool {
        let (Shape::Memory, Some(Source::Memory(address))) = (&core.shape, core.source()) else {
            return false;
        };
        is_kernel(address) && self.names.types.symbol(address).is_none()
    }

    /// The error, and those that it was translated from.
    fn origins(&mut self, errno: u32, choice: &Choice) -> Result<Vec<Origin>> {
        let tape = self.names.tape;
        let mut origins = vec![self.origin(errno, choice)?];
        let mut decision = choice.conditions.first().cloned();
        while let Some(tested) = decision.as_ref().and_then(|decision| decision.subject(tape))
            // Helpers return -1 for "no" as well as for EPERM, so it counts only where EPERM goes on.
            && let Some(earlier) = tested.errno().filter(|&earlier| earlier != EPERM || errno == EPERM)
            && let Some(inner) = self.first_choice(tested)
            && origins.len() < MAX_ORIGINS
        {
            origins.push(self.origin(earlier, &inner)?);
            decision = inner.conditions.into_iter().next();
        }
        // A fallback that has no answer either repeats the error that led to it.
        let mut parts = choice.conditions.iter().skip(1);
        if let Some(part) = parts.find(|it| errno != EPERM && it.matched_errno(tape) == Some(errno))
            && let Some(first) = part.subject(tape).and_then(|tested| self.first_choice(tested))
        {
            origins.push(self.origin(errno, &first)?);
        }
        Ok(origins)
    }

    fn origin(&mut self, errno: u32, choice: &Choice) -> Result<Origin> {
        let tape = self.names.tape;
        let mut decision = None;
        if let Some(condition) =
            choice.conditions.first().filter(|first| !matches!(first.finding, Finding::Always))
        {
            let tested = condition.subject(tape).and_then(|term| term.callee(tape));
            decision = Some(Decision {
                site: self.site(condition.step)?,
                taken: self.taken(condition.step),
                tested: tested.map(|frame| self.name(frame)),
            });
        }
        let faulted_in = self.fault_in(choice).map(|step| self.name(tape.frame_of(step)));
        Ok(Origin { errno, made: self.site(choice.made)?, decision, faulted_in })
    }

    /// The step whose fault a choice rests on.
    fn fault_in(&self, choice: &Choice) -> Option<usize> {
        let tape = self.names.tape;
        choice.conditions.iter().find_map(|condition| match condition.finding {
            Finding::Faulted(_) => Some(condition.step),
            _ if condition.distance > 0 => Some(condition.subject(tape)?.faulted(tape)?.1),
            _ => {
                let inner = Choice::of(tape, condition.subject(tape)?)?;
                inner.conditions.first().filter(|first| first.step < condition.step)?;
                self.fault_in(&inner)
            }
        })
    }

    fn add_reasons(&mut self, choice: &Choice, answer: &mut Answer) -> Result<()> {
        for line in reasons::lines(self.names, choice) {
            answer.because.push(Reason {
                site: self.site(line.step)?,
                taken: self.taken(line.step),
                text: line.sentence.text,
                operands: line.sentence.operands,
                depth: line.depth,
                is_root: line.is_root,
            });
        }
        let mut operands = answer.because.iter().flat_map(|reason| &reason.operands);
        if self.names.tape.is_cut && operands.any(reasons::is_nameless) {
            answer.doubt = answer.doubt.or(Some(CUT));
        }
        let decided = choice.conditions.first().map_or(choice.made, |first| first.step);
        answer.last_decisions =
            lead_up::lines(self.sources, self.names.tape.branches_up_to(decided))?;
        if choice.conditions.first().is_some_and(|first| matches!(first.finding, Finding::Unread)) {
            answer.doubt = answer.doubt.or(Some("the deciding test's operands are unknown"));
        }
        Ok(())
    }

    fn taken(&self, step: usize) -> Option<bool> {
        let tape = self.names.tape;
        let is_jump = tape.instruction(step).flow_control() == FlowControl::ConditionalBranch;
        is_jump.then_some(tape.steps[step].block.taken)
    }

    fn name(&self, frame: usize) -> String {
        self.names.tape.frames[frame].function.name.clone()
    }

    fn site(&mut self, step: usize) -> Result<Site> {
        let tape = self.names.tape;
        let mut callers = Vec::new();
        for frame in tape.callers(tape.frame_of(step)).map(|frame| &tape.frames[frame]) {
            if let Some((caller, block)) = frame.parent.zip(frame.site) {
                let place = Place::new(tape.trace, self.sources, block, block.last)?;
                callers.push(Caller { function: self.name(caller), place });
            }
        }
        callers.reverse();
        let place = Place::new(
            tape.trace,
            self.sources,
            tape.steps[step].block,
            tape.instruction(step).ip(),
        )?;
        Ok(Site { function: self.name(tape.frame_of(step)), place, callers })
    }
}
