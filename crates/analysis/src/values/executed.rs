//! One instruction as it ran, with its registers and memory accesses.

use iced_x86::{Instruction, Register};
use ptslice_decoder::values::{AccessKind, State};
use ptslice_decoder::{Class, View};

#[derive(Clone, Debug)]
pub struct Executed {
    /// How many instructions of the window retired before it.
    pub index: u64,
    pub instruction: Instruction,
    pub class: Class,
    pub view: View,
    pub cpu: u32,
    /// The TSC, which all CPUs share. It was read at most 64 instructions earlier, and at each locked
    /// instruction, so sorting by it keeps the order of accesses that a lock orders.
    pub time: u64,
    pub before: Registers,
    pub after: Registers,
    /// In order, those on the stack too. A read-modify-write gives a load and then a store of its
    /// result, though `lock and` and `lock or` may lack the load. A `rep` gives one access for each
    /// range that it went through.
    pub accesses: Vec<Access>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub kind: AccessKind,
    pub address: u64,
    /// 1, 2, 4 or 8, or any number for a `rep`. An access of 16 bytes comes as two.
    pub size: u64,
    /// The first 8 bytes at most. The replay's memory has the rest.
    pub value: u64,
    /// A load that disagrees with what this window last stored or loaded there. Someone else wrote it:
    /// another CPU or thread, a device, or this window through another mapping.
    pub is_foreign: bool,
}

impl Access {
    /// Takes in the next round of a `rep`, if that lies just after or just before this.
    pub(super) fn absorb(&mut self, next: Self) -> bool {
        let (low, high) = match self.kind {
            kind if kind != next.kind => return false,
            _ if self.address.wrapping_add(self.size) == next.address => (*self, next),
            _ if next.address.wrapping_add(next.size) == self.address => (next, *self),
            _ => return false,
        };
        let above = if low.size < 8 { high.value << (8 * low.size) } else { 0 };
        let is_foreign = low.is_foreign || high.is_foreign;
        *self = Self { size: low.size + high.size, value: low.value | above, is_foreign, ..low };
        true
    }
}

/// There are no flags, because QEMU works them out only when they are used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    /// In the CPU's order: rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8 to r15.
    pub general: [u64; 16],
    pub gs_base: u64,
}

impl Registers {
    pub(super) fn of(state: &State) -> Self {
        let [general @ .., gs_base] = state.registers;
        Self { general, gs_base }
    }

    /// A general register of any width, or the base of a segment other than FS.
    pub fn get(&self, register: Register) -> Option<u64> {
        use Register::{AH, BH, CH, CS, DH, DS, ES, GS, SS};
        let whole = || self.general[register.full_register().number()];
        match register {
            GS => Some(self.gs_base),
            ES | CS | SS | DS => Some(0),
            AH | CH | DH | BH => Some(whole() >> 8 & 0xff),
            _ if register.is_gpr() => Some(whole() & u64::MAX >> (64 - 8 * register.size())),
            _ => None,
        }
    }
}
