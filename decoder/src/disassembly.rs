//! Decoding x86 instructions. The flow and every view go through here, so they read code alike.

use crate::model::{Branch, View, is_kernel};
use iced_x86::{
    Decoder, DecoderError, DecoderOptions, FlowControl, Instruction, Mnemonic, Register,
};

/// The longest that an x86 instruction can be.
pub const MAX_LENGTH: usize = 15;

/// The instruction that `bytes` start with, which ran at `address`. It is invalid if there is none.
pub fn instruction(view: View, address: u64, bytes: &[u8]) -> Instruction {
    Disassembler::new(view, address, bytes).decode().instruction
}

/// The instructions of `bytes`, which ran at `address`. Bytes that are no instruction give an
/// invalid one. So does an instruction that is too new for iced-x86, but with its true length.
pub fn instructions(view: View, address: u64, bytes: &[u8]) -> impl Iterator<Item = Instruction> {
    let mut disassembler = Disassembler::new(view, address, bytes);
    std::iter::from_fn(move || {
        if !disassembler.decoder.can_decode() {
            return None;
        }
        Some(disassembler.decode().instruction)
    })
}

pub(crate) struct Disassembler<'a> {
    decoder: Decoder<'a>,
    bytes: &'a [u8],
}

pub(crate) struct Decoded {
    pub instruction: Instruction,
    /// How Intel PT traces it; `None` if the bytes are no instruction.
    pub branch: Option<Branch>,
}

impl<'a> Disassembler<'a> {
    pub fn new(view: View, address: u64, bytes: &'a [u8]) -> Self {
        let bitness = if is_kernel(address) { 64 } else { view.bitness() };
        // The CPU has already decided that what it ran was valid.
        let options = DecoderOptions::NO_INVALID_CHECK;
        Self { decoder: Decoder::with_ip(bitness, bytes, address, options), bytes }
    }

    #[inline(always)]
    pub fn decode(&mut self) -> Decoded {
        let (position, address) = (self.decoder.position(), self.decoder.ip());
        let mut instruction = self.decoder.decode();
        if self.decoder.last_error() == DecoderError::None {
            return Decoded { instruction, branch: Some(branch_of(&instruction)) };
        }
        let too_new = too_new(&self.bytes[position..], self.decoder.bitness());
        if let Some(TooNew { length, branch }) = too_new
            && self.decoder.set_position(position + length).is_ok()
        {
            self.decoder.set_ip(address.wrapping_add(length as u64));
            instruction.set_len(length);
            instruction.set_ip(address);
            return Decoded { instruction, branch: Some(branch) };
        }
        Decoded { instruction, branch: None }
    }
}

/// An instruction that kernels use and iced-x86 doesn't know.
struct TooNew {
    length: usize,
    branch: Branch,
}

fn too_new(bytes: &[u8], bitness: u32) -> Option<TooNew> {
    match bytes {
        // JMPABS holds its target, yet is traced like an indirect jump.
        [0xd5, 0x00..=0x07 | 0x10..=0x77, 0xa1, ..] if bitness == 64 => {
            Some(TooNew { length: 11, branch: Branch::IndirectJump })
        }
        // RDMSR and WRMSRNS with an immediate.
        [0xc4, map, 0x7a | 0x7b, 0xf6, 0xc0..=0xc7, ..] if map & 0x1f == 7 => {
            Some(TooNew { length: 9, branch: Branch::None })
        }
        _ => None,
    }
}

fn branch_of(instruction: &Instruction) -> Branch {
    use Mnemonic::*;
    match instruction.mnemonic() {
        Iret | Iretd | Iretq | Erets | Eretu | Uiret => Branch::InterruptReturn,
        Syscall | Sysenter | Int | Int1 | Int3 | Into | Vmcall | Vmlaunch | Vmresume => {
            Branch::FarCall
        }
        Sysret | Sysretq | Sysexit | Sysexitq | Retf | Rsm => Branch::FarReturn,
        Ret => Branch::Return,
        Call if instruction.is_call_near() => Branch::Call,
        Call if instruction.is_call_near_indirect() => Branch::IndirectCall,
        Call => Branch::FarCall,
        Jmp if instruction.is_jmp_short_or_near() => Branch::Jump,
        Jmp if instruction.is_jmp_near_indirect() => Branch::IndirectJump,
        Jmp => Branch::FarReturn,
        Mov if instruction.op0_register() == Register::CR3 => Branch::PageSwitch,
        _ if instruction.flow_control() == FlowControl::ConditionalBranch => Branch::Conditional,
        _ => Branch::None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instruction_that_is_too_new_keeps_the_rest_in_step() {
        let wrmsrns_then_ret = b"\xc4\xe7\x7a\xf6\xc0\x48\0\0\0\xc3";
        let found = instructions(View::default(), 0x1000, wrmsrns_then_ret);
        let found: Vec<_> = found.map(|each| (each.ip(), each.len(), each.mnemonic())).collect();
        assert_eq!(found, [(0x1000, 9, Mnemonic::INVALID), (0x1009, 1, Mnemonic::Ret)]);
    }
}
