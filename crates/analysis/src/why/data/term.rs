//! How a value was computed, as an expression over what the call was given and what it read.

use super::tape::{Kind, Tape};
use super::trail::{Holding, Source, Trail};
use crate::why::walk::arithmetic::{Operator, cut, errno_in};

#[derive(Clone, Debug)]
pub struct Term {
    pub value: u64,
    pub size: u64,
    pub shape: Shape,
    /// An immediate has none, and neither has a result that only set the flags.
    pub trail: Option<Trail>,
}

#[derive(Clone, Debug)]
pub enum Shape {
    Constant,
    /// Of the system call, counted from 0.
    Argument(usize),
    /// Read from memory that no step wrote.
    Memory,
    Operation(Operator, Vec<Term>),
    /// A step turned a condition into a number.
    Flag(usize),
    Unknown,
}

impl Term {
    pub fn immediate(value: u64, size: u64) -> Self {
        Self { value: cut(value, size), size, shape: Shape::Constant, trail: None }
    }

    /// Its value follows from those of the operands, if the operator is a known one.
    pub fn operation(operator: Operator, operands: Vec<Self>) -> Self {
        let size = operands.first().map_or(8, |first| first.size);
        let value = |index: usize| operands.get(index).map_or(0, |operand| operand.value);
        let value = operator.apply(value(0), value(1), size).unwrap_or_default();
        Self { value, size, shape: Shape::Operation(operator, operands), trail: None }
    }

    pub fn operands(&self) -> &[Self] {
        match &self.shape {
            Shape::Operation(_, operands) => operands,
            _ => &[],
        }
    }

    /// The terms at its ends, from left to right.
    pub fn leaves(&self) -> Vec<&Self> {
        match self.operands() {
            [] => vec![self],
            operands => operands.iter().flat_map(Self::leaves).collect(),
        }
    }

    /// Whether no data went into it.
    pub fn is_constant(&self) -> bool {
        self.leaves().iter().all(|leaf| matches!(leaf.shape, Shape::Constant))
    }

    /// Whether only constants, and conditions that were turned into numbers, went into it.
    pub fn is_made_of_conditions(&self) -> bool {
        self.leaves().iter().all(|leaf| matches!(leaf.shape, Shape::Constant | Shape::Flag(_)))
    }

    pub fn is_immediate(&self) -> bool {
        matches!(self.shape, Shape::Constant) && self.trail.is_none()
    }

    /// Whether it is a 0 or a 1 that was added to, as a loop counts its rounds.
    pub fn is_count(&self) -> bool {
        matches!((&self.shape, self.operands()), (Shape::Operation(Operator::Add, _), [start, sum])
            if self.is_constant() && start.value <= 1 && sum.value <= self.value)
    }

    /// Whether an argument, memory or a condition went into it.
    pub fn has_data(&self) -> bool {
        self.leaves().iter().any(|leaf| !matches!(leaf.shape, Shape::Constant | Shape::Unknown))
    }

    /// The part of it that tells how much a copy from or to a user did, and the step where that faulted.
    pub fn faulted(&self, tape: &Tape<'_>) -> Option<(&Self, usize)> {
        let in_callee = || {
            let is_amount = self.errno().is_none() && !self.is_constant();
            let mut steps = tape.frames[self.callee(tape).filter(|_| is_amount)?].steps.clone();
            steps.rfind(|&step| tape.steps[step].kind == Kind::FixedUp)
        };
        match self.trail.as_ref().and_then(|trail| trail.fault(tape)).or_else(in_callee) {
            Some(step) => Some((self, step)),
            None => self.operands().iter().find_map(|operand| operand.faulted(tape)),
        }
    }

    /// The terms that are scaled in an address, or added to that of a global array of bytes.
    pub fn indexes(&self) -> Vec<&Self> {
        let is_byte =
            |term: &Self| term.value <= u8::MAX.into() && matches!(term.shape, Shape::Memory);
        match &self.shape {
            Shape::Operation(Operator::Add, parts) if matches!(&parts[..], [index, array] if is_byte(index) && array.is_immediate()) =>
            {
                vec![&parts[0]]
            }
            Shape::Operation(Operator::Add, parts) => {
                parts.iter().flat_map(Self::indexes).collect()
            }
            Shape::Operation(Operator::Multiply | Operator::ShiftLeft, _)
                if !self.is_constant() =>
            {
                vec![self.adjusted().unwrap_or(self)]
            }
            _ => Vec::new(),
        }
    }

    /// The operand that an operation adjusts by constants, or negates.
    pub fn adjusted(&self) -> Option<&Self> {
        let is_fixed = |operand: &Self| {
            if self.is_constant() { operand.is_immediate() } else { operand.is_constant() }
        };
        let mut varying = self.operands().iter().filter(|operand| !is_fixed(operand));
        varying.next().filter(|_| varying.next().is_none())
    }

    /// Itself, and what is left after each such adjustment is taken off.
    pub fn layers(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |term| term.adjusted())
    }

    pub fn core(&self) -> &Self {
        self.layers().last().unwrap_or(self)
    }

    /// Itself as its maker saw it, before it was returned or stored.
    pub fn unnamed(&self) -> Self {
        let trail = self.trail.as_ref().map(|trail| {
            let first = Holding {
                read: trail.made() + usize::from(trail.first().written.is_some()),
                ..*trail.first()
            };
            Trail { copies: vec![first], ..*trail }
        });
        Self { trail, ..self.clone() }
    }

    /// Sums up `x + 1 + 1`, and takes off the mask that keeps an index from being speculated on.
    pub fn simplified(mut self) -> Self {
        match (&self.shape, self.operands()) {
            (Shape::Operation(Operator::Add, _), [inner, step]) if step.is_immediate() => {
                if let (Shape::Operation(Operator::Add, _), [start, earlier]) =
                    (&inner.shape, inner.operands())
                    && earlier.is_immediate()
                    && inner.trail.as_ref().is_none_or(|trail| trail.copies.len() == 1)
                {
                    let sum = Self::immediate(earlier.value.wrapping_add(step.value), step.size);
                    self.shape = Shape::Operation(Operator::Add, vec![start.clone(), sum]);
                }
            }
            (Shape::Operation(Operator::And, _), [index, mask] | [mask, index])
                if matches!(mask.shape, Shape::Flag(_))
                    && mask.size >= 4
                    && mask.value as u32 == u32::MAX
                    && !index.is_constant() =>
            {
                let index = index.clone();
                if let (Some(trail), Some(earlier)) = (&mut self.trail, index.trail) {
                    trail.copies.extend(earlier.copies);
                    (trail.source, self.shape) = (earlier.source, index.shape);
                }
            }
            _ => {}
        }
        self
    }

    pub fn source(&self) -> Option<Source> {
        Some(self.trail.as_ref()?.source)
    }

    pub fn errno(&self) -> Option<u32> {
        errno_in(self.value, self.size)
    }

    /// The frame of the outermost function that returned it.
    pub fn callee(&self, tape: &Tape<'_>) -> Option<usize> {
        self.trail.as_ref()?.returned_by(tape).pop()
    }
}
