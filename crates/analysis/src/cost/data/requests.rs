//! What the lock functions and the allocators were asked for.

use crate::cost::footprint::PAGE;
use crate::cost::item::Item;
use crate::cost::services::Size;
use crate::cost::tally::Key;
use crate::types::{Labels, Types};
use crate::values::{Memory, Registers, Replay};
use iced_x86::Register;
use rustc_hash::FxHashMap;
use std::sync::Arc;

const ARGUMENTS: [Register; 4] = [Register::RDI, Register::RSI, Register::RDX, Register::RCX];
/// Those that wrap another come before it.
const LOCK_STRUCTS: [&str; 10] = [
    "spinlock",
    "raw_spinlock",
    "rwlock",
    "ww_mutex",
    "mutex",
    "rt_mutex",
    "percpu_rw_semaphore",
    "rw_semaphore",
    "ld_semaphore",
    "semaphore",
];

#[derive(Default)]
pub struct Requests {
    /// By the place and the lock's address.
    pub locks: FxHashMap<(Key, u64), Taken>,
    pub bytes: FxHashMap<Key, u64>,
    pub has_unknown_size: bool,
    /// The innermost last.
    running: Vec<Allocation>,
}

pub struct Taken {
    /// The index of an instruction just before the first time.
    pub index: u64,
    pub count: u64,
}

struct Allocation {
    key: Key,
    size: Size,
    arguments: [u64; ARGUMENTS.len()],
    /// How many functions run, with the allocator.
    depth: usize,
}

impl Requests {
    pub fn lock(&mut self, key: Key, replay: &Replay<'_>) {
        let first = Taken { index: replay.current().index, count: 0 };
        self.locks.entry((key, arguments(replay.registers())[0])).or_insert(first).count += 1;
    }

    pub fn allocate(&mut self, key: Key, size: Size, depth: usize, replay: &Replay<'_>) {
        let key = Key { item: Item::BytesAllocated, ..key };
        self.running.push(Allocation {
            key,
            size,
            arguments: arguments(replay.registers()),
            depth,
        });
    }

    /// A function has returned, and `depth` others still run. By now a cache's struct has been read.
    pub fn leave(&mut self, depth: usize, replay: &Replay<'_>, types: &Types) {
        let Some(done) = self.running.pop_if(|allocation| allocation.depth > depth) else { return };
        let has_failed = replay.registers().get(Register::RAX) == Some(0);
        match done.bytes(replay.memory(), types) {
            _ if has_failed => {}
            Some(bytes) => {
                let sum = self.bytes.entry(done.key).or_default();
                *sum = sum.saturating_add(bytes);
            }
            None => self.has_unknown_size = true,
        }
    }
}

impl Allocation {
    fn bytes(&self, memory: &Memory, types: &Types) -> Option<u64> {
        let object = || {
            let member = types.member("kmem_cache", "object_size")?;
            memory.number(self.arguments[0].checked_add(member.offset)?, member.size as usize)
        };
        match self.size {
            Size::Bytes(argument) => Some(self.arguments[argument]),
            Size::IntBytes(argument) => Some(u64::from(self.arguments[argument] as u32)),
            Size::Order(argument) => PAGE.checked_shl(self.arguments[argument] as u32),
            Size::Object => object(),
            Size::Objects(argument) => object()?.checked_mul(self.arguments[argument]),
            Size::Unknown => None,
        }
    }
}

fn arguments(registers: &Registers) -> [u64; ARGUMENTS.len()] {
    ARGUMENTS.map(|register| registers.get(register).unwrap_or(0))
}

/// `mm_struct.mmap_lock` or `rtnl_mutex`, if that is certain.
pub fn lock_name(key: &Key, address: u64, index: u64, labels: &Labels<'_>) -> Option<Arc<str>> {
    if key.kind == "socket" {
        return Some("sock.sk_lock".into());
    }
    let field = LOCK_STRUCTS.iter().find_map(|tag| labels.embedded(index, address, tag))?;
    Some(field.name.into())
}
