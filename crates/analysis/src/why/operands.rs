//! What an instruction reads and writes.

use iced_x86::{ConditionCode, Instruction, InstructionInfoFactory, OpAccess, OpKind, Register};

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

/// A conditional move, or a `set`.
pub fn is_picked_by_flags(instruction: &Instruction) -> bool {
    instruction.condition_code() != ConditionCode::None
        && instruction.flow_control() == iced_x86::FlowControl::Next
}

/// The whole general registers that an instruction may change.
pub fn written(info: &mut InstructionInfoFactory, instruction: &Instruction) -> Vec<Register> {
    let used = info.info(instruction).used_registers().iter();
    let written = used.filter(|used| used.register().is_gpr() && is_write(used.access()));
    written.map(|used| used.register().full_register()).collect()
}

pub fn is_write(access: OpAccess) -> bool {
    matches!(
        access,
        OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite
    )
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
