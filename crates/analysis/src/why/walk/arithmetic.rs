//! What instructions compute, and which conditions hold after them. The log has no flags.

use iced_x86::{ConditionCode, FlowControl, Instruction, Mnemonic, OpKind};
use ptslice_decoder::syscall;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    ShiftSigned,
    Negate,
    Not,
    /// Any other instruction.
    Other(Mnemonic),
}

impl Operator {
    /// `inc` and `dec` add and subtract a 1 that is not among their operands.
    pub fn of(mnemonic: Mnemonic) -> Self {
        match mnemonic {
            Mnemonic::Add | Mnemonic::Inc | Mnemonic::Xadd => Self::Add,
            Mnemonic::Sub | Mnemonic::Dec | Mnemonic::Cmp => Self::Subtract,
            Mnemonic::Imul | Mnemonic::Mul => Self::Multiply,
            Mnemonic::And | Mnemonic::Test => Self::And,
            Mnemonic::Or => Self::Or,
            Mnemonic::Xor => Self::Xor,
            Mnemonic::Shl | Mnemonic::Sal | Mnemonic::Shlx => Self::ShiftLeft,
            Mnemonic::Shr | Mnemonic::Shrx => Self::ShiftRight,
            Mnemonic::Sar | Mnemonic::Sarx => Self::ShiftSigned,
            Mnemonic::Neg => Self::Negate,
            Mnemonic::Not => Self::Not,
            other => Self::Other(other),
        }
    }

    /// On operands of `size` bytes. An operator with one operand ignores `right`.
    pub fn apply(self, left: u64, right: u64, size: u64) -> Option<u64> {
        let count = right & if size == 8 { 63 } else { 31 };
        let result = match self {
            Self::Add => left.wrapping_add(right),
            Self::Subtract => left.wrapping_sub(right),
            Self::Multiply => left.wrapping_mul(right),
            Self::And => left & right,
            Self::Or => left | right,
            Self::Xor => left ^ right,
            Self::ShiftLeft => left << count,
            Self::ShiftRight => cut(left, size) >> count,
            Self::ShiftSigned => (signed(left, size) >> count) as u64,
            Self::Negate => left.wrapping_neg(),
            Self::Not => !left,
            Self::Other(_) => return None,
        };
        Some(cut(result, size))
    }

    /// Whether a condition holds after it. `None` if that isn't worked out here.
    pub fn meets(self, condition: ConditionCode, left: u64, right: u64, size: u64) -> Option<bool> {
        use ConditionCode::{a, ae, b, be, e, g, ge, l, le, ne, no, ns, o, s};
        let result = self.apply(left, right, size)?;
        let (is_zero, is_negative) = (result == 0, signed(result, size) < 0);
        let (carry, is_less) = match self {
            Self::Subtract => {
                (cut(left, size) < cut(right, size), signed(left, size) < signed(right, size))
            }
            Self::Add => {
                let sum = i128::from(signed(left, size)) + i128::from(signed(right, size));
                (result < cut(left, size), sum < 0)
            }
            Self::Negate => (!is_zero, signed(left, size) > 0),
            Self::And | Self::Or | Self::Xor => (false, is_negative),
            _ if matches!(condition, e | ne | s | ns) => (false, false),
            _ => return None,
        };
        match condition {
            e => Some(is_zero),
            s => Some(is_negative),
            b => Some(carry),
            be => Some(carry || is_zero),
            l => Some(is_less),
            le => Some(is_less || is_zero),
            o => Some(is_less != is_negative),
            ne | ns | ae | a | ge | g | no => {
                Some(!self.meets(opposite(condition), left, right, size)?)
            }
            _ => None,
        }
    }
}

pub fn opposite(condition: ConditionCode) -> ConditionCode {
    use ConditionCode::*;
    let pairs = [(e, ne), (s, ns), (b, ae), (be, a), (l, ge), (le, g), (o, no), (p, np)];
    let mut both_ways = pairs.into_iter().flat_map(|(one, other)| [(one, other), (other, one)]);
    both_ways.find(|&(one, _)| one == condition).map_or(condition, |(_, other)| other)
}

/// What a conditional jump, `cmov` or `set` asks of the flags. `sbb` and `adc` ask for the carry.
pub fn condition_of(instruction: &Instruction) -> Option<ConditionCode> {
    match (instruction.mnemonic(), instruction.condition_code()) {
        (Mnemonic::Sbb | Mnemonic::Adc, _) => Some(ConditionCode::b),
        (_, ConditionCode::None) => None,
        (_, condition) => Some(condition),
    }
}

pub fn is_conditional_move(instruction: &Instruction) -> bool {
    is_picked(instruction) && instruction.op_count() == 2
}

pub fn is_set(instruction: &Instruction) -> bool {
    is_picked(instruction) && instruction.op_count() == 1
}

fn is_picked(instruction: &Instruction) -> bool {
    instruction.condition_code() != ConditionCode::None
        && instruction.flow_control() == FlowControl::Next
}

/// As in `xor %eax,%eax` and `test %eax,%eax`.
pub fn has_one_register_twice(instruction: &Instruction) -> bool {
    instruction.op_count() == 2
        && instruction.op0_kind() == OpKind::Register
        && instruction.op1_kind() == OpKind::Register
        && instruction.op0_register() == instruction.op1_register()
}

/// The result of arithmetic that doesn't depend on what its destination held.
pub fn fixed_result(instruction: &Instruction) -> Option<u64> {
    let size = operand_size(instruction, 0);
    let immediate =
        if instruction.op_count() == 2 { instruction.try_immediate(1).ok() } else { None };
    match (instruction.mnemonic(), immediate.map(|value| signed(value, size))) {
        (Mnemonic::Xor | Mnemonic::Sub, _) if has_one_register_twice(instruction) => Some(0),
        (Mnemonic::And, Some(0)) => Some(0),
        (Mnemonic::Or, Some(-1)) => Some(cut(u64::MAX, size)),
        _ => None,
    }
}

/// At most 8.
pub fn operand_size(instruction: &Instruction, operand: u32) -> u64 {
    let size = match instruction.op_kind(operand) {
        OpKind::Register => instruction.op_register(operand).size(),
        _ => instruction.memory_size().size(),
    };
    if size == 0 { 8 } else { size.min(8) as u64 }
}

/// The low bytes of a value.
pub fn cut(value: u64, size: u64) -> u64 {
    value & u64::MAX >> (64 - 8 * size.clamp(1, 8))
}

pub fn signed(value: u64, size: u64) -> i64 {
    let shift = 64 - 8 * size.clamp(1, 8);
    (value << shift) as i64 >> shift
}

/// The error that an `int`, a `long` or a pointer holds.
pub fn errno_in(value: u64, size: u64) -> Option<u32> {
    match size {
        0..4 => None,
        _ if cut(value, size) >> 32 == 0 => syscall::errno_of(signed(value, 4)),
        _ => syscall::errno_of(value as i64),
    }
}
