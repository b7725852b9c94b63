//! Which bits of which value an expression of masks and shifts looks at.

use super::term::{Shape, Term};
use crate::why::walk::arithmetic::{Operator, cut};

/// The bits of `term` that end up in the bits that were asked for.
pub struct Bits<'t> {
    pub term: &'t Term,
    pub mask: u64,
    /// How far they move to the left on the way.
    moved: i64,
    /// Whether they are inverted on the way.
    is_inverted: bool,
}

impl<'t> Bits<'t> {
    /// Goes into a term's operands for as long as one alone makes the bits of `mask`, and stops at a
    /// term that `is_named`.
    pub fn of(term: &'t Term, mask: u64, is_named: &impl Fn(&Term, u64) -> bool) -> Self {
        let mut bits = Self { term, mask, moved: 0, is_inverted: false };
        while !is_named(bits.term, bits.mask)
            && let Some(inner) = bits.inner().filter(|inner| inner.mask != 0)
        {
            bits = inner;
        }
        bits
    }

    /// What these bits would be if the expression had a value.
    pub fn giving(&self, value: u64) -> u64 {
        let bits = shifted(value, -self.moved);
        self.mask & if self.is_inverted { !bits } else { bits }
    }

    fn inner(&self) -> Option<Self> {
        let Shape::Operation(operator, operands) = &self.term.shape else { return None };
        let moving = |term: &'t Term, by: i64| {
            let mask = cut(shifted(self.mask, -by), term.size);
            Self { term, mask, moved: self.moved + by, ..*self }
        };
        match (operator, &operands[..]) {
            (Operator::Not, [term]) => Some(Self { term, is_inverted: !self.is_inverted, ..*self }),
            (Operator::And, [term, fixed] | [fixed, term]) if fixed.is_constant() => {
                Some(Self { term, mask: self.mask & fixed.value, ..*self })
            }
            (Operator::Or, [term, other] | [other, term])
                if possible_bits(other) & self.mask == 0 =>
            {
                Some(Self { term, ..*self })
            }
            // One operand alone sets the bit.
            (Operator::Or, [term, other] | [other, term])
                if self.mask.is_power_of_two()
                    && !term.is_constant()
                    && term.value & !other.value & self.mask != 0 =>
            {
                Some(Self { term, ..*self })
            }
            (Operator::ShiftRight | Operator::ShiftSigned, [term, by]) if by.is_constant() => {
                Some(moving(term, -((by.value % 64) as i64)))
            }
            (Operator::ShiftLeft, [term, by]) if by.is_constant() => {
                Some(moving(term, (by.value % 64) as i64))
            }
            _ => None,
        }
    }
}

/// The bits that could be set in a term, whatever its data.
fn possible_bits(term: &Term) -> u64 {
    let bits = match (&term.shape, term.operands()) {
        _ if term.is_constant() => term.value,
        (Shape::Operation(Operator::And, _), [a, b]) => possible_bits(a) & possible_bits(b),
        (Shape::Operation(Operator::Or, _), [a, b]) => possible_bits(a) | possible_bits(b),
        (&Shape::Operation(shift @ (Operator::ShiftLeft | Operator::ShiftRight), _), [a, by])
            if by.is_constant() =>
        {
            shift.apply(possible_bits(a), by.value, a.size).unwrap_or(u64::MAX)
        }
        _ => u64::MAX,
    };
    cut(bits, term.size)
}

/// To the left, or for a negative count to the right.
fn shifted(value: u64, by: i64) -> u64 {
    let count = by.unsigned_abs().min(64) as u32;
    if by < 0 { value.unbounded_shr(count) } else { value.unbounded_shl(count) }
}
