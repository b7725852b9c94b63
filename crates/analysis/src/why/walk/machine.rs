//! Runs code that did not run, on values that are known only in part.
//!
//! Constants are known. Data is not, since another way through the code means other data.

use super::arithmetic::{
    Operator, cut, errno_in, fixed_result, has_one_register_twice, is_conditional_move, is_set,
    operand_size, opposite, signed,
};
use super::cell::{ARGUMENTS, Cell, Home, is_write, number_of, outputs};
use iced_x86::{ConditionCode, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};
use rustc_hash::FxHasher;
use std::hash::{Hash, Hasher};

/// A callee that gets a pointer is taken to reach this far behind it.
pub const POINTER_REACH: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Known(u64),
    Data(Data),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Data {
    /// Its copies have the same.
    pub id: u64,
    /// What it was in the real run. That is good enough for telling addresses apart.
    pub hint: Option<u64>,
    pub fact: Fact,
}

/// What is known of data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fact {
    Nothing,
    /// A callee returned it.
    Result,
    NotZero,
    /// It is negative, an error pointer, or a callee's status other than 0.
    Failure,
}

impl Value {
    fn unknown(id: u64) -> Self {
        Self::Data(Data { id, hint: None, fact: Fact::Nothing })
    }

    fn number(self) -> Option<u64> {
        match self {
            Self::Known(value) => Some(value),
            Self::Data(data) => data.hint,
        }
    }

    pub fn is_failure(self, size: u64) -> bool {
        match self {
            Self::Known(value) => errno_in(value, size).is_some(),
            Self::Data(data) => data.fact == Fact::Failure,
        }
    }
}

/// The arithmetic that last set the flags.
#[derive(Clone, Copy)]
struct Flags {
    operator: Operator,
    left: Value,
    right: Value,
    size: u64,
}

#[derive(Clone)]
pub struct Machine {
    registers: [Value; 16],
    /// By address. Other memory is unknown.
    memory: Vec<(u64, Value)>,
    flags: Option<Flags>,
    /// A condition that is taken to hold until the flags change.
    assumed: Option<ConditionCode>,
    /// A member that a callee may write if it is given its struct.
    pub exposed: Option<u64>,
    /// Counts the instructions, to give each result an id.
    clock: u64,
}

impl Machine {
    pub fn new(registers: [Value; 16], memory: Vec<(u64, Value)>) -> Self {
        Self { registers, memory, flags: None, assumed: None, exposed: None, clock: 0 }
    }

    /// `None` for memory of which nothing is known.
    pub fn cell(&self, cell: Cell) -> Option<Value> {
        let (whole, offset) = match cell.home {
            Home::Register { number, offset } => (self.registers[number], offset),
            Home::Memory(address) => (self.memory.iter().find(|entry| entry.0 == address)?.1, 0),
        };
        Some(match whole {
            Value::Known(value) => Value::Known(cut(value >> (8 * offset), cell.size)),
            Value::Data(data) if offset == 0 => Value::Data(data),
            Value::Data(data) => Value::unknown(!data.id),
        })
    }

    /// Equal for machines that know the same.
    pub fn digest(&self) -> u64 {
        let mut hasher = FxHasher::default();
        for value in self.registers.iter().chain(self.memory.iter().map(|entry| &entry.1)) {
            // With its variant, or a known 0 would be taken for data that is no failure.
            std::mem::discriminant(value).hash(&mut hasher);
            match value {
                Value::Known(value) => value.hash(&mut hasher),
                Value::Data(data) => (data.fact == Fact::Failure).hash(&mut hasher),
            }
        }
        hasher.finish()
    }

    /// Equal for machines that have failures in the same places.
    pub fn failures_digest(&self) -> u64 {
        let mut hasher = FxHasher::default();
        self.registers.map(|value| value.is_failure(4)).hash(&mut hasher);
        let failures = self.memory.iter().filter(|entry| entry.1.is_failure(4));
        failures.for_each(|entry| entry.0.hash(&mut hasher));
        hasher.finish()
    }

    /// Forgets the constants that may count a loop's rounds, so that a walk can leave the loop.
    pub fn forget_counters(&mut self) {
        for number in 0..self.registers.len() {
            if matches!(self.registers[number], Value::Known(1..))
                && !self.registers[number].is_failure(4)
            {
                self.registers[number] = self.fresh();
            }
        }
    }

    /// Whether a condition holds, if that is known.
    pub fn meets(&self, condition: ConditionCode) -> Option<bool> {
        use ConditionCode::{a, ae, l, le, ne, s};
        if let Some(assumed) = self.assumed
            && (assumed == condition || assumed == opposite(condition))
        {
            return Some(assumed == condition);
        }
        let Flags { operator, left, right, size } = self.flags?;
        let (fact, bound) = match (left, right) {
            (Value::Known(left), Value::Known(right)) => {
                return operator.meets(condition, left, right, size);
            }
            (Value::Data(data), Value::Known(bound)) if operator == Operator::Subtract => {
                (data.fact, bound)
            }
            _ => return None,
        };
        let certain: &[ConditionCode] = match (fact, signed(bound, size)) {
            (Fact::NotZero, 0) => &[ne],
            (Fact::Failure, 0) => &[ne, s, l, le],
            (Fact::Failure, -4096..=-4095) => &[a, ae],
            _ => &[],
        };
        let known =
            certain.iter().find(|&&each| each == condition || each == opposite(condition))?;
        Some(*known == condition)
    }

    /// Takes a condition to hold, and learns from it about the value that was compared.
    pub fn assume(&mut self, condition: ConditionCode) {
        use ConditionCode::{a, ae, e, g, ge, l, ne, ns, s};
        self.assumed = Some(condition);
        let Some(Flags {
            operator: Operator::Subtract,
            left: Value::Data(data),
            right: Value::Known(bound),
            size,
        }) = self.flags
        else {
            return;
        };
        let with = |fact| Value::Data(Data { fact, ..data });
        let is_status = data.fact == Fact::Result && size == 4;
        let learned = match (condition, signed(bound, size)) {
            (e, _) => Value::Known(bound),
            (ne, 0) if is_status => with(Fact::Failure),
            (ne, 0) if data.fact != Fact::Failure => with(Fact::NotZero),
            (s | l, 0) | (a | ae, -4096..=-4095) if size >= 4 => with(Fact::Failure),
            // What was taken for a status is a count, if the code expects it to be positive.
            (ns | ge | g, 0) if data.fact == Fact::NotZero => with(Fact::NotZero),
            (_, 2..) if data.fact == Fact::Failure => with(Fact::NotZero),
            _ => return,
        };
        let stored = self.memory.iter_mut().map(|entry| &mut entry.1);
        for value in self.registers.iter_mut().chain(stored) {
            if matches!(value, Value::Data(other) if other.id == data.id) {
                *value = learned;
            }
        }
        if let Some(flags) = &mut self.flags {
            // A further branch on these flags asks for the sign, which is still open.
            flags.left = if is_status && condition == ne { with(Fact::NotZero) } else { learned };
        }
    }

    /// Passes over a call. It is taken to leave errors and the `watched` addresses alone, unless it
    /// is given a pointer to them.
    pub fn call(&mut self, watched: &[u64]) {
        let pointers = ARGUMENTS.map(|register| self.registers[number_of(register)].number());
        let reaches = |address: u64| {
            let reach = if self.exposed == Some(address) { POINTER_REACH } else { 1 };
            pointers.iter().flatten().any(|&pointer| address.wrapping_sub(pointer) < reach)
        };
        self.memory.retain(|&(address, value)| {
            (value.is_failure(4) || watched.contains(&address)) && !reaches(address)
        });
        // Helpers in assembly keep these, and after any other callee nothing reads them.
        for register in ARGUMENTS.into_iter().chain([Register::R10, Register::R11]) {
            if !self.registers[number_of(register)].is_failure(4) {
                self.registers[number_of(register)] = self.fresh();
            }
        }
        self.clock += 1;
        let result = Data { id: self.clock, hint: None, fact: Fact::Result };
        self.registers[number_of(Register::RAX)] = Value::Data(result);
        self.set_flags(None);
    }

    /// Runs an instruction that is no branch. `is_met` tells whether its condition holds, if it has one.
    pub fn run(
        &mut self,
        info: &mut InstructionInfoFactory,
        instruction: &Instruction,
        is_met: bool,
    ) {
        let size = operand_size(instruction, 0);
        let result = match instruction.mnemonic() {
            Mnemonic::Mov | Mnemonic::Movzx => self.read(instruction, 1),
            Mnemonic::Movsx | Mnemonic::Movsxd => {
                extended(self.read(instruction, 1), operand_size(instruction, 1))
            }
            Mnemonic::Cdqe => {
                self.registers[0] = extended(self.registers[0], 4);
                return;
            }
            Mnemonic::Lea => self.address(instruction),
            Mnemonic::Push => {
                let value = self.read(instruction, 0);
                let top = self.move_stack(-8);
                return self.store(top, value);
            }
            Mnemonic::Pop => {
                let top = self.move_stack(8).map(|top| top.wrapping_sub(8));
                self.load(top, 8)
            }
            Mnemonic::Sbb if has_one_register_twice(instruction) => {
                Value::Known(if is_met { u64::MAX } else { 0 })
            }
            _ if is_set(instruction) => Value::Known(is_met.into()),
            _ if is_conditional_move(instruction) => self.read(instruction, is_met.into()),
            _ => return self.compute(info, instruction),
        };
        self.write(instruction, size, result);
    }

    fn compute(&mut self, info: &mut InstructionInfoFactory, instruction: &Instruction) {
        let (mnemonic, size) = (instruction.mnemonic(), operand_size(instruction, 0));
        let operator = Operator::of(mnemonic);
        if matches!(operator, Operator::Other(_) | Operator::Multiply)
            || instruction.op_count() > 2
            || mnemonic == Mnemonic::Xadd
        {
            return self.forget_outputs(info, instruction);
        }
        let left = self.read(instruction, 0);
        let right =
            if instruction.op_count() == 2 { self.read(instruction, 1) } else { Value::Known(1) };
        let number = left
            .number()
            .zip(right.number())
            .and_then(|(left, right)| operator.apply(left, right, size));
        let result = match (fixed_result(instruction), left, right, number) {
            (Some(value), ..) | (_, Value::Known(_), Value::Known(_), Some(value)) => {
                Value::Known(value)
            }
            (.., hint) => self.hinted(hint),
        };
        let with_zero =
            |left| Flags { operator: Operator::Subtract, left, right: Value::Known(0), size };
        match mnemonic {
            Mnemonic::Not => {}
            Mnemonic::Test if has_one_register_twice(instruction) => {
                self.set_flags(Some(with_zero(left)))
            }
            _ if fixed_result(instruction).is_some() => self.set_flags(Some(with_zero(result))),
            _ => self.set_flags(Some(Flags { operator, left, right, size })),
        }
        if !matches!(mnemonic, Mnemonic::Cmp | Mnemonic::Test) {
            self.write(instruction, size, result);
        }
    }

    /// Of an instruction's memory operand, if it is known or hinted at.
    pub fn address_of(&mut self, instruction: &Instruction) -> Option<u64> {
        self.address(instruction).number()
    }

    /// Makes all that an instruction writes unknown.
    pub fn forget_outputs(&mut self, info: &mut InstructionInfoFactory, instruction: &Instruction) {
        if instruction.op_count() > 0 && is_write(info.info(instruction).op0_access()) {
            let value = self.fresh();
            self.write(instruction, 8, value);
        }
        for cell in outputs(info, instruction) {
            if let Home::Register { number, .. } = cell.home {
                self.registers[number] = self.fresh();
            }
        }
        if instruction.rflags_modified() != 0 {
            self.set_flags(None);
        }
    }

    fn set_flags(&mut self, flags: Option<Flags>) {
        (self.flags, self.assumed) = (flags, None);
    }

    fn fresh(&mut self) -> Value {
        self.hinted(None)
    }

    fn hinted(&mut self, hint: Option<u64>) -> Value {
        self.clock += 1;
        Value::Data(Data { id: self.clock, hint, fact: Fact::Nothing })
    }

    /// Returns the new stack pointer.
    fn move_stack(&mut self, by: i64) -> Option<u64> {
        let top = self.registers[number_of(Register::RSP)]
            .number()
            .map(|top| top.wrapping_add_signed(by));
        self.registers[number_of(Register::RSP)] = self.hinted(top);
        top
    }

    fn address(&mut self, instruction: &Instruction) -> Value {
        let mut is_known = true;
        let address =
            instruction.virtual_address(memory_operand(instruction), 0, |register, _, _| {
                if !register.is_gpr() {
                    return (!matches!(register, Register::FS | Register::GS)).then_some(0);
                }
                let value = self.registers[number_of(register)];
                is_known &= matches!(value, Value::Known(_));
                value.number()
            });
        match address {
            Some(address) if is_known => Value::Known(address),
            hint => self.hinted(hint),
        }
    }

    fn read(&mut self, instruction: &Instruction, operand: u32) -> Value {
        if let Ok(value) = instruction.try_immediate(operand) {
            return Value::Known(value);
        }
        match instruction.op_kind(operand) {
            OpKind::Register if instruction.op_register(operand).is_gpr() => {
                let value = self.cell(Cell::register(instruction.op_register(operand)));
                value.unwrap_or_else(|| self.fresh())
            }
            OpKind::Memory => {
                let address = self.address_of(instruction);
                self.load(address, operand_size(instruction, operand))
            }
            _ => self.fresh(),
        }
    }

    fn load(&mut self, address: Option<u64>, size: u64) -> Value {
        let value = address.and_then(|address| self.cell(Cell::memory(address, size)));
        value.unwrap_or_else(|| self.fresh())
    }

    /// To the first operand.
    fn write(&mut self, instruction: &Instruction, size: u64, value: Value) {
        let value = match value {
            Value::Known(value) => Value::Known(cut(value, size)),
            data => data,
        };
        match instruction.op0_kind() {
            OpKind::Register if instruction.op0_register().is_gpr() => {
                let cell = Cell::register(instruction.op0_register());
                let number = number_of(instruction.op0_register());
                self.registers[number] = match (self.registers[number], value) {
                    (Value::Known(old), Value::Known(new)) if size < 4 => {
                        let shift = 8 * cell.start();
                        Value::Known(old & !(cut(u64::MAX, size) << shift) | new << shift)
                    }
                    _ if cell.start() > 0 => self.fresh(),
                    _ => value,
                };
            }
            OpKind::Memory => {
                let address = self.address_of(instruction);
                self.store(address, value);
            }
            _ => {}
        }
    }

    fn store(&mut self, address: Option<u64>, value: Value) {
        let Some(address) = address else { return };
        self.memory.retain(|entry| entry.0 != address);
        self.memory.push((address, value));
    }
}

fn memory_operand(instruction: &Instruction) -> u32 {
    (0..instruction.op_count())
        .find(|&operand| instruction.op_kind(operand) == OpKind::Memory)
        .unwrap_or(0)
}

fn extended(value: Value, size: u64) -> Value {
    match value {
        Value::Known(value) => Value::Known(signed(value, size) as u64),
        data => data,
    }
}
