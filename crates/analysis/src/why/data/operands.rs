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
    found: Vec<Found>,
    nesting: u32,
    /// How many terms with a name the present one went into.
    names_above: u32,
}

struct Found {
    operand: Operand,
    names_above: u32,
}

impl Operands {
    /// Adds a term's, down to its origins. `mask` has the bits of it that matter.
    pub fn add(&mut self, names: &Names<'_>, term: &Term, mask: u64) {
        let own = names.operands(term, mask);
        let has_name = own.iter().any(|operand| operand.name.is_some());
        own.into_iter().for_each(|operand| self.push(operand));
        if !term.is_constant() {
            self.names_above += u32::from(has_name);
            term.operands().iter().for_each(|operand| self.add(names, operand, u64::MAX));
            self.names_above -= u32::from(has_name);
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
        if self.found.iter().all(|found| found.operand != operand) {
            self.found.push(Found { operand, names_above: self.names_above });
        }
    }

    /// If there are too many, constants go first, and then what only went into something with a name.
    pub fn finish(mut self) -> Vec<Operand> {
        self.found.sort_by_key(|it| (it.operand.origin == Provenance::Constant, it.names_above));
        self.found.into_iter().take(MAX_OPERANDS).map(|found| found.operand).collect()
    }
}
