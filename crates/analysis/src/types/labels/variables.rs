//! Global and per-CPU variables by address.

use crate::types::table::TypeId;
use crate::types::word::{KERNEL_IMAGE, is_kernel_pointer};
use crate::types::{SymbolAt, Types};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// More than any guest has.
const MAX_CPUS: u64 = 1024;

/// BTF has the types of only the per-CPU variables. These others are often read in place, and each is
/// one struct or an array of them.
const STRUCTS: [(&str, &str); 17] = [
    ("cgrp_dfl_root", "cgroup_root"),
    ("def_root_domain", "root_domain"),
    ("files_stat", "files_stat_struct"),
    ("hstates", "hstate"),
    ("init_cgroup_ns", "cgroup_namespace"),
    ("init_ipc_ns", "ipc_namespace"),
    ("init_net", "net"),
    ("init_pid_ns", "pid_namespace"),
    ("init_time_ns", "time_namespace"),
    ("init_user_ns", "user_namespace"),
    ("init_uts_ns", "uts_namespace"),
    ("nr_files", "percpu_counter"),
    ("root_task_group", "task_group"),
    ("root_user", "user_struct"),
    ("tcp_hashinfo", "inet_hashinfo"),
    ("udp_table", "udp_table"),
    ("vm_committed_as", "percpu_counter"),
];

pub struct Variable<'t> {
    pub symbol: SymbolAt<'t>,
    pub type_id: Option<TypeId>,
}

pub struct Variables<'t> {
    types: &'t Types,
    /// The addresses of the per-CPU symbols.
    per_cpu: Range<u64>,
    /// Where the kernel lists the offsets.
    offset_table: Range<u64>,
    /// How far each CPU's copy lies from the symbols.
    offsets: Vec<u64>,
    /// Pointers that may be per-CPU ones, with the struct that each is declared to point to.
    pointers: BTreeMap<u64, TypeId>,
    /// By address.
    listed: FxHashMap<u64, TypeId>,
}

impl<'t> Variables<'t> {
    pub fn new(types: &'t Types) -> Self {
        let address = |name| types.address_of(name).unwrap_or(0);
        let table = types.address_of("__per_cpu_offset");
        let listed =
            |&(name, tag): &(&str, &str)| types.address_of(name).zip(types.struct_named(tag));
        Self {
            types,
            listed: STRUCTS.iter().filter_map(listed).collect(),
            per_cpu: address("__per_cpu_start")..address("__per_cpu_end"),
            offset_table: table.map_or(0..0, |start| start..start.saturating_add(8 * MAX_CPUS)),
            offsets: Vec::new(),
            pointers: BTreeMap::new(),
        }
    }

    /// In the kernel, the base of GS is the CPU's offset.
    pub fn note_offset(&mut self, offset: u64) {
        if !self.offsets.contains(&offset)
            && offset != 0
            && is_kernel_pointer(offset.wrapping_add(self.per_cpu.start))
            && (self.offsets.len() as u64) < MAX_CPUS
        {
            self.offsets.push(offset);
        }
    }

    /// The kernel looks up the offsets of the other CPUs.
    pub fn note_load(&mut self, address: u64, value: u64) {
        if self.offset_table.contains(&address)
            && self.types.symbol(address).is_some_and(|symbol| symbol.name == "__per_cpu_offset")
        {
            self.note_offset(value);
        }
    }

    /// Nothing in its type tells a per-CPU pointer, but it is no address of a heap.
    pub fn note_pointer(&mut self, value: u64, type_id: TypeId) {
        if value >= KERNEL_IMAGE || !is_kernel_pointer(value) {
            self.pointers.insert(value, type_id);
        }
    }

    /// The address and type of a CPU's copy of what a per-CPU pointer points to, if it has this address.
    pub fn copy_at(&self, address: u64) -> Option<(u64, TypeId)> {
        self.offsets.iter().find_map(|&offset| {
            let shared = address.wrapping_sub(offset);
            let (&start, &type_id) = self.pointers.range(..=shared).next_back()?;
            let is_inside = shared - start < self.types.size_of(type_id)?;
            is_inside.then_some((start.wrapping_add(offset), type_id))
        })
    }

    /// The address and type of the struct in a listed variable that has this address.
    pub fn listed_struct_at(&self, address: u64) -> Option<(u64, TypeId)> {
        if address < KERNEL_IMAGE {
            return None;
        }
        let offset = self.types.symbol(address)?.offset;
        let &type_id = self.listed.get(&(address - offset))?;
        Some((address - offset.checked_rem(self.types.size_of(type_id)?)?, type_id))
    }

    pub fn at(&self, address: u64) -> Option<Variable<'t>> {
        let mut linked = self.offsets.iter().map(|&offset| address.wrapping_sub(offset));
        let address = match linked.find(|linked| self.per_cpu.contains(linked)) {
            Some(linked) => linked,
            None if address >= KERNEL_IMAGE => address,
            None => return None,
        };
        match self.types.variable(address) {
            Some((symbol, type_id)) => Some(Variable { symbol, type_id: Some(type_id) }),
            None => Some(Variable { symbol: self.types.symbol(address)?, type_id: None }),
        }
    }
}
