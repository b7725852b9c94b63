//! The chosen system calls, numbered from 0 so that each has a slot in the tables.

use crate::syscalls::Syscalls;
use ptslice_kernel::syscall::{Syscall, i386_name};

/// Numbers from this one up share one entry.
pub const NUMBER_LIMIT: u32 = 512;

/// A 32-bit task's calls have other numbers, and the tracepoints don't say which set is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    X64,
    I386,
}

#[derive(Clone, Debug)]
pub struct CallTable {
    names: Vec<String>,
    /// By number, then by ABI.
    slots: Vec<[Option<usize>; 2]>,
    pub is_all: bool,
}

impl CallTable {
    pub fn new(chosen: &Syscalls) -> Self {
        let names = match chosen {
            Syscalls::All => Vec::new(),
            Syscalls::Named(calls) => calls.iter().map(|call| call.name.to_owned()).collect(),
        };
        let mut calls = Self { names, slots: Vec::new(), is_all: *chosen == Syscalls::All };
        for number in 0..=NUMBER_LIMIT {
            let names = [Syscall::from_number(number).map(|call| call.name), i386_name(number)];
            let slots = names.map(|name| calls.slot_for(name.unwrap_or("unknown")));
            calls.slots.push(slots);
        }
        calls
    }

    fn slot_for(&mut self, name: &str) -> Option<usize> {
        let known = self.names.iter().position(|known| known == name);
        if known.is_none() && self.is_all {
            self.names.push(name.to_owned());
            return Some(self.names.len() - 1);
        }
        known
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn slot(&self, number: u64, abi: Abi) -> Option<usize> {
        self.slots[number.min(NUMBER_LIMIT.into()) as usize][abi as usize]
    }

    /// The numbers that stand for a chosen call in either ABI.
    pub fn numbers(&self) -> impl Iterator<Item = u32> {
        (0..NUMBER_LIMIT).filter(|&number| self.slots[number as usize] != [None; 2])
    }

    pub fn has(&self, name: &str) -> bool {
        self.names.iter().any(|known| known == name)
    }

    /// A call that never returns is counted, but has no window to measure.
    pub fn returns(&self, slot: usize) -> bool {
        !["exit", "exit_group"].contains(&&self.names[slot][..])
    }
}
