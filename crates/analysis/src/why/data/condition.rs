//! One thing that was true and had to be, and the value in it that has causes of its own.

use super::builder::Builder;
use super::comparison::{Comparison, Relation};
use super::tape::Tape;
use super::term::{Shape, Term};
use crate::why::walk::arithmetic::Operator;
use crate::why::walk::cell::Cell;
use iced_x86::{Mnemonic, OpKind, Register};
use ptslice_decoder::Branch;

#[derive(Clone, Debug)]
pub struct Condition {
    pub step: usize,
    pub finding: Finding,
    /// 0 for the decision. It grows with each part of the condition, and each other check between.
    pub distance: u32,
    /// Whether another check lies between it and the decision, or it only let the error stand.
    pub is_remote: bool,
}

#[derive(Clone, Debug)]
pub enum Finding {
    Compared(Comparison),
    /// A switch on the term came to its default, or to a case by ruling out the others.
    Switched(Term),
    /// The term picked the value from a table.
    Indexed(Term),
    /// A bad pointer was made here, whatever the conditions.
    Made(Term),
    /// The access to this address faulted.
    Faulted(Term),
    /// A function pointer or a jump table led here.
    Dispatched(Term),
    /// The value is data, and no branch chose it.
    Value(Term),
    /// The lookup that ran in this frame gave the value.
    LookedUp(Term, usize),
    /// The function can't give anything else.
    Always,
    /// The branch's flags came from an instruction that isn't understood.
    Unread,
}

impl Condition {
    /// What a conditional step found. Where it tested conditions that its function had turned into
    /// numbers, there is one for each that counted.
    pub fn all_at(tape: &Tape<'_>, step: usize, comparison: Option<Comparison>) -> Vec<Self> {
        let Some(comparison) = comparison else { return vec![Self::new(step, Finding::Unread)] };
        let is_own_flag = |leaf: &Term| matches!(leaf.shape, Shape::Flag(flag) if tape.frame_of(flag) == tape.frame_of(step));
        let mut flags = Vec::new();
        if comparison.leaves().all(|leaf| leaf.is_constant() || is_own_flag(leaf)) {
            responsible_flags(&comparison.left, &mut flags);
            responsible_flags(&comparison.right, &mut flags);
        }
        let inner =
            flags.into_iter().flat_map(|flag| Self::all_at(tape, flag, Comparison::at(tape, flag)));
        let mut conditions: Vec<_> = inner.collect();
        match conditions.first_mut() {
            Some(first) => first.step = step,
            None => conditions.push(Self::new(step, Finding::Compared(comparison))),
        }
        conditions
    }

    /// The conditions that counted in a value that is made of nothing else, such as `a >= low && a <= high`.
    pub fn all_in(tape: &Tape<'_>, term: &Term) -> Vec<Self> {
        let mut flags = Vec::new();
        if term.value <= 1 && term.is_made_of_conditions() {
            responsible_flags(term, &mut flags);
        }
        flags
            .into_iter()
            .flat_map(|flag| Self::all_at(tape, flag, Comparison::at(tape, flag)))
            .collect()
    }

    /// If it found a flag that the code had added to a variable, the variable as it was after that.
    pub fn added_flag(&self, tape: &Tape<'_>) -> Option<&Term> {
        let Finding::Compared(Comparison { left, .. }) = &self.finding else { return None };
        let (Shape::Operation(Operator::And, _), [flags, mask]) = (&left.shape, left.operands())
        else {
            return None;
        };
        let is_local = flags.trail.as_ref()?.copies.iter().all(|copy| {
            copy.cell.address().is_none_or(|address| tape.is_on_stack(address, copy.read))
        });
        if !mask.is_immediate() || !flags.is_made_of_conditions() || !is_local {
            return None;
        }
        let mut layers = std::iter::successors(Some(flags), |layer| match &layer.shape {
            Shape::Operation(Operator::Or, operands) => operands.first(),
            _ => None,
        });
        layers.find(|layer| {
            matches!((&layer.shape, layer.operands()), (Shape::Operation(Operator::Or, _), [_, added])
                if added.is_immediate() && added.value & left.value != 0)
        })
    }

    pub fn new(step: usize, finding: Finding) -> Self {
        Self { step, finding, distance: 0, is_remote: false }
    }

    pub fn relation(&self) -> Option<Relation> {
        match &self.finding {
            Finding::Compared(test) => Some(test.relation),
            _ => None,
        }
    }

    /// The errno that it found a callee to have returned, as in `err == -ENOPROTOOPT`.
    pub fn matched_errno(&self, tape: &Tape<'_>) -> Option<u32> {
        let subject = self.subject(tape).filter(|subject| subject.callee(tape).is_some())?;
        subject.errno().filter(|_| self.relation() == Some(Relation::Equal))
    }

    pub fn fault(tape: &Tape<'_>, step: usize) -> Self {
        Self::new(step, Finding::Faulted(faulting_address(tape, step)))
    }

    /// If `step` went through a pointer to get to `target`, which is the next step but for thunks.
    pub fn dispatch(tape: &Tape<'_>, step: usize, target: usize) -> Option<Self> {
        let is_indirect = |step: usize| {
            let block = tape.steps[step].block;
            matches!(block.branch, Branch::IndirectCall | Branch::IndirectJump)
                && block.last == tape.instruction(step).ip()
        };
        if !(step..target).any(is_indirect) {
            return None;
        }
        let pointer = if tape.instruction(step).op0_kind() == OpKind::NearBranch64 {
            // A thunk jumps through the register that its name ends in.
            let name = &tape.steps.get(step + 1)?.block.symbol.name;
            let mut registers = Register::values().filter(|register| register.is_gpr64());
            let register = registers
                .find(|register| name.ends_with(&format!("_{register:?}").to_lowercase()))?;
            Term::of(tape, Cell::register(register), step)
        } else {
            Builder::new(tape).operand(step, 0)
        };
        Some(Self::new(step, Finding::Dispatched(pointer)))
    }

    /// The value that it is all about, if something elsewhere chose that.
    pub fn subject(&self, tape: &Tape<'_>) -> Option<&Term> {
        let whole = match &self.finding {
            Finding::Compared(test) => {
                let sides = [&test.left, &test.right];
                if let Some(undone) = sides.into_iter().find_map(|side| side.faulted(tape)) {
                    return Some(undone.0);
                }
                compared_subject(tape, test)?
            }
            Finding::Switched(term)
            | Finding::Indexed(term)
            | Finding::Faulted(term)
            | Finding::Dispatched(term) => term,
            Finding::Value(term) => term.adjusted()?,
            _ => return None,
        };
        let is_bad_pointer = matches!(self.finding, Finding::Faulted(_) | Finding::Dispatched(_));
        whole.layers().find(|term| {
            let Some(trail) = &term.trail else { return false };
            // What chose a caller's flags says nothing about one that is not among them.
            if whole.value == 0
                && term.value != 0
                && term.is_constant()
                && term.callee(tape).is_none()
            {
                return false;
            }
            let is_elsewhere = tape.frame_of(trail.made()) != tape.frame_of(self.step);
            let is_chosen = matches!(term.shape, Shape::Constant | Shape::Flag(_));
            // Where a callee's data is masked or shifted, the test is about the data and not the callee.
            let is_verdict =
                is_chosen || term.value <= 1 || std::ptr::eq(*term, whole) || is_bad_pointer;
            let is_variable = matches!(term.shape, Shape::Constant)
                && term.errno().is_none()
                && whole.is_constant();
            is_chosen && (is_elsewhere || is_bad_pointer)
                || is_variable
                || is_verdict && term.callee(tape).is_some()
        })
    }
}

/// The side that is held against a constant, or that a callee handed back for "none".
fn compared_subject<'c>(tape: &Tape<'_>, test: &'c Comparison) -> Option<&'c Term> {
    let (left, right) = (&test.left, &test.right);
    let is_right = left.callee(tape).is_none() && right.callee(tape).is_some();
    if test.is_between_copies() || left.is_constant() && right.is_constant() {
        return Some(if is_right { right } else { left });
    }
    right.is_constant().then_some(left)
}

/// Of `a & b` that is 0, only the operands that are 0 count, and of `a | b` that isn't, the others.
fn responsible_flags(term: &Term, flags: &mut Vec<usize>) {
    // `setcc` leaves the rest of its register as it was.
    let value = |term: &Term| {
        if matches!(term.shape, Shape::Flag(_)) { term.value & 1 } else { term.value }
    };
    let counts = |operand: &&Term| match term.shape {
        Shape::Operation(Operator::And, _) if term.value == 0 => {
            value(operand) == 0 || term.adjusted().is_some()
        }
        Shape::Operation(Operator::Or, _) if term.value != 0 => value(operand) != 0,
        _ => true,
    };
    match term.shape {
        Shape::Flag(step) => flags.push(step),
        _ => term
            .operands()
            .iter()
            .filter(counts)
            .for_each(|operand| responsible_flags(operand, flags)),
    }
}

/// Of a string instruction's two addresses, the lower is the user's, or the one near NULL.
fn faulting_address(tape: &Tape<'_>, step: usize) -> Term {
    let pointer = |register| Term::of(tape, Cell::register(register), step);
    match tape.instruction(step).mnemonic() {
        Mnemonic::Movsb | Mnemonic::Movsw | Mnemonic::Movsd | Mnemonic::Movsq => {
            std::cmp::min_by_key(pointer(Register::RSI), pointer(Register::RDI), |term| term.value)
        }
        Mnemonic::Stosb | Mnemonic::Stosw | Mnemonic::Stosd | Mnemonic::Stosq => {
            pointer(Register::RDI)
        }
        _ => Builder::new(tape).address(step),
    }
}
