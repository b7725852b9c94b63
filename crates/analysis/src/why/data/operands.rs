//! The origins of the values in a term.

use super::comparison::Comparison;
use super::names::Names;
use super::term::{Shape, Term};
use crate::why::reason::{Operand, Provenance};

const MAX_OPERANDS: usize = 16;
/// How deep indexes, and conditions that were turned into numbers, are followed.
const MAX_NESTING: u32 = 3;

#[derive(Default)]
pub struct Operands {
    found: Vec<Operand>,
    nesting: u32,
}

impl Operands {
    /// Adds a term's, down to its origins. `mask` has the bits of it that matter.
    pub fn add(&mut self, names: &Names<'_>, term: &Term, mask: u64) {
        names.operands(term, mask).into_iter().for_each(|operand| self.push(operand));
        if !term.is_constant() {
            term.operands().iter().for_each(|operand| self.add(names, operand, u64::MAX));
        }
        if self.nesting >= MAX_NESTING {
            return;
        }
        self.nesting += 1;
        if let Shape::Flag(step) = term.shape
            && let Some(comparison) = Comparison::at(names.tape, step)
        {
            self.add(names, &comparison.left, u64::MAX);
            self.add(names, &comparison.right, u64::MAX);
        }
        // What picked an entry of a table counts as much as the entry.
        if let Some(address) = term.address(names.tape) {
            address.indexes().into_iter().for_each(|index| self.add(names, index, u64::MAX));
            // Memory without a name is known by the pointer that led to it.
            if names.of(term, mask).is_none()
                && let Some(base) = names.base_of(&address)
            {
                names.operands(base, u64::MAX).into_iter().for_each(|operand| self.push(operand));
            }
        }
        self.nesting -= 1;
    }

    pub fn push(&mut self, operand: Operand) {
        if !self.found.contains(&operand) {
            self.found.push(operand);
        }
    }

    /// Constants come last, and are the first to go if there are too many.
    pub fn finish(mut self) -> Vec<Operand> {
        self.found.sort_by_key(|operand| operand.origin == Provenance::Constant);
        self.found.truncate(MAX_OPERANDS);
        self.found
    }
}
