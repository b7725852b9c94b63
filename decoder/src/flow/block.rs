//! Blocks: instructions up to the next branch, decoded once and linked to those that follow them.

use crate::code::Code;
use crate::code::change::LINE_BITS;
use crate::code::elf::READ_SIZE;
use crate::disassembly::{Decoded, Disassembler};
use crate::memo::make_room;
use crate::model::{Branch, View, is_kernel};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::RangeInclusive;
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
    pub id: BlockId,
}

pub(crate) type BlockId = u32;
const NO_BLOCK: BlockId = BlockId::MAX;

/// The way to an address from the block before it, along which the cache needs no search.
#[derive(Clone, Copy)]
pub(crate) struct Edge {
    pub to: u64,
    /// An index into the cache's links, or else [`NO_BLOCK`].
    link: u32,
}

#[inline(always)]
fn link_of(from: BlockId, taken: bool) -> u32 {
    from << 1 | u32::from(taken)
}

impl Edge {
    /// From anywhere.
    pub fn to(address: u64) -> Self {
        Self { to: address, link: NO_BLOCK }
    }

    /// To a block's direct target, or else to its end, which is also where a call returns to.
    #[inline]
    pub fn from(block: &CodeBlock, taken: bool) -> Self {
        Self { to: block.next(taken), link: link_of(block.id, taken) }
    }
}

/// A block in the cache. `extra` is what the cache's user has to say about it.
pub(crate) struct KnownBlock<Extra> {
    pub block: CodeBlock,
    pub extra: Extra,
}

impl CodeBlock {
    pub fn end(&self) -> u64 {
        self.address.wrapping_add(self.bytes.into())
    }

    fn lines(&self) -> RangeInclusive<u64> {
        self.address >> LINE_BITS..=self.end() >> LINE_BITS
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

/// Decoding an instruction costs a hundred times what looking up its block does.
pub(crate) struct BlockCache<Extra = ()> {
    code: Arc<Code>,
    view: View,
    ids: FxHashMap<CodeAddress, BlockId>,
    /// By id.
    known: Vec<KnownBlock<Extra>>,
    /// Two for each block: those at its end and at its target, once the flow has gone there. Each step of a
    /// walk waits for the last one's link, so they lie close together.
    links: Vec<BlockId>,
    /// Where the last walk ended, and so where the next often starts.
    last_edge: Edge,
    /// The lengths of all instructions, and by id where those of a block start.
    lengths: Vec<u8>,
    first_lengths: Vec<u32>,
    /// The lines of text in which code was missing, and those that the first `blocks_in_lines` were
    /// decoded from. The others are added when the code changes, which it mostly never does.
    lines: FxHashSet<u64>,
    blocks_in_lines: usize,
}

impl BlockCache {
    /// The block at an address; `None` if no instruction is known there.
    pub fn at(&mut self, address: u64) -> Option<CodeBlock> {
        self.along(Edge::to(address)).copied()
    }

    #[inline(always)]
    pub fn along(&mut self, edge: Edge) -> Option<&CodeBlock> {
        let id = self.find(edge).or_else(|| self.add(edge, u64::MAX, |_| ()))?;
        Some(&self.get(id)?.block)
    }
}

impl<Extra> BlockCache<Extra> {
    pub fn new(code: &Arc<Code>) -> Self {
        Self {
            code: code.clone(),
            view: View::default(),
            ids: FxHashMap::default(),
            known: Vec::new(),
            links: Vec::new(),
            last_edge: Edge::to(0),
            lengths: Vec::new(),
            first_lengths: Vec::new(),
            lines: FxHashSet::default(),
            blocks_in_lines: 0,
        }
    }

    pub fn view(&self) -> View {
        self.view
    }

    #[inline(always)]
    pub fn code_address(&self, address: u64) -> CodeAddress {
        CodeAddress { tag: self.view.tag(address), address }
    }

    /// Returns whether code that was decoded differs in the new view. Then its blocks are forgotten,
    /// and the caller must forget what it made of any block.
    pub fn set_view(&mut self, view: View) -> bool {
        let (old, new) = (self.view.version as usize, view.version as usize);
        (self.view, self.last_edge) = (view, Edge::to(0));
        let changes = &self.code.kernel.history.changes[old.min(new)..old.max(new)];
        if changes.is_empty() {
            return false;
        }
        let listed = std::mem::replace(&mut self.blocks_in_lines, self.known.len());
        self.lines.extend(self.known[listed..].iter().flat_map(|known| known.block.lines()));
        let stale: FxHashSet<_> =
            changes.iter().flat_map(|change| change.touched(&self.lines)).collect();
        if stale.is_empty() {
            return false;
        }
        // Going forward, changes may come in thousands, and each would search all blocks.
        if new < old {
            self.forget(&stale)
        } else {
            self.clear()
        }
        true
    }

    /// Makes the blocks in these lines unreachable. The others keep their ids.
    fn forget(&mut self, stale: &FxHashSet<u64>) {
        let is_stale =
            |known: &KnownBlock<Extra>| known.block.lines().any(|line| stale.contains(&line));
        let are_stale: Vec<_> = self.known.iter().map(is_stale).collect();
        self.ids.retain(|_, id| !are_stale[*id as usize]);
        for link in self.links.iter_mut().filter(|to| are_stale.get(**to as usize) == Some(&true)) {
            *link = NO_BLOCK;
        }
        self.lines.retain(|line| !stale.contains(line));
    }

    pub fn clear(&mut self) {
        self.ids.clear();
        self.known.clear();
        self.links.clear();
        self.last_edge = Edge::to(0);
        self.first_lengths.clear();
        self.lengths.clear();
        self.lines.clear();
        self.blocks_in_lines = 0;
    }

    pub fn len(&self) -> usize {
        self.known.len()
    }

    #[inline(always)]
    pub fn get(&self, id: BlockId) -> Option<&KnownBlock<Extra>> {
        self.known.get(id as usize)
    }

    /// The block at the end or at the target of another. If the flow has yet to go that way, no block has the id.
    #[inline(always)]
    pub fn next(&self, id: BlockId, taken: bool) -> BlockId {
        self.linked(Edge { to: 0, link: link_of(id, taken) })
    }

    /// Likewise for an edge.
    #[inline(always)]
    pub fn linked(&self, edge: Edge) -> BlockId {
        self.links.get(edge.link as usize).copied().unwrap_or(NO_BLOCK)
    }

    /// The block that an edge leads to, if it is in the cache.
    #[inline(always)]
    pub fn find(&mut self, edge: Edge) -> Option<BlockId> {
        match self.linked(edge) {
            NO_BLOCK => self.search(edge),
            linked => Some(linked),
        }
    }

    /// Where a walk starts.
    pub fn edge_to(&self, address: u64) -> Edge {
        if self.last_edge.to == address { self.last_edge } else { Edge::to(address) }
    }

    /// Notes where a walk ended, unless that is inside a block.
    pub fn end_walk(&mut self, edge: Edge) {
        if self
            .get(edge.link / 2)
            .is_some_and(|from| from.block.next(edge.link % 2 == 1) == edge.to)
        {
            self.last_edge = edge;
        }
    }

    #[inline(never)]
    fn search(&mut self, edge: Edge) -> Option<BlockId> {
        let id = *self.ids.get(&self.code_address(edge.to))?;
        self.link(edge, id);
        Some(id)
    }

    /// The kernel's blocks serve all processes, so none of them may lead to one process's code.
    fn link(&mut self, edge: Edge, to: BlockId) {
        if let Some(from) = self.get(edge.link / 2)
            && is_kernel(from.block.address) == is_kernel(edge.to)
        {
            self.links[edge.link as usize] = to;
        }
    }

    /// Decodes the block that an edge leads to, which is not in the cache, and keeps it. It starts
    /// no instruction at or past `limit`.
    #[cold]
    pub fn add(
        &mut self,
        edge: Edge,
        limit: u64,
        extra: impl FnOnce(&CodeBlock) -> Extra,
    ) -> Option<BlockId> {
        let first_length = self.lengths.len() as u32;
        let mut block = self.decode(edge.to, limit)?;
        block.id = self.known.len() as BlockId;
        self.ids.insert(self.code_address(edge.to), block.id);
        self.first_lengths.push(first_length);
        make_room(&mut self.known);
        self.known.push(KnownBlock { block, extra: extra(&block) });
        self.links.extend([NO_BLOCK; 2]);
        self.link(edge, block.id);
        Some(block.id)
    }

    /// Of a block in the cache, or of its head.
    fn lengths_of(&self, block: &CodeBlock) -> &[u8] {
        &self.lengths[self.first_lengths[block.id as usize] as usize..][..block.instructions.into()]
    }

    pub fn addresses(&self, block: &CodeBlock) -> impl Iterator<Item = u64> + use<'_, Extra> {
        self.lengths_of(block).iter().scan(block.address, |next, &length| {
            Some(std::mem::replace(next, next.wrapping_add(length.into())))
        })
    }

    pub fn last_address(&self, block: &CodeBlock) -> u64 {
        block.end().wrapping_sub(self.lengths_of(block).last().map_or(0, |&length| length.into()))
    }

    /// The first instructions of a block. A run ends with them, so no edge leads on from there.
    #[inline]
    pub fn head(&self, block: &CodeBlock, instructions: u8) -> CodeBlock {
        if instructions == block.instructions {
            return *block;
        }
        let Some(end) = self.addresses(block).nth(instructions.into()) else { return *block };
        let bytes = end.wrapping_sub(block.address) as u16;
        CodeBlock { instructions, bytes, branch: Branch::None, ..*block }
    }

    fn decode(&mut self, address: u64, limit: u64) -> Option<CodeBlock> {
        let mut block = CodeBlock {
            address,
            target: 0,
            bytes: 0,
            instructions: 0,
            branch: Branch::None,
            id: NO_BLOCK,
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
        if block.instructions == 0 && !self.code.kernel.history.changes.is_empty() {
            self.lines.extend(block.lines());
        }
        (block.instructions > 0).then_some(block)
    }
}
