//! Straight stretches of code, decoded once.

use crate::code::{Code, READ_SIZE, View, kernel::LINE_BITS};
use crate::memo::Memo;
use iced_x86::{Decoder, DecoderError, DecoderOptions, FlowControl, Instruction, Mnemonic};
use rustc_hash::FxHashSet;
use std::sync::Arc;

/// Keeps counts small, and a block's bytes near its start.
const MAX_INSTRUCTIONS: u8 = 64;

/// How a block ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Branch {
    /// It doesn't: the block was only cut.
    None,
    /// A conditional jump.
    Conditional,
    /// A jump to a fixed address.
    Jump,
    /// A call of a fixed address.
    Call,
    /// A jump through a register or memory.
    IndirectJump,
    /// A call through a register or memory.
    IndirectCall,
    /// A near return.
    Return,
    /// SYSCALL, INT and other far calls.
    FarCall,
    /// SYSRET and other far returns and jumps.
    FarReturn,
    /// IRET, ERETS and ERETU.
    InterruptReturn,
    /// A write to CR3, which may turn tracing off.
    PageSwitch,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Block {
    pub address: u64,
    /// Of a direct branch.
    pub target: u64,
    pub bytes: u16,
    pub instructions: u8,
    pub branch: Branch,
    /// Where its instructions' lengths are kept.
    lengths: u32,
}

impl Block {
    pub fn end(&self) -> u64 {
        self.address.wrapping_add(self.bytes.into())
    }

    /// Where its direct branch leads.
    #[inline]
    pub fn next(&self, taken: bool) -> u64 {
        std::hint::select_unpredictable(taken, self.target, self.end())
    }
}

pub(crate) struct Blocks {
    code: Arc<Code>,
    view: View,
    /// Decoding an instruction costs a hundred times what looking up its block does.
    known: Memo<(u64, u32), Block>,
    lengths: Vec<u8>,
    /// The lines of kernel text that `known` rests on, if that text ever changes.
    lines: FxHashSet<u64>,
}

impl Blocks {
    pub fn new(code: &Arc<Code>) -> Self {
        let (known, lengths, lines) = Default::default();
        Self { code: code.clone(), view: View::default(), known, lengths, lines }
    }

    pub fn view(&self) -> View {
        self.view
    }

    /// Returns whether code that was decoded differs in the new view. Then every block is
    /// forgotten, and the caller must forget what it made of them.
    pub fn set_view(&mut self, view: View) -> bool {
        let (old, new) = (self.view.version as usize, view.version as usize);
        self.view = view;
        let mut changed = self.code.kernel.pokes[old.min(new)..old.max(new)].iter();
        let is_stale = changed.any(|poke| poke.lines().any(|line| self.lines.contains(&line)));
        if is_stale {
            self.clear();
        }
        is_stale
    }

    pub fn clear(&mut self) {
        self.known.clear();
        self.lengths.clear();
        self.lines.clear();
    }

    pub fn len(&self) -> usize {
        self.known.len()
    }

    /// The block at an address; `None` if no instruction is known there.
    pub fn at(&mut self, address: u64) -> Option<Block> {
        self.after(false, address).copied()
    }

    /// The same, for a block that the last one led to, by a branch that was `taken` or not.
    #[inline(always)]
    pub fn after(&mut self, taken: bool, address: u64) -> Option<&Block> {
        let key = (address, self.view.tag(address));
        let index = match self.known.find_by_way(taken, &key) {
            Some(index) => index,
            None => self.decode(address, u64::MAX).map(|block| self.known.add(key, block))?,
        };
        Some(self.known.value(index))
    }

    pub fn addresses(&self, block: &Block) -> impl Iterator<Item = u64> + use<'_> {
        let lengths = &self.lengths[block.lengths as usize..][..block.instructions.into()];
        lengths.iter().scan(block.address, |next, &length| {
            Some(std::mem::replace(next, next.wrapping_add(length.into())))
        })
    }

    /// The first instructions of a block.
    #[inline]
    pub fn head(&self, block: &Block, instructions: u8) -> Block {
        if instructions == block.instructions {
            return *block;
        }
        let Some(end) = self.addresses(block).nth(instructions.into()) else { return *block };
        let bytes = end.wrapping_sub(block.address) as u16;
        Block { instructions, bytes, branch: Branch::None, ..*block }
    }

    /// Decodes a block that starts no instruction at or past `limit`, and doesn't keep it.
    #[cold]
    pub fn decode(&mut self, address: u64, limit: u64) -> Option<Block> {
        let lengths = self.lengths.len() as u32;
        let mut block =
            Block { address, target: 0, bytes: 0, instructions: 0, branch: Branch::None, lengths };
        let is_open = |block: &Block| {
            let has_room = block.instructions < MAX_INSTRUCTIONS && block.end() < limit;
            block.instructions == 0 || has_room && block.branch == Branch::None
        };
        let mut buffer = [0; READ_SIZE];
        while is_open(&block) {
            let (start, before) = (block.end(), block.instructions);
            let known = self.code.read(self.view, start, &mut buffer);
            let bitness = if crate::code::is_kernel(start) { 64 } else { self.view.bitness() };
            let mut decoder = Decoder::with_ip(bitness, &buffer[..known], start, OPTIONS);
            while is_open(&block) {
                let Some((length, branch, target)) = next(&mut decoder, &buffer[..known]) else {
                    break;
                };
                self.lengths.push(length);
                (block.branch, block.target) = (branch, target);
                block.bytes += u16::from(length);
                block.instructions += 1;
            }
            if block.instructions == before {
                break;
            }
        }
        if !self.code.kernel.pokes.is_empty() {
            self.lines.extend(address >> LINE_BITS..=block.end() >> LINE_BITS);
        }
        (block.instructions > 0).then_some(block)
    }
}

/// The CPU has already decided that what it ran was valid.
const OPTIONS: u32 = DecoderOptions::NO_INVALID_CHECK;

/// The length, branch and target of the decoder's next instruction.
fn next(decoder: &mut Decoder<'_>, bytes: &[u8]) -> Option<(u8, Branch, u64)> {
    let (position, address) = (decoder.position(), decoder.ip());
    let instruction = decoder.decode();
    if decoder.last_error() == DecoderError::None {
        return Some((
            instruction.len() as u8,
            branch_of(&instruction),
            instruction.near_branch_target(),
        ));
    }
    let (length, branch) = too_new(&bytes[position..], decoder.bitness())?;
    decoder.set_position(position + usize::from(length)).ok()?;
    decoder.set_ip(address.wrapping_add(length.into()));
    Some((length, branch, 0))
}

/// The instructions that kernels use and iced-x86 doesn't know.
fn too_new(bytes: &[u8], bitness: u32) -> Option<(u8, Branch)> {
    match bytes {
        // JMPABS holds its target, yet is traced like an indirect jump.
        [0xd5, 0x00..=0x07 | 0x10..=0x77, 0xa1, ..] if bitness == 64 => {
            Some((11, Branch::IndirectJump))
        }
        // RDMSR and WRMSRNS with an immediate.
        [0xc4, map, 0x7a | 0x7b, 0xf6, 0xc0..=0xc7, ..] if map & 0x1f == 7 => {
            Some((9, Branch::None))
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
        Mov if instruction.op0_register() == iced_x86::Register::CR3 => Branch::PageSwitch,
        _ if instruction.flow_control() == FlowControl::ConditionalBranch => Branch::Conditional,
        _ => Branch::None,
    }
}
