//! Blocks: instructions up to the next branch, decoded once and cached.

use crate::code::Code;
use crate::code::change::LINE_BITS;
use crate::code::elf::READ_SIZE;
use crate::disassembly::{Decoded, Disassembler};
use crate::memo::Memo;
use crate::model::{Branch, View};
use rustc_hash::FxHashSet;
use std::sync::Arc;

/// Keeps counts small, and a block's bytes near its start.
const MAX_INSTRUCTIONS: u8 = 64;

#[derive(Clone, Copy, Debug)]
pub(crate) struct CodeBlock {
    pub address: u64,
    /// The target, if it ends in a direct branch.
    pub target: u64,
    pub bytes: u16,
    pub instructions: u8,
    pub branch: Branch,
    /// Where the cache keeps its instructions' lengths.
    lengths: u32,
}

impl CodeBlock {
    pub fn end(&self) -> u64 {
        self.address.wrapping_add(self.bytes.into())
    }

    /// Whether it pushes onto the CPU's return stack. A call of the next instruction doesn't: code
    /// makes one only to read its own address.
    pub fn pushes(&self) -> bool {
        self.branch == Branch::IndirectCall
            || self.branch == Branch::Call && self.target != self.end()
    }

    /// Where its direct branch leads.
    #[inline]
    pub fn next(&self, taken: bool) -> u64 {
        std::hint::select_unpredictable(taken, self.target, self.end())
    }
}

/// An address, with the [tag](View::tag) that tells whose code lies there.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct CodeAddress {
    pub tag: u32,
    pub address: u64,
}

pub(crate) struct BlockCache {
    code: Arc<Code>,
    view: View,
    /// Decoding an instruction costs a hundred times what looking up its block does.
    known: Memo<CodeAddress, CodeBlock>,
    lengths: Vec<u8>,
    /// The lines of kernel text that `known` was decoded from. Only kept if there are text pokes.
    lines: FxHashSet<u64>,
}

impl BlockCache {
    pub fn new(code: &Arc<Code>) -> Self {
        Self {
            code: code.clone(),
            view: View::default(),
            known: Memo::default(),
            lengths: Vec::new(),
            lines: FxHashSet::default(),
        }
    }

    pub fn view(&self) -> View {
        self.view
    }

    #[inline(always)]
    pub fn code_address(&self, address: u64) -> CodeAddress {
        CodeAddress { tag: self.view.tag(address), address }
    }

    /// Returns whether code that was decoded differs in the new view. Then every block is
    /// forgotten, and the caller must forget what it made of them.
    pub fn set_view(&mut self, view: View) -> bool {
        let (old, new) = (self.view.version as usize, view.version as usize);
        self.view = view;
        let mut changed = self.code.kernel.history.changes[old.min(new)..old.max(new)].iter();
        let is_stale = changed.any(|change| change.touches(&self.lines));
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
    pub fn at(&mut self, address: u64) -> Option<CodeBlock> {
        self.after(false, address).copied()
    }

    /// The same, for a block that the last one led to, by a branch that was `taken` or not.
    #[inline(always)]
    pub fn after(&mut self, taken: bool, address: u64) -> Option<&CodeBlock> {
        let key = self.code_address(address);
        let index = match self.known.find_after_branch(taken, &key) {
            Some(index) => index,
            None => self.decode(address, u64::MAX).map(|block| self.known.add(key, block))?,
        };
        Some(self.known.value(index))
    }

    pub fn addresses(&self, block: &CodeBlock) -> impl Iterator<Item = u64> + use<'_> {
        let lengths = &self.lengths[block.lengths as usize..][..block.instructions.into()];
        lengths.iter().scan(block.address, |next, &length| {
            Some(std::mem::replace(next, next.wrapping_add(length.into())))
        })
    }

    /// The first instructions of a block.
    #[inline]
    pub fn head(&self, block: &CodeBlock, instructions: u8) -> CodeBlock {
        if instructions == block.instructions {
            return *block;
        }
        let Some(end) = self.addresses(block).nth(instructions.into()) else { return *block };
        let bytes = end.wrapping_sub(block.address) as u16;
        CodeBlock { instructions, bytes, branch: Branch::None, ..*block }
    }

    /// Decodes a block that starts no instruction at or past `limit`, and doesn't keep it.
    #[cold]
    pub fn decode(&mut self, address: u64, limit: u64) -> Option<CodeBlock> {
        let lengths = self.lengths.len() as u32;
        let mut block = CodeBlock {
            address,
            target: 0,
            bytes: 0,
            instructions: 0,
            branch: Branch::None,
            lengths,
        };
        let is_open = |block: &CodeBlock| {
            let has_room = block.instructions < MAX_INSTRUCTIONS && block.end() < limit;
            block.instructions == 0 || has_room && block.branch == Branch::None
        };
        let mut buffer = [0; READ_SIZE];
        while is_open(&block) {
            let (start, before) = (block.end(), block.instructions);
            let known = self.code.read(self.view, start, &mut buffer);
            let mut disassembler = Disassembler::new(self.view, start, &buffer[..known]);
            while is_open(&block) {
                let Decoded { instruction, branch } = disassembler.decode();
                let Some(branch) = branch else { break };
                self.lengths.push(instruction.len() as u8);
                block.branch = branch;
                block.target = instruction.near_branch_target();
                block.bytes += instruction.len() as u16;
                block.instructions += 1;
            }
            if block.instructions == before {
                break;
            }
        }
        if !self.code.kernel.history.changes.is_empty() {
            self.lines.extend(address >> LINE_BITS..=block.end() >> LINE_BITS);
        }
        (block.instructions > 0).then_some(block)
    }
}
