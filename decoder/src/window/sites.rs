//! Blocks of code together with the function that they lie in.

use crate::code::{Code, View, is_kernel};
use crate::flow::block::{Block, Blocks, Branch};
use crate::memo::Memo;
use ptslice_kernel::roles::{Roles, without_suffixes};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

/// A function of the kernel, a module or a user file.
#[derive(Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Function {
    /// Its symbol, or `[unknown]`.
    pub name: String,
    /// The module, or the last part of the file's name; `None` for the core kernel.
    pub module: Option<String>,
}

pub(crate) type FunctionId = u32;

#[derive(Clone, Copy)]
pub(crate) struct Site {
    /// `None` where there is no code.
    pub block: Option<Block>,
    pub place: Place,
}

/// A function where it ran.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub function: FunctionId,
    pub start: u64,
    end: u64,
    pub roles: Roles,
    /// Of its whole name.
    hash: u64,
    /// Of the name without the compiler's suffixes.
    pub family: u64,
    /// A `.cold` part, which is still the function that jumped there.
    pub is_cold: bool,
}

impl Place {
    /// Names an address in a way that neither KASLR nor ASLR changes.
    pub fn mark(&self, address: u64) -> u64 {
        mix(self.hash ^ address.wrapping_sub(self.start) << 1)
    }
}

pub(crate) struct Sites {
    code: Arc<Code>,
    pub blocks: Blocks,
    known: Memo<(u64, u32), (Block, u32)>,
    /// The places that `known` names by index, so that its entries stay small.
    by_index: Memo<Place>,
    /// By tag and start. A function has many blocks, and searching kallsyms takes a microsecond.
    places: BTreeMap<(u32, u64), Place>,
    pub functions: Vec<Arc<Function>>,
    /// The kernel has static functions of the same name, so their address tells them apart.
    ids: FxHashMap<(Arc<Function>, u64), FunctionId>,
}

impl Sites {
    pub fn new(code: &Arc<Code>) -> Self {
        let (known, by_index, places, functions, ids) = Default::default();
        Self {
            code: code.clone(),
            blocks: Blocks::new(code),
            known,
            by_index,
            places,
            functions,
            ids,
        }
    }

    /// Returns whether code that was looked at differs in the new view.
    pub fn set_view(&mut self, view: View) -> bool {
        let is_stale = self.blocks.set_view(view);
        if is_stale {
            self.clear();
        }
        is_stale
    }

    pub fn clear(&mut self) {
        self.blocks.clear();
        self.known.clear();
        self.by_index.clear();
        self.places.clear();
    }

    pub fn len(&self) -> usize {
        self.known.len()
    }

    pub fn at(&mut self, address: u64) -> Site {
        match self.find(false, address).map(|index| self.get(index)) {
            Some((&block, &place)) => Site { block: Some(block), place },
            None => self.learn((address, self.blocks.view().tag(address))),
        }
    }

    /// The index of a known site that the last one led to, by a branch that was `taken` or not.
    #[inline(always)]
    pub fn find(&mut self, taken: bool, address: u64) -> Option<u32> {
        self.known.find_by_way(taken, &(address, self.blocks.view().tag(address)))
    }

    #[inline(always)]
    pub fn get(&self, index: u32) -> (&Block, &Place) {
        let (block, place) = self.known.value(index);
        (block, &self.by_index[*place])
    }

    #[cold]
    fn learn(&mut self, (address, tag): (u64, u32)) -> Site {
        let known = self.places.range((tag, 0)..=(tag, address)).next_back().map(|found| *found.1);
        let known = known.filter(|place| address < place.end);
        let mut place = known.unwrap_or_else(|| self.find_place(address, tag));
        let block = self.blocks.decode(address, place.end);
        let is_lone_jump =
            block.is_some_and(|b| b.instructions == 1 && b.branch == Branch::IndirectJump);
        if place.end == u64::MAX && is_lone_jump {
            // A PLT entry, or one of the thunks against ITS, which the kernel makes without symbols.
            place.roles = Roles::of(&["__x86_indirect_thunk"]);
        }
        // Missing code may yet be added, by a change that touches no block that is known.
        if let Some(block) = block {
            self.known.add((address, tag), (block, self.by_index.id(place)));
        }
        Site { block, place }
    }

    fn find_place(&mut self, address: u64, tag: u32) -> Place {
        const PAGE: u64 = 4096;
        let (code, view) = (self.code.clone(), self.blocks.view());
        let Some(symbol) = code.symbol(view, address) else {
            let module = code.file_name(view, address);
            return self.place("[unknown]", module, address & !(PAGE - 1), u64::MAX, 0);
        };
        let (name, start) = (best_name(&symbol.names), symbol.range.start);
        let identity = if is_kernel(address) { start } else { 0 };
        let mut place = self.place(name, symbol.module, start, symbol.range.end, identity);
        place.roles = Roles::of(&symbol.names);
        if symbol.module.is_some() && !is_kernel(address) {
            place.roles = place.roles.in_user_code();
        }
        self.places.insert((tag, start), place);
        place
    }

    fn place(
        &mut self,
        name: &str,
        module: Option<&str>,
        start: u64,
        end: u64,
        identity: u64,
    ) -> Place {
        let function = Arc::new(Function { name: name.into(), module: module.map(Into::into) });
        let function = *self.ids.entry((function, identity)).or_insert_with_key(|key| {
            self.functions.push(key.0.clone());
            self.functions.len() as FunctionId - 1
        });
        let (hash, family, is_cold) = (hash_of(name), family_of(name), name.contains(".cold"));
        Place { function, start, end, roles: Roles::default(), hash, family, is_cold }
    }
}

/// The alias that a reader expects.
pub(crate) fn best_name<'a>(names: &[&'a str]) -> &'a str {
    let rank = |name: &&&str| {
        let is_marker =
            name.ends_with("text") || name.ends_with("_start") || name.ends_with("_end");
        let is_copy = name.starts_with("__pi_") || name.starts_with("__pfx_");
        let underscores = name.bytes().take_while(|&byte| byte == b'_').count();
        let is_entry = name.starts_with("__x64_sys_");
        (!is_entry, is_copy, is_marker, underscores)
    };
    names.iter().rev().min_by_key(rank).copied().unwrap_or("[unknown]")
}

pub(crate) fn family_of(name: &str) -> u64 {
    hash_of(without_suffixes(name))
}

/// FNV-1a. Path ids rest on it, so it must not change with a dependency.
pub(crate) fn hash_of(name: &str) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    mix(name.bytes().fold(0xcbf2_9ce4_8422_2325, step))
}

/// SplitMix64's finaliser: each bit of the input moves every bit of the result.
pub(crate) fn mix(mut value: u64) -> u64 {
    value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}
