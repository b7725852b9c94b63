//! What a conditional instruction looked at.

use super::operands::size;
use super::values::{Value, exact};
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
        let shift = 64 - 8 * size(&self.instruction, 0).clamp(1, 8);
        let (a, b) = match (self.instruction.mnemonic(), exact(a)? << shift, exact(b)? << shift) {
            (Mnemonic::Cmp, a, b) => (a, b),
            (Mnemonic::Test, a, b) => (a & b, 0),
            _ => return None,
        };
        let (unsigned, signed) = (a.cmp(&b), (a as i64).cmp(&(b as i64)));
        Some(match condition {
            ConditionCode::e => a == b,
            ConditionCode::ne => a != b,
            ConditionCode::b => unsigned.is_lt(),
            ConditionCode::be => unsigned.is_le(),
            ConditionCode::a => unsigned.is_gt(),
            ConditionCode::ae => unsigned.is_ge(),
            ConditionCode::l => signed.is_lt(),
            ConditionCode::le => signed.is_le(),
            ConditionCode::g => signed.is_gt(),
            ConditionCode::ge => signed.is_ge(),
            ConditionCode::s => (a.wrapping_sub(b) as i64) < 0,
            ConditionCode::ns => (a.wrapping_sub(b) as i64) >= 0,
            _ => return None,
        })
    }

    /// Whether it asks if a value is this very number, as in `if (err == -EAGAIN)`.
    pub fn asks_for(&self, errno: u32) -> bool {
        let is_it = |value: &Value| matches!(&value[..], [only] if only.errno() == Some(errno));
        self.instruction.mnemonic() == Mnemonic::Cmp && self.operands.get(1).is_some_and(is_it)
    }
}
