//! What a conditional instruction looked at.

use super::values::{Value, exact};
use super::walk::arithmetic::{Operator, operand_size};
use iced_x86::{ConditionCode, Instruction, Mnemonic};

/// The operands of the instruction that last set the flags.
#[derive(Clone)]
pub struct Test {
    pub operands: Vec<Value>,
    pub instruction: Instruction,
}

impl Test {
    /// Whether a condition is met, if both operands are known for sure.
    pub fn holds(&self, condition: ConditionCode) -> Option<bool> {
        let [a, b] = &self.operands[..] else { return None };
        if !matches!(self.instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test) {
            return None;
        }
        let size = operand_size(&self.instruction, 0);
        Operator::of(self.instruction.mnemonic()).meets(condition, exact(a)?, exact(b)?, size)
    }

    /// Whether the value that it examines is known to be 0.
    pub fn looks_at_zero(&self) -> bool {
        self.operands.first().and_then(exact) == Some(0)
    }

    /// Whether it asks if a value is this very number, as in `if (err == -EAGAIN)`.
    pub fn asks_for(&self, errno: u32) -> bool {
        let is_it = |value: &Value| matches!(&value[..], [only] if only.errno() == Some(errno));
        self.instruction.mnemonic() == Mnemonic::Cmp && self.operands.get(1).is_some_and(is_it)
    }
}
