//! One thing that was true and had to be, and the value in it that has causes of its own.

use super::comparison::Comparison;
use super::tape::Tape;
use super::term::{Builder, Shape, Term};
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
}

#[derive(Clone, Debug)]
pub enum Finding {
    Compared(Comparison),
    /// A switch has no case for the term.
    Unmatched(Term),
    /// The access to this address faulted.
    Faulted(Term),
    /// A function pointer or a jump table led here.
    Dispatched(Term),
    /// The value is data, and no branch chose it.
    Value(Term),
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

    pub fn new(step: usize, finding: Finding) -> Self {
        Self { step, finding, distance: 0 }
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

    /// The value that it is all about, if another function chose that.
    pub fn subject(&self, tape: &Tape<'_>) -> Option<&Term> {
        let whole = match &self.finding {
            Finding::Compared(Comparison { left, right, .. }) if right.is_constant() => {
                let is_right = left.is_constant()
                    && left.callee(tape).is_none()
                    && right.callee(tape).is_some();
                if is_right { right } else { left }
            }
            Finding::Unmatched(term) | Finding::Faulted(term) | Finding::Dispatched(term) => term,
            _ => return None,
        };
        whole.layers().find(|term| {
            let Some(trail) = &term.trail else { return false };
            let is_chosen = matches!(term.shape, Shape::Constant | Shape::Flag(_));
            is_chosen && tape.frame_of(trail.made()) != tape.frame_of(self.step)
                || term.callee(tape).is_some()
                || trail.fault(tape).is_some()
        })
    }
}

/// Of `a & b` that is 0, only the operands that are 0 count, and of `a | b` that isn't, the others.
fn responsible_flags(term: &Term, flags: &mut Vec<usize>) {
    let counts = |operand: &&Term| match term.shape {
        Shape::Operation(Operator::And, _) if term.value == 0 => {
            operand.value == 0 || term.adjusted().is_some()
        }
        Shape::Operation(Operator::Or, _) if term.value != 0 => operand.value != 0,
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
