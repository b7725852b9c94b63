//! What an instruction reads and writes.

use super::walk::cell::{Cell, Home, outputs};
use iced_x86::{Instruction, InstructionInfoFactory, OpKind, Register};

/// The registers that a callee may change.
pub const SCRATCH: [Register; 9] = [
    Register::RAX,
    Register::RCX,
    Register::RDX,
    Register::RSI,
    Register::RDI,
    Register::R8,
    Register::R9,
    Register::R10,
    Register::R11,
];

/// The numbers of the general registers that an instruction may change.
pub fn written(info: &mut InstructionInfoFactory, instruction: &Instruction) -> Vec<usize> {
    let number = |cell: Cell| match cell.home {
        Home::Register { number, .. } => Some(number),
        Home::Memory(_) => None,
    };
    outputs(info, instruction).into_iter().filter_map(number).collect()
}

pub fn is_followed(register: Register) -> bool {
    register.is_gpr()
        && !matches!(register, Register::AH | Register::BH | Register::CH | Register::DH)
}

pub fn size(instruction: &Instruction, operand: u32) -> usize {
    match instruction.op_kind(operand) {
        OpKind::Register => instruction.op_register(operand).size(),
        _ => instruction.memory_size().size(),
    }
}
