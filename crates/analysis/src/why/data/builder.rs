//! Reads a term off the tape.

use super::tape::{Input, Kind, Tape};
use super::term::{Shape, Term};
use super::trail::{Source, Trail};
use crate::why::walk::arithmetic::{Operator, cut, has_one_register_twice, is_set, operand_size};
use crate::why::walk::cell::{Cell, Home};
use iced_x86::{Instruction, Mnemonic, OpKind, Register};

/// How many operations one expression follows.
const MAX_OPERATIONS: u32 = 24;
/// It follows those this near its top in any case, so that one long operand leaves the others their names.
const SURE_DEPTH: u32 = 4;
/// How many more additions of a constant it follows. They add up to one operation.
const MAX_INCREMENTS: u32 = 200;
/// Where `pt_regs` keeps a system call's arguments.
const ARGUMENT_OFFSETS: [u64; 6] = [112, 104, 96, 56, 72, 64];

impl Term {
    /// What a cell held when a step began.
    pub fn of(tape: &Tape<'_>, cell: Cell, step: usize) -> Self {
        Builder::new(tape).cell(cell, step)
    }

    /// The address that it was read from, if it is memory.
    pub fn address(&self, tape: &Tape<'_>) -> Option<Self> {
        let step = self.trail.as_ref()?.first().read;
        if !matches!(self.shape, Shape::Memory) || step >= tape.steps.len() {
            return None;
        }
        // `pop` and `movs` name no address.
        let is_named = tape.instruction(step).op_kinds().any(|kind| kind == OpKind::Memory);
        is_named.then(|| Builder::new(tape).address(step))
    }
}

/// Makes the terms of one expression, which share a limit.
pub struct Builder<'t> {
    tape: &'t Tape<'t>,
    operations_left: u32,
    increments_left: u32,
    depth: u32,
}

impl<'t> Builder<'t> {
    pub fn new(tape: &'t Tape<'t>) -> Self {
        Self { tape, operations_left: MAX_OPERATIONS, increments_left: MAX_INCREMENTS, depth: 0 }
    }

    pub fn cell(&mut self, cell: Cell, step: usize) -> Term {
        self.trail(Trail::of(self.tape, cell, step))
    }

    pub fn trail(&mut self, trail: Trail) -> Term {
        self.depth += 1;
        let shape = match trail.source {
            Source::Constant(_) => Shape::Constant,
            Source::Memory(address) => self.memory(address),
            Source::Computed(step)
                if self.increments_left > 0 && is_increment(self.tape.instruction(step)) =>
            {
                self.increments_left -= 1;
                self.computed(step, trail.first().cell)
            }
            Source::Computed(step) if self.operations_left > 0 || self.depth <= SURE_DEPTH => {
                self.operations_left = self.operations_left.saturating_sub(1);
                self.computed(step, trail.first().cell)
            }
            _ => Shape::Unknown,
        };
        self.depth -= 1;
        Term { value: trail.value, size: trail.last().cell.size, shape, trail: Some(trail) }
            .simplified()
    }

    /// One of the operands that a step's instruction names.
    pub fn operand(&mut self, step: usize, operand: u32) -> Term {
        let size = operand_size(self.tape.instruction(step), 0);
        match self.tape.input(step, operand) {
            Some(Input::Immediate(value)) => Term::immediate(value, size),
            Some(Input::Cell(cell)) => self.cell(cell, step),
            None => Term { value: 0, size, shape: Shape::Unknown, trail: None },
        }
    }

    fn memory(&self, address: u64) -> Shape {
        let offset = self.tape.user_registers.map(|start| address.wrapping_sub(start) & !7);
        let position = ARGUMENT_OFFSETS.iter().position(|&own| Some(own) == offset);
        position.map_or(Shape::Memory, Shape::Argument)
    }

    /// How a step computed what it wrote to a cell.
    fn computed(&mut self, step: usize, cell: Cell) -> Shape {
        let instruction = self.tape.instruction(step);
        let mnemonic = instruction.mnemonic();
        if self.tape.steps[step].kind != Kind::Retired || cell.is_in(Register::RSP) {
            return Shape::Unknown;
        }
        if is_set(instruction) || mnemonic == Mnemonic::Sbb && has_one_register_twice(instruction) {
            return Shape::Flag(step);
        }
        if mnemonic == Mnemonic::Lea {
            return self.address(step).shape;
        }
        let Some(Input::Cell(target)) = self.tape.input(step, 0) else { return Shape::Unknown };
        let is_register = instruction.op0_kind() == OpKind::Register;
        let mut whole = self.result(step);
        if is_register && target.size < 4 && cell.size > target.size {
            whole = self.widened(step, whole, target, cell);
        } else if cell.start() > target.start() && cell.start() - target.start() < target.size {
            let shift = Term::immediate(8 * (cell.start() - target.start()), target.size);
            whole = Term::operation(Operator::ShiftRight, vec![whole, shift]);
        }
        whole.shape
    }

    /// What a step's arithmetic gives, whether or not it is stored.
    pub fn result(&mut self, step: usize) -> Term {
        let instruction = self.tape.instruction(step);
        let (mnemonic, size) = (instruction.mnemonic(), operand_size(instruction, 0));
        let accumulator = Cell::register(Register::RAX).low(size);
        let operands = match (mnemonic, instruction.op_count()) {
            (Mnemonic::Inc | Mnemonic::Dec, _) => {
                vec![self.operand(step, 0), Term::immediate(1, size)]
            }
            (Mnemonic::Mul | Mnemonic::Imul | Mnemonic::Div | Mnemonic::Idiv, 1) => {
                vec![self.cell(accumulator, step), self.operand(step, 0)]
            }
            (Mnemonic::Sbb | Mnemonic::Adc, _) => {
                let carry = Term { value: 0, size, shape: Shape::Flag(step), trail: None };
                vec![self.operand(step, 0), self.operand(step, 1), carry]
            }
            (
                Mnemonic::Bsf
                | Mnemonic::Bsr
                | Mnemonic::Tzcnt
                | Mnemonic::Lzcnt
                | Mnemonic::Popcnt,
                _,
            ) => {
                vec![self.operand(step, 1)]
            }
            (Mnemonic::Shld | Mnemonic::Shrd, count) | (_, count @ 0..3) => {
                (0..count).map(|operand| self.operand(step, operand)).collect()
            }
            (_, count) => (1..count).map(|operand| self.operand(step, operand)).collect(),
        };
        let mut term = Term::operation(Operator::of(mnemonic), operands);
        if matches!(term.shape, Shape::Operation(Operator::Other(_), _))
            && let Some(Input::Cell(target)) = self.tape.input(step, 0)
        {
            term.value = self.tape.value(target, step + 1).unwrap_or_default();
        }
        term
    }

    /// Compilers set and clear a wide value's bits with byte instructions, such as `or $0x80,%ah`.
    fn widened(&mut self, step: usize, narrow: Term, target: Cell, wide: Cell) -> Term {
        let (Shape::Operation(operator, operands), Home::Register { offset, .. }) =
            (&narrow.shape, target.home)
        else {
            return narrow;
        };
        let bits = match (operator, &operands[..]) {
            (Operator::Or | Operator::Xor, [_, bits]) if bits.is_immediate() => {
                bits.value << (8 * offset)
            }
            (Operator::And, [_, bits]) if bits.is_immediate() => {
                !(cut(!bits.value, target.size) << (8 * offset))
            }
            _ => return narrow,
        };
        Term::operation(*operator, vec![self.cell(wide, step), Term::immediate(bits, wide.size)])
    }

    /// The address that a step's memory operand names, without its segment.
    pub fn address(&mut self, step: usize) -> Term {
        let instruction = self.tape.instruction(step);
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        let mut parts = Vec::new();
        if base.is_gpr() {
            parts.push(self.cell(Cell::register(base), step));
        }
        if index.is_gpr() {
            let index = self.cell(Cell::register(index), step);
            parts.push(match instruction.memory_index_scale() {
                1 => index,
                scale => Term::operation(
                    Operator::Multiply,
                    vec![index, Term::immediate(scale.into(), 8)],
                ),
            });
        }
        if instruction.memory_displacement64() != 0 || parts.is_empty() {
            parts.push(Term::immediate(instruction.memory_displacement64(), 8));
        }
        let sum =
            parts.into_iter().reduce(|sum, part| Term::operation(Operator::Add, vec![sum, part]));
        sum.unwrap_or_else(|| Term::immediate(0, 8))
    }
}

fn is_increment(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Inc
        || instruction.mnemonic() == Mnemonic::Add && instruction.try_immediate(1).is_ok()
}
