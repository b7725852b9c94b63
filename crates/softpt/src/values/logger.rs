//! Following one CPU's instructions and accesses while it sends packets.
//!
//! QEMU calls back before an instruction and never after it. So an instruction stays open until the
//! next callback, which reads the registers that it can have written.

use super::effects::{ALL, Atomic, Effects, Registers};
use super::file::LogFile;
use super::records::{Direction, Outcome, Records, SURROUNDINGS_SIZE};
use crate::machine::{Machine, Register};
use std::sync::Arc;

/// The time is logged at least once in so many instructions.
const TIME_PERIOD: u32 = 64;
const SEEN_SLOTS: usize = 1 << 12;

#[derive(Clone, Copy)]
pub struct Access {
    pub direction: Direction,
    pub address: u64,
    /// Up to 16.
    pub size: u64,
    pub value: u128,
}

struct Open {
    address: u64,
    effects: Effects,
    /// Control has come back to it without its retiring.
    is_repeated: bool,
    /// What an atomic helper returned. Its meaning shows with the store.
    returned: u128,
}

pub struct Logger {
    records: Records,
    /// Whether locked instructions go through QEMU's atomic helpers.
    is_parallel: bool,
    /// Whether every traced instruction since the last anchor is in the log.
    is_live: bool,
    open: Option<Open>,
    since_time: u32,
    /// The surroundings that were logged, by their address. Each counts only for the anchor that it has.
    seen: Vec<Seen>,
    anchor: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Seen {
    block: u64,
    anchor: u64,
}

impl Logger {
    pub fn new(file: Arc<LogFile>, cpu: u32, is_parallel: bool) -> Self {
        Self {
            records: Records::new(file, cpu),
            is_parallel,
            is_live: false,
            open: None,
            since_time: 0,
            seen: vec![Seen::default(); SEEN_SLOTS],
            anchor: 0,
        }
    }

    pub fn is_full(&self) -> bool {
        self.records.is_full()
    }

    pub fn flush(&mut self) {
        self.records.flush();
    }

    /// Starts afresh where the trace has told this TSC, so that a reader can start there too.
    pub fn anchor(&mut self, machine: &mut impl Machine, tsc: u64) {
        (self.is_live, self.open, self.since_time, self.anchor) = (true, None, 0, tsc);
        self.records.anchor(tsc);
        self.log_registers(machine, ALL);
        self.records.between_instructions();
    }

    /// Nothing is logged until the next anchor.
    pub fn stop(&mut self) {
        (self.is_live, self.open) = (false, None);
    }

    /// Control has left a run early, and goes on at `address`.
    pub fn cut_short(&mut self, address: u64) {
        if let Some(open) = &mut self.open {
            open.is_repeated = open.address == address;
        }
    }

    /// Ends the open instruction, unless it goes on.
    #[inline]
    pub fn close(&mut self, machine: &mut impl Machine) {
        if let Some(open) = self.open.take_if(|open| !open.is_repeated) {
            self.log_registers(machine, open.effects.writes);
            self.end(machine, &open);
        }
    }

    /// The first instruction of a run is about to start.
    pub fn begin_run(&mut self, machine: &mut impl Machine, address: u64, effects: Effects) {
        match &mut self.open {
            Some(open) => open.is_repeated = false,
            None if self.is_live => self.begin(machine, address, effects),
            None => {}
        }
    }

    /// A later one is.
    #[inline]
    pub fn go_on(&mut self, machine: &mut impl Machine, effects: Effects) {
        let Some(open) = &self.open else { return };
        let address = open.address.wrapping_add(open.effects.length.into());
        self.close(machine);
        self.begin(machine, address, effects);
    }

    /// The CPU has pushed an interrupt's frame, for which QEMU reports no access.
    pub fn interrupt(&mut self, machine: &mut impl Machine) {
        if !self.is_live {
            return;
        }
        // The frame's end is aligned to 16 bytes. It has five words, and maybe an error code.
        let start = machine.register(Register::Rsp);
        let length = if start & 8 == 0 { 48 } else { 40 };
        let Some(frame) = machine.read_virtual(start, length) else { return self.stop() };
        let words: Vec<_> = frame.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        if let Some(open) = self.open.take() {
            let (stack, interrupted_stack) = (Register::Rsp as usize, words[words.len() - 2]);
            self.log_registers(machine, open.effects.writes & !(1 << stack));
            self.records.register(stack, interrupted_stack);
            self.end(machine, &open);
        }
        self.log_registers(machine, ALL);
        for (address, word) in (start..).step_by(8).zip(words) {
            self.records.access(Direction::Store, address, 8, word);
        }
        self.records.between_instructions();
    }

    /// Called after the access.
    #[inline]
    pub fn access(&mut self, machine: &mut impl Machine, access: Access) {
        let Some(open) = &mut self.open else { return };
        // For a misaligned one, QEMU stops the other CPUs and uses no helper.
        let uses_helper = self.is_parallel && access.address.is_multiple_of(access.size);
        match (open.effects.atomic, access.direction) {
            (Some(_), Direction::Load) if uses_helper => {
                open.returned = access.value;
                return;
            }
            (Some(atomic), Direction::Store) if uses_helper => {
                let returned = open.returned;
                self.log_atomic(atomic, returned, access);
            }
            _ => self.log_access(access),
        }
        // A reader places them by the last record, and a wider access has two.
        if access.size <= 8 {
            self.log_surroundings(machine, access.address);
        }
    }

    fn begin(&mut self, machine: &mut impl Machine, address: u64, effects: Effects) {
        self.since_time += 1;
        if self.since_time >= TIME_PERIOD {
            self.log_time(machine);
        }
        self.records.begin_instruction(address);
        self.open = Some(Open { address, effects, is_repeated: false, returned: 0 });
    }

    fn end(&mut self, machine: &mut impl Machine, open: &Open) {
        if open.effects.atomic.is_some() {
            self.log_time(machine);
        }
        let outcome = if open.is_repeated { Outcome::Unfinished } else { Outcome::Retired };
        self.records.end_instruction(open.effects.length, outcome);
    }

    fn log_time(&mut self, machine: &mut impl Machine) {
        self.since_time = 0;
        self.records.time(machine.tsc());
    }

    #[inline]
    fn log_registers(&mut self, machine: &mut impl Machine, mut left: Registers) {
        while left != 0 {
            let number = left.trailing_zeros() as usize;
            self.records.register(number, machine.numbered_register(number));
            left &= left - 1;
        }
    }

    #[inline]
    fn log_access(&mut self, Access { direction, address, size, value }: Access) {
        let value = low_bytes(value, size);
        self.records.access(direction, address, size.min(8), value as u64);
        if size > 8 {
            self.records.access(direction, address.wrapping_add(8), 8, (value >> 64) as u64);
        }
    }

    fn log_atomic(&mut self, atomic: Atomic, returned: u128, store: Access) {
        let (given, size) = (store.value, store.size);
        let [rax, rdx] = [Register::Rax, Register::Rdx].map(|r| u128::from(self.records.known(r)));
        let exchange_if = |expected: u128| {
            if low_bytes(returned, size) == low_bytes(expected, size) { given } else { returned }
        };
        let (old, new) = match atomic {
            Atomic::Exchange => (Some(returned), given),
            Atomic::Compare => (Some(returned), exchange_if(rax)),
            Atomic::ComparePair => {
                (Some(returned), exchange_if(rdx << (4 * size) | low_bytes(rax, size / 2)))
            }
            Atomic::OldAndAddend => (Some(returned), returned.wrapping_add(given)),
            Atomic::OldAndBitsToSet => (Some(returned), returned | given),
            Atomic::OldAndBitsToKeep => (Some(returned), returned & given),
            Atomic::OldAndBitsToFlip => (Some(returned), returned ^ given),
            Atomic::NewAndAddend => (Some(returned.wrapping_sub(given)), returned),
            Atomic::NewAndBitsToFlip => (Some(returned ^ given), returned),
            Atomic::NewOnly => (None, returned),
        };
        if let Some(value) = old {
            self.log_access(Access { direction: Direction::Load, value, ..store });
        }
        self.log_access(Access { value: new, ..store });
    }

    #[inline]
    fn log_surroundings(&mut self, machine: &mut impl Machine, address: u64) {
        let size = SURROUNDINGS_SIZE as u64;
        let seen = Seen { block: address / size, anchor: self.anchor };
        if std::mem::replace(&mut self.seen[seen.block as usize % SEEN_SLOTS], seen) != seen
            && let Some(bytes) = machine.read_near_access(seen.block * size, SURROUNDINGS_SIZE)
        {
            self.records.surroundings(bytes);
        }
    }
}

fn low_bytes(value: u128, size: u64) -> u128 {
    value & u128::MAX >> (128 - 8 * size)
}
