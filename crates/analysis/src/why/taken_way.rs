//! One function's run, gone through again with only what its own code tells. That finds the points
//! at which it could have gone another way.

use super::replay::Replay;
use super::walk::arithmetic::{condition_of, errno_in, is_conditional_move, opposite};
use super::walk::cell::{Cell, number_of};
use super::walk::keeps_registers;
use super::walk::machine::{Data, Fact, Machine, Value};
use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};
use std::collections::VecDeque;

/// Only so many of a function's last chances are kept.
const MAX_CHANCES: usize = 200;
/// Each register starts with a made-up address of its own, this far from the next.
const ADDRESS_SPACING: u64 = 1 << 40;

/// A conditional step that could have turned out the other way.
pub struct Chance {
    pub step: usize,
    pub was_met: bool,
    /// Whether it tested a variable that the function itself had set to 0.
    pub is_settled: bool,
    /// Before the step.
    pub machine: Machine,
}

/// What is known of the values that decided the way.
#[derive(Clone, Copy)]
pub struct Clues {
    pub errno: u32,
    /// A step that picked the errno by the flags, and whether its condition is taken to have been met.
    pub pick: Option<(usize, bool)>,
}

pub struct TakenWay {
    /// In order, and only the last for each instruction and direction.
    pub chances: VecDeque<Chance>,
    /// Whether it went on after a fault. No earlier branch chose the way from there.
    pub has_faulted: bool,
    /// After the last step.
    pub machine: Machine,
    /// The stack slots that no callee can reach.
    pub spills: Vec<u64>,
    /// Where the errno was last stored outside the stack.
    pub stored_at: Option<u64>,
    /// The lowest address on the stack that was taken. Compilers put the spills below such variables.
    lowest_variable: u64,
    clues: Clues,
    info: InstructionInfoFactory,
}

impl TakenWay {
    /// Of a frame's steps before `end`.
    pub fn new(replay: &Replay<'_>, frame: usize, end: usize, clues: Clues) -> Self {
        let unknown = |number: usize| {
            let address = (number as u64 + 1) * ADDRESS_SPACING;
            Value::Data(Data { id: address, hint: Some(address), fact: Fact::Nothing })
        };
        let mut way = Self {
            chances: VecDeque::new(),
            has_faulted: false,
            machine: Machine::new(std::array::from_fn(unknown), Vec::new()),
            spills: Vec::new(),
            stored_at: None,
            lowest_variable: u64::MAX,
            clues,
            info: InstructionInfoFactory::new(),
        };
        for step in replay.steps_of(frame).take_while(|&step| step < end) {
            if replay.fixups.iter().any(|fixup| fixup.step == step) {
                way.chances.clear();
                way.has_faulted = true;
            }
            way.run(replay, step);
        }
        way
    }

    /// Whether a cell holds the errno at the end.
    pub fn ends_with_errno_in(&self, cell: Cell) -> bool {
        holds(&self.machine, cell, self.clues.errno)
    }

    fn run(&mut self, replay: &Replay<'_>, step: usize) {
        let executed = &replay.steps[step];
        let instruction = &executed.instruction;
        match instruction.flow_control() {
            FlowControl::ConditionalBranch => self.meet(replay, step, executed.block.taken),
            FlowControl::Call | FlowControl::IndirectCall => {
                let callee =
                    replay.trace.symbol(executed.block.view, instruction.near_branch_target());
                if !callee.is_some_and(|callee| keeps_registers(callee.name)) {
                    self.machine.call(&self.spills);
                }
            }
            FlowControl::Next => self.compute(replay, step),
            _ => {}
        }
    }

    fn compute(&mut self, replay: &Replay<'_>, step: usize) {
        let instruction = &replay.steps[step].instruction;
        let mut is_met = false;
        if let Some(condition) = condition_of(instruction) {
            let Some(guessed) = self.machine.meets(condition).or(self.guess(instruction, step))
            else {
                return self.machine.forget_outputs(&mut self.info, instruction);
            };
            is_met = guessed;
            self.meet(replay, step, is_met);
        }
        let address = self.machine.address_of(instruction);
        self.machine.run(&mut self.info, instruction, is_met);
        self.note_addresses(instruction, address);
    }

    /// Whether a condition was met, going by the errno that came of it.
    fn guess(&self, instruction: &Instruction, step: usize) -> Option<bool> {
        if let Some((pick, was_met)) = self.clues.pick
            && pick == step
        {
            return Some(was_met);
        }
        let has_errno = |operand| {
            instruction.op_kind(operand) == OpKind::Register
                && holds(
                    &self.machine,
                    Cell::register(instruction.op_register(operand)),
                    self.clues.errno,
                )
        };
        let is_on_one_side = is_conditional_move(instruction) && has_errno(0) != has_errno(1);
        if is_on_one_side { Some(has_errno(1)) } else { None }
    }

    fn meet(&mut self, replay: &Replay<'_>, step: usize, was_met: bool) {
        let instruction = &replay.steps[step].instruction;
        let Some(condition) = condition_of(instruction) else { return };
        let is_settled = self.machine.meets(condition) == Some(was_met);
        let test = replay.steps[step].test.as_deref();
        if is_settled && !test.is_some_and(|test| test.looks_at_zero()) {
            return;
        }
        self.chances.retain(|other| {
            other.was_met != was_met
                || replay.steps[other.step].instruction.ip() != instruction.ip()
        });
        if self.chances.len() == MAX_CHANCES {
            self.chances.pop_front();
        }
        self.chances.push_back(Chance { step, was_met, is_settled, machine: self.machine.clone() });
        self.machine.assume(if was_met { condition } else { opposite(condition) });
    }

    fn note_spill(&mut self, address: u64) {
        if address < self.lowest_variable && !self.spills.contains(&address) {
            self.spills.push(address);
        }
    }

    /// `address` is that of the instruction's memory operand.
    fn note_addresses(&mut self, instruction: &Instruction, address: Option<u64>) {
        let stack = (number_of(Register::RSP) as u64 + 1) * ADDRESS_SPACING;
        let is_on_stack = |address: u64| address.abs_diff(stack) < ADDRESS_SPACING / 2;
        match (instruction.mnemonic(), instruction.op0_kind(), address) {
            (Mnemonic::Mov, OpKind::Memory, Some(address)) => {
                if is_on_stack(address) {
                    self.note_spill(address);
                } else if self.ends_with_errno_in(Cell::memory(address, 4)) {
                    self.stored_at = Some(address);
                }
            }
            (Mnemonic::Lea | Mnemonic::Mov, OpKind::Register, _)
                if is_variable_pointer(instruction) =>
            {
                let pointer = self.machine.cell(Cell::register(instruction.op0_register()));
                if let Some(Value::Data(Data { hint: Some(address), .. })) = pointer
                    && is_on_stack(address)
                {
                    self.lowest_variable = self.lowest_variable.min(address);
                    self.spills.retain(|&spill| spill < address);
                }
            }
            _ => {}
        }
    }
}

/// Whether an instruction writes a register that could point to a variable, and not to the frame.
fn is_variable_pointer(instruction: &Instruction) -> bool {
    instruction.op0_register().is_gpr64() && instruction.op0_register() != Register::RSP
}

pub fn holds(machine: &Machine, cell: Cell, errno: u32) -> bool {
    matches!(machine.cell(cell.low(4)), Some(Value::Known(value)) if errno_in(value, 4) == Some(errno))
}
