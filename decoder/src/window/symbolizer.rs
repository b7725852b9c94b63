//! Blocks of code together with the function that they lie in.

use super::inlining::has_inlined_bodies;
use crate::code::Code;
use crate::flow::block::{BlockCache, BlockId, CodeAddress, CodeBlock, Edge, KnownBlock};
use crate::memo::Memo;
use crate::model::{Branch, Function, View, is_kernel};
use ptslice_kernel::roles::{Role, Roles, is_preamble, without_suffixes};
use ptslice_kernel::sampled::UNKNOWN;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

pub(crate) type FunctionId = u32;

#[derive(Clone, Copy)]
pub(crate) struct SymbolizedBlock {
    /// `None` where there is no code.
    pub block: Option<CodeBlock>,
    pub symbol: SymbolInfo,
}

/// A symbol, at the address where it ran.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct SymbolInfo {
    pub function: FunctionId,
    pub start: u64,
    end: u64,
    pub roles: Roles,
    name_hash: u64,
    /// A hash of the name without the compiler's suffixes.
    pub base_name: u64,
    /// A `.cold` part, which is still the function that jumped there.
    pub is_cold: bool,
}

impl SymbolInfo {
    fn new(function: FunctionId, name: &str, range: Range<u64>) -> Self {
        Self {
            function,
            start: range.start,
            end: range.end,
            roles: Roles::default(),
            name_hash: hash_of(name),
            base_name: base_name_hash(name),
            is_cold: name.contains(".cold"),
        }
    }

    /// A hash of an address in the symbol, which neither KASLR nor ASLR changes.
    pub fn hash_address(&self, address: u64) -> u64 {
        mix(self.name_hash ^ address.wrapping_sub(self.start) << 1)
    }
}

pub(crate) struct Symbolizer {
    code: Arc<Code>,
    pub blocks: BlockCache<Owner>,
    by_index: Memo<SymbolInfo>,
    /// By start. A function has many blocks, and searching kallsyms takes a microsecond.
    symbols: BTreeMap<CodeAddress, SymbolInfo>,
    pub functions: Vec<Arc<Function>>,
    ids: FxHashMap<FunctionKey, FunctionId>,
    /// Whether the dispatcher's switch counts as the body, because calls are inlined into it.
    pub has_inlined_bodies: bool,
}

/// The function that a block lies in.
pub(crate) struct Owner {
    /// The [hash](SymbolInfo::hash_address) of the block's end.
    pub end_hash: u64,
    /// An index, so that the blocks stay small.
    symbol: u32,
    /// Or one of the two below.
    function: FunctionId,
}

/// A thunk's jump or return, which is part of whatever function runs.
const ANY_FUNCTION: FunctionId = FunctionId::MAX;
/// A block of a thunk or a trampoline whose branch doesn't mean what it usually does.
const NO_FUNCTION: FunctionId = FunctionId::MAX - 1;

impl Owner {
    fn of(block: &CodeBlock, symbol: &SymbolInfo, index: u32) -> Self {
        let function = match (symbol.roles.has(Role::Thunk), block.branch) {
            (true, Branch::Jump | Branch::Return) => ANY_FUNCTION,
            (true, _) => NO_FUNCTION,
            _ if symbol.roles.has(Role::Trampoline) => NO_FUNCTION,
            _ => symbol.function,
        };
        Self { end_hash: symbol.hash_address(block.end()), symbol: index, function }
    }

    /// Whether the block is an ordinary part of a running function.
    #[inline(always)]
    pub fn runs_in(&self, function: FunctionId) -> bool {
        self.function == function || self.function == ANY_FUNCTION
    }
}

#[derive(PartialEq, Eq, Hash)]
struct FunctionKey {
    function: Arc<Function>,
    /// The kernel has static functions of the same name, which their addresses tell apart.
    kernel_address: Option<u64>,
}

impl Symbolizer {
    pub fn new(code: &Arc<Code>) -> Self {
        Self {
            code: code.clone(),
            blocks: BlockCache::new(code),
            by_index: Memo::default(),
            symbols: BTreeMap::new(),
            functions: Vec::new(),
            ids: FxHashMap::default(),
            has_inlined_bodies: false,
        }
    }

    /// Returns whether code that was looked at differs in the new view.
    pub fn set_view(&mut self, view: View) -> bool {
        let is_stale = self.blocks.set_view(view);
        if is_stale {
            self.symbols.clear();
        }
        is_stale
    }

    pub fn clear(&mut self) {
        self.blocks.clear();
        self.by_index.clear();
        self.symbols.clear();
    }

    pub fn len(&self) -> usize {
        self.blocks.len()
    }

    pub fn at(&mut self, address: u64) -> SymbolizedBlock {
        self.along(Edge::to(address))
    }

    #[inline]
    pub fn along(&mut self, edge: Edge) -> SymbolizedBlock {
        match self.find(edge).and_then(|id| self.get(id)) {
            Some((&block, &symbol)) => SymbolizedBlock { block: Some(block), symbol },
            // Missing code isn't cached: a text poke may add it without making the cache stale.
            None => SymbolizedBlock { block: None, symbol: self.symbol_at(edge.to) },
        }
    }

    /// The block that an edge leads to; `None` where there is no code.
    #[inline(always)]
    pub fn find(&mut self, edge: Edge) -> Option<BlockId> {
        self.blocks.find(edge).or_else(|| self.learn(edge))
    }

    #[inline(always)]
    pub fn get(&self, id: BlockId) -> Option<(&CodeBlock, &SymbolInfo)> {
        let KnownBlock { block, extra } = self.blocks.get(id)?;
        Some((block, &self.by_index[extra.symbol]))
    }

    #[cold]
    fn learn(&mut self, edge: Edge) -> Option<BlockId> {
        let mut symbol = self.symbol_at(edge.to);
        self.blocks.add(edge, symbol.end, |block| {
            let is_lone_jump = block.instructions == 1 && block.branch == Branch::IndirectJump;
            if symbol.end == u64::MAX && is_lone_jump {
                // A PLT entry, or one of the thunks against ITS, which the kernel makes without symbols.
                symbol.roles = Roles::of(&["__x86_indirect_thunk"]);
            }
            Owner::of(block, &symbol, self.by_index.id(symbol))
        })
    }

    pub fn base_name_of(&self, function: FunctionId) -> Option<u64> {
        Some(base_name_hash(&self.functions.get(function as usize)?.name))
    }

    /// Our id for each function of another symbolizer.
    pub fn adopt_functions(&mut self, other: &Self) -> Vec<FunctionId> {
        let mut ids = vec![0; other.functions.len()];
        for (FunctionKey { function, kernel_address }, &id) in &other.ids {
            ids[id as usize] =
                self.function_id(&function.name, function.module.as_deref(), *kernel_address);
        }
        ids
    }

    /// By function: its place in an order that doesn't depend on when it was met.
    pub fn function_ranks(&self) -> Vec<u32> {
        let mut all: Vec<_> = self.ids.iter().collect();
        all.sort_unstable_by_key(|(key, _)| {
            (&key.function.name, &key.function.module, key.kernel_address)
        });
        let mut ranks = vec![0; all.len()];
        all.iter().zip(0..).for_each(|(&(_, &id), rank)| ranks[id as usize] = rank);
        ranks
    }

    fn symbol_at(&mut self, address: u64) -> SymbolInfo {
        let key = self.blocks.code_address(address);
        match self.symbols.range(..=key).next_back() {
            Some((start, &symbol)) if start.tag == key.tag && address < symbol.end => symbol,
            _ => self.look_up_symbol(key),
        }
    }

    fn look_up_symbol(&mut self, at: CodeAddress) -> SymbolInfo {
        const PAGE: u64 = 4096;
        let (code, view, address) = (self.code.clone(), self.blocks.view(), at.address);
        let Some(found) = code.symbol(view, address) else {
            let function = self.function_id(UNKNOWN, code.file_name(view, address), None);
            return SymbolInfo::new(function, UNKNOWN, address & !(PAGE - 1)..u64::MAX);
        };
        let (name, start) = (best_name(&found.names), found.range.start);
        let function = self.function_id(name, found.module, is_kernel(address).then_some(start));
        let mut symbol = SymbolInfo::new(function, name, found.range.clone());
        symbol.roles = Roles::of(&found.names);
        if found.module.is_some() && !is_kernel(address) {
            symbol.roles = symbol.roles.in_user_code();
        }
        if symbol.roles.has(Role::SyscallSwitch)
            && !symbol.is_cold
            && has_inlined_bodies(&code, view, found.range)
        {
            symbol.roles = symbol.roles.with(Role::Body);
            self.has_inlined_bodies = true;
        }
        self.symbols.insert(CodeAddress { address: start, ..at }, symbol);
        symbol
    }

    fn function_id(
        &mut self,
        name: &str,
        module: Option<&str>,
        kernel_address: Option<u64>,
    ) -> FunctionId {
        let function = Arc::new(Function { name: name.into(), module: module.map(Into::into) });
        *self.ids.entry(FunctionKey { function, kernel_address }).or_insert_with_key(|key| {
            self.functions.push(key.function.clone());
            self.functions.len() as FunctionId - 1
        })
    }
}

/// The alias that a reader expects.
pub(crate) fn best_name<'a>(names: &[&'a str]) -> &'a str {
    let rank = |name: &&&str| {
        let is_marker =
            name.ends_with("text") || name.ends_with("_start") || name.ends_with("_end");
        let is_copy = name.starts_with("__pi_") || is_preamble(name);
        let underscores = name.bytes().take_while(|&byte| byte == b'_').count();
        let is_entry = name.starts_with("__x64_sys_");
        (!is_entry, is_copy, is_marker, underscores)
    };
    names.iter().rev().min_by_key(rank).copied().unwrap_or(UNKNOWN)
}

pub(crate) fn base_name_hash(name: &str) -> u64 {
    hash_of(without_suffixes(name))
}

/// FNV-1a. Path ids are made from it, so it must not change with a dependency.
pub(crate) fn hash_of(name: &str) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    mix(name.bytes().fold(0xcbf2_9ce4_8422_2325, step))
}

/// SplitMix64's finaliser: each bit of the input changes every bit of the result.
pub(crate) fn mix(mut value: u64) -> u64 {
    value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}
