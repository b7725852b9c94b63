//! What a function's entry and return say about memory.

use crate::types::table::{Kind, TypeId};
use crate::types::word::PAGE;
use crate::types::{Meaning, Signature, Types};
use crate::values::{Memory, Registers};
use ptslice_kernel::syscall::constants::Constants;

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

/// How the names of the functions begin that return an entry of a container.
const LOOK_UPS: [&str; 12] = [
    "idr_find",
    "idr_get_next",
    "idr_remove",
    "mas_find",
    "mas_next",
    "mas_prev",
    "mas_walk",
    "mt_find",
    "mtree_load",
    "xa_erase",
    "xa_find",
    "xa_load",
];

/// The commands of `bpf` by the start of their names, each with a member of its part of `bpf_attr`.
const BPF_COMMANDS: [(&str, &str); 19] = [
    ("BPF_BTF_GET_", "start_id"),
    ("BPF_BTF_LOAD", "btf"),
    ("BPF_LINK_CREATE", "link_create"),
    ("BPF_MAP_CREATE", "map_type"),
    ("BPF_MAP_DELETE_ELEM", "map_fd"),
    ("BPF_MAP_FREEZE", "map_fd"),
    ("BPF_MAP_GET_FD_BY_ID", "start_id"),
    ("BPF_MAP_GET_NEXT_KEY", "map_fd"),
    ("BPF_MAP_LOOKUP_AND_DELETE_ELEM", "map_fd"),
    ("BPF_MAP_LOOKUP_ELEM", "map_fd"),
    ("BPF_MAP_UPDATE_ELEM", "map_fd"),
    ("BPF_OBJ_GET_INFO_BY_FD", "info"),
    ("BPF_OBJ_", "pathname"),
    ("BPF_PROG_ATTACH", "attach_bpf_fd"),
    ("BPF_PROG_DETACH", "attach_bpf_fd"),
    ("BPF_PROG_GET_", "start_id"),
    ("BPF_PROG_LOAD", "prog_type"),
    ("BPF_PROG_QUERY", "query"),
    ("BPF_PROG_TEST_RUN", "test"),
];

#[derive(Clone, Copy)]
pub enum Returns {
    Nothing,
    Struct(TypeId),
    FlaggedFile(TypeId),
    Allocation,
    Entry,
}

/// What one function does, as far as labels care.
pub struct Effects<'t> {
    pub name: &'t str,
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
        } else if LOOK_UPS.iter().any(|start| name.starts_with(start)) {
            Returns::Entry
        } else {
            Returns::Nothing
        };
        Some(Self {
            name,
            signature,
            pointees: signature.parameters.iter().map(|each| pointee(&each.meaning)).collect(),
            frees: FREES.iter().find(|free| free.0 == name).map(|free| free.1),
            returns,
        })
    }

    /// At the entry, the argument that points to a struct with this tag.
    fn pointer_to(
        &self,
        types: &Types,
        tag: &str,
        registers: &Registers,
        memory: &Memory,
    ) -> Option<u64> {
        let wanted = types.struct_named(tag)?;
        let position = self.pointees.iter().position(|&pointee| pointee == Some(wanted))?;
        self.signature.parameters[position].value(registers, memory)
    }

    /// At the entry, the address and the tag of the container that it looks into.
    pub fn container(
        &self,
        types: &Types,
        registers: &Registers,
        memory: &Memory,
    ) -> Option<(u64, &'static str)> {
        let argument = |tag| Some((self.pointer_to(types, tag, registers, memory)?, tag));
        match argument("ma_state") {
            Some((state, tag)) => {
                Some((types.read_member(state, tag, "tree", memory)?, "maple_tree"))
            }
            None => ["idr", "maple_tree", "xarray"].into_iter().find_map(argument),
        }
    }

    /// At the entry of `bpf`, a member of the part of `bpf_attr` that its command uses.
    pub fn bpf_part(&self, registers: &Registers, memory: &Memory) -> Option<&'static str> {
        let command = self.signature.parameter("cmd")?.value(registers, memory)?;
        let name = Constants::of_syscalls("bpf")?.format((command as u32).into())?;
        BPF_COMMANDS.iter().find(|command| name.starts_with(command.0)).map(|command| command.1)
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
        match size {
            Some(size) => size.value(registers, memory).map_or(Self::Unknown, Self::Bytes),
            None => {
                let cache = effects.pointer_to(types, "kmem_cache", registers, memory);
                cache.map_or(Self::Unknown, Self::Object)
            }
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
