//! What a function's entry and return say about memory.

use crate::types::table::{Kind, TypeId};
use crate::types::{Meaning, Signature, Types};
use crate::values::{Memory, Registers};

const PAGE: u64 = 4096;

/// How the names of allocators begin, after any underscores.
const ALLOCATORS: [&str; 8] = [
    "get_free_pages",
    "get_zeroed_page",
    "kmalloc",
    "kmem_cache_alloc",
    "kvmalloc",
    "mempool_alloc",
    "vmalloc",
    "vzalloc",
];

/// The functions that free memory, each with the position of its address.
const FREES: [(&str, usize); 7] = [
    ("free_pages", 0),
    ("kfree", 0),
    ("kfree_sensitive", 0),
    ("kmem_cache_free", 1),
    ("kvfree", 0),
    ("mempool_free", 0),
    ("vfree", 0),
];

/// These return a `struct file *` with flags in its low bits.
const FILE_GETTERS: [&str; 3] = ["fdget", "fdget_pos", "fdget_raw"];
pub const FILE_FLAG_BITS: u64 = 3;

#[derive(Clone, Copy)]
pub enum Returns {
    Nothing,
    Struct(TypeId),
    FlaggedFile(TypeId),
    Allocation,
}

/// What one function does, as far as labels care.
pub struct Effects<'t> {
    pub signature: &'t Signature,
    /// The struct that each parameter points to.
    pub pointees: Vec<Option<TypeId>>,
    /// The position of the parameter that it frees.
    pub frees: Option<usize>,
    pub returns: Returns,
}

impl<'t> Effects<'t> {
    /// Of the function that starts at an address.
    pub fn of(types: &'t Types, address: u64) -> Option<Self> {
        let (signature, name) = (types.signature(address)?, types.symbol(address)?.name);
        let pointee = |meaning: &Meaning| types.pointed_struct(meaning.type_id?);
        let bare = name.trim_start_matches('_');
        let returns = if let Some(found) = signature.result.as_ref().and_then(pointee) {
            Returns::Struct(found)
        } else if FILE_GETTERS.contains(&bare) {
            types.struct_named("file").map_or(Returns::Nothing, Returns::FlaggedFile)
        } else if signature.result.is_some() && ALLOCATORS.iter().any(|it| bare.starts_with(it)) {
            Returns::Allocation
        } else {
            Returns::Nothing
        };
        Some(Self {
            signature,
            pointees: signature.parameters.iter().map(|each| pointee(&each.meaning)).collect(),
            frees: FREES.iter().find(|free| free.0 == name).map(|free| free.1),
            returns,
        })
    }
}

/// What an allocator was asked for.
#[derive(Clone, Copy)]
pub enum Request {
    Bytes(u64),
    /// An object of the cache at this address.
    Object(u64),
    Unknown,
}

impl Request {
    pub fn at_entry(
        types: &Types,
        effects: &Effects<'_>,
        registers: &Registers,
        memory: &Memory,
    ) -> Self {
        let signature = effects.signature;
        let size = signature.parameter("size").filter(|size| {
            size.meaning.type_id.is_some_and(|id| types.kind_of(id) == Kind::Unsigned)
        });
        let cache = types.struct_named("kmem_cache");
        let cache = effects.pointees.iter().position(|&it| it.is_some() && it == cache);
        if let Some(size) = size {
            size.value(registers, memory).map_or(Self::Unknown, Self::Bytes)
        } else if let Some(position) = cache {
            signature.parameters[position]
                .value(registers, memory)
                .map_or(Self::Unknown, Self::Object)
        } else {
            Self::Unknown
        }
    }

    /// Of the allocation at an address. If that isn't known, it is the rest of the page.
    pub fn size(self, types: &Types, address: u64, memory: &Memory) -> u64 {
        let known = match self {
            Self::Bytes(size) => Some(size),
            Self::Object(cache) => types.read_member(cache, "kmem_cache", "object_size", memory),
            Self::Unknown => None,
        };
        known.unwrap_or(PAGE - address % PAGE)
    }
}
