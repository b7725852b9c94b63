//! What a conditional instruction found to be true.

use super::builder::Builder;
use super::tape::{Input, Tape};
use super::term::{Shape, Term};
use super::trail::{flags_setter, has_moved, input_value};
use crate::values::AccessKind;
use crate::why::walk::arithmetic::{
    Operator, condition_of, cut, has_one_register_twice, is_conditional_move, is_set, operand_size,
    opposite,
};
use crate::why::walk::cell::Cell;
use iced_x86::{ConditionCode, Mnemonic, Register};

/// `left`, `relation`, `right`: a true statement.
#[derive(Clone, Debug)]
pub struct Comparison {
    pub left: Term,
    pub relation: Relation,
    pub right: Term,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    Equal,
    Unequal,
    Less(Sign),
    AtMost(Sign),
    Greater(Sign),
    AtLeast(Sign),
    /// The arithmetic on the left lost a bit. The right means nothing.
    Overflows,
    Fits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Signed,
    Unsigned,
}

impl Relation {
    /// Between the operands of a subtraction.
    fn after(condition: ConditionCode) -> Option<Self> {
        use ConditionCode::{a, ae, b, be, e, g, ge, l, le, ne, no, ns, o, s};
        Some(match condition {
            e => Self::Equal,
            ne => Self::Unequal,
            b => Self::Less(Sign::Unsigned),
            be => Self::AtMost(Sign::Unsigned),
            a => Self::Greater(Sign::Unsigned),
            ae => Self::AtLeast(Sign::Unsigned),
            l | s => Self::Less(Sign::Signed),
            le => Self::AtMost(Sign::Signed),
            g => Self::Greater(Sign::Signed),
            ge | ns => Self::AtLeast(Sign::Signed),
            o => Self::Overflows,
            no => Self::Fits,
            _ => return None,
        })
    }

    pub fn is_signed(self) -> bool {
        matches!(
            self,
            Self::Less(Sign::Signed)
                | Self::AtMost(Sign::Signed)
                | Self::Greater(Sign::Signed)
                | Self::AtLeast(Sign::Signed)
        )
    }

    pub fn symbol(self) -> &'static str {
        match self {
            Self::Equal => "==",
            Self::Unequal => "!=",
            Self::Less(_) => "<",
            Self::AtMost(_) | Self::Fits => "<=",
            Self::Greater(_) | Self::Overflows => ">",
            Self::AtLeast(_) => ">=",
        }
    }

    /// With the sides changed.
    fn mirrored(self) -> Self {
        match self {
            Self::Less(sign) => Self::Greater(sign),
            Self::AtMost(sign) => Self::AtLeast(sign),
            Self::Greater(sign) => Self::Less(sign),
            Self::AtLeast(sign) => Self::AtMost(sign),
            other => other,
        }
    }
}

impl Comparison {
    /// `None` if the flags came from something that isn't understood.
    pub fn at(tape: &Tape<'_>, step: usize) -> Option<Self> {
        use ConditionCode::{a, ae, b, be, e, ne, no, ns, o, s};
        let condition = condition_met(tape, step)?;
        let setter = flags_setter(tape, step)?;
        let instruction = tape.instruction(setter);
        let mut terms = Builder::new(tape);
        let (left, right, condition) = match (instruction.mnemonic(), condition) {
            (Mnemonic::Cmp | Mnemonic::Sub, s | ns) if input_value(tape, setter, 1) != Some(0) => {
                (terms.result(setter), None, condition)
            }
            (Mnemonic::Cmp | Mnemonic::Sub, _) => {
                (terms.operand(setter, 0), Some(terms.operand(setter, 1)), condition)
            }
            (Mnemonic::Cmpxchg, _) => {
                let found = terms.operand(setter, 0);
                let expected = terms.cell(Cell::register(Register::RAX).low(found.size), setter);
                (expected, Some(found), condition)
            }
            (Mnemonic::Test | Mnemonic::And | Mnemonic::Or, _)
                if has_one_register_twice(instruction) =>
            {
                (terms.operand(setter, 0), None, condition)
            }
            (Mnemonic::Bt | Mnemonic::Bts | Mnemonic::Btr | Mnemonic::Btc, b | ae) => {
                (tested_bit(tape, &mut terms, setter), None, if condition == b { ne } else { e })
            }
            (Mnemonic::Neg, b | ae) => {
                (terms.operand(setter, 0), None, if condition == b { ne } else { e })
            }
            (Mnemonic::Bsf | Mnemonic::Bsr, _) => (terms.operand(setter, 1), None, condition),
            (Mnemonic::Popfq | Mnemonic::Sahf | Mnemonic::INVALID, _) => return None,
            (_, b | be) => (terms.result(setter), None, o),
            (_, ae | a) => (terms.result(setter), None, no),
            _ => (terms.result(setter), None, condition),
        };
        let right = right.unwrap_or_else(|| Term::immediate(0, left.size));
        Some(Self { left, relation: Relation::after(condition)?, right }.tidied().unmasked(tape))
    }

    /// `entry & mask`, where the mask is all ones only if the entry's index is in bounds, is a test of
    /// the entry or else of the index.
    fn unmasked(self, tape: &Tape<'_>) -> Self {
        let (Shape::Operation(Operator::And, _), [entry, mask]) =
            (&self.left.shape, self.left.operands())
        else {
            return self;
        };
        let (entry, mask) =
            if matches!(entry.shape, Shape::Flag(_)) { (mask, entry) } else { (entry, mask) };
        match (&entry.shape, &mask.shape) {
            (Shape::Memory, &Shape::Flag(step))
                if tape.instruction(step).mnemonic() == Mnemonic::Sbb
                    && self.right.is_immediate()
                    && self.left.callee(tape).is_none() =>
            {
                match mask.value {
                    0 => Self::at(tape, step).unwrap_or(self),
                    _ => Self { left: entry.clone(), ..self },
                }
            }
            _ => self,
        }
    }

    /// Puts a constant on the right, and reads `< 1` as `== 0`.
    fn tidied(mut self) -> Self {
        if self.left.is_constant() && !self.right.is_constant() {
            self = Self { left: self.right, relation: self.relation.mirrored(), right: self.left };
        }
        let relation = match self.relation {
            Relation::Less(Sign::Unsigned) => Relation::Equal,
            Relation::AtLeast(Sign::Unsigned) => Relation::Unequal,
            _ => return self,
        };
        if self.right.is_immediate() && self.right.value == 1 {
            return Self { right: Term::immediate(0, self.left.size), relation, ..self };
        }
        self
    }

    /// Whether both sides are one value that came by two ways.
    pub fn is_between_copies(&self) -> bool {
        self.left.source().is_some()
            && self.left.source() == self.right.source()
            && self.left.value == self.right.value
    }

    pub fn leaves(&self) -> impl Iterator<Item = &Term> {
        self.left.leaves().into_iter().chain(self.right.leaves())
    }
}

/// The condition that a step asked for if it held, and its opposite if not.
pub fn condition_met(tape: &Tape<'_>, step: usize) -> Option<ConditionCode> {
    let instruction = tape.instruction(step);
    let condition = condition_of(instruction)?;
    let written = || match tape.input(step, 0) {
        Some(Input::Cell(cell)) if cell.address().is_none() => tape.value(cell, step + 1),
        _ => tape.access(step, AccessKind::Store).map(|store| store.value),
    };
    let held = match instruction.mnemonic() {
        _ if is_conditional_move(instruction) => has_moved(tape, step),
        _ if is_set(instruction) => written()? != 0,
        Mnemonic::Sbb | Mnemonic::Adc => {
            let is_sum = instruction.mnemonic() == Mnemonic::Adc;
            let operator = if is_sum { Operator::Add } else { Operator::Subtract };
            let size = operand_size(instruction, 0);
            let plain =
                operator.apply(input_value(tape, step, 0)?, input_value(tape, step, 1)?, size)?;
            written()? != plain
        }
        _ => tape.steps[step].block.taken,
    };
    Some(if held { condition } else { opposite(condition) })
}

/// `word & 1 << number`, for `bt` and its kin.
fn tested_bit(tape: &Tape<'_>, terms: &mut Builder<'_>, step: usize) -> Term {
    let (word, number) = (terms.operand(step, 0), terms.operand(step, 1));
    let size = operand_size(tape.instruction(step), 0);
    let bit = cut(1 << (number.value % (8 * size)), size);
    let mut mask = Term::operation(Operator::ShiftLeft, vec![Term::immediate(1, size), number]);
    mask.value = bit;
    Term::operation(Operator::And, vec![word, mask])
}
