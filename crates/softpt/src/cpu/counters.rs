//! Architectural performance monitoring, version 2, for retired instructions and branches.

use crate::machine::{Context, Machine};

const GENERAL: usize = 4;
const FIXED: usize = 3;
const WIDTH: u32 = 48;
const VALUE_MASK: u64 = (1 << WIDTH) - 1;

/// Leaf 0xa. EBX denies cycles, cache events and mispredictions, so that Linux refuses them.
pub const CPUID: [u32; 4] =
    [7 << 24 | WIDTH << 16 | (GENERAL as u32) << 8 | 2, 0b101_1101, 0, WIDTH << 5 | FIXED as u32];

const PMC: u32 = 0xc1;
const EVENT_SELECT: u32 = 0x186;
const FIXED_COUNTER: u32 = 0x309;
const FIXED_CONTROL: u32 = 0x38d;
const GLOBAL_STATUS: u32 = 0x38e;
const GLOBAL_CONTROL: u32 = 0x38f;
const GLOBAL_STATUS_RESET: u32 = 0x390;

/// The bit of GLOBAL_STATUS with which PT asks for attention.
const TOPA_PMI: u64 = 1 << 55;

#[derive(Clone, Copy, PartialEq)]
pub enum Event {
    Instructions,
    Branches,
}

/// A counter that is switched on and set to an event that we count.
struct Running {
    index: usize,
    event: Event,
    kernel: bool,
    user: bool,
    interrupts: bool,
}

#[derive(Default)]
pub struct Counters {
    /// The general counters, then the fixed ones.
    values: [u64; GENERAL + FIXED],
    selects: [u64; GENERAL],
    fixed_control: u64,
    global_control: u64,
    status: u64,
    running: Vec<Running>,
}

fn global_bit(index: usize) -> u64 {
    1 << if index < GENERAL { index } else { 32 + index - GENERAL }
}

fn index_from(msr: u32, first: u32, count: usize) -> Option<usize> {
    let index = msr.wrapping_sub(first) as usize;
    if index < count { Some(index) } else { None }
}

impl Counters {
    pub fn are_running(&self) -> bool {
        !self.running.is_empty()
    }

    pub fn count(
        &mut self,
        machine: &mut impl Machine,
        event: Event,
        context: Context,
        amount: u64,
    ) {
        for counter in &self.running {
            let counts_here = if context.user { counter.user } else { counter.kernel };
            if counter.event != event || !counts_here {
                continue;
            }
            let sum = self.values[counter.index] + amount;
            self.values[counter.index] = sum & VALUE_MASK;
            if sum > VALUE_MASK {
                self.status |= global_bit(counter.index);
                if counter.interrupts {
                    machine.raise_pmi();
                }
            }
        }
    }

    pub fn raise_topa_pmi(&mut self, machine: &mut impl Machine) {
        self.status |= TOPA_PMI;
        machine.raise_pmi();
    }

    pub fn rdpmc(&self, selector: u32) -> u64 {
        let fixed = || index_from(selector, 1 << 30, FIXED).map(|index| GENERAL + index);
        index_from(selector, 0, GENERAL).or_else(fixed).map_or(0, |index| self.values[index])
    }

    pub fn read_msr(&mut self, msr: u32) -> Option<u64> {
        if msr == GLOBAL_STATUS { Some(self.status) } else { self.register(msr).copied() }
    }

    /// False if the register is not ours.
    pub fn write_msr(&mut self, msr: u32, value: u64) -> bool {
        if msr == GLOBAL_STATUS_RESET {
            self.status &= !value;
            return true;
        }
        let Some(register) = self.register(msr) else { return false };
        *register = if index_from(msr, PMC, GENERAL).is_some() {
            // Without full-width writes, a general counter takes 32 bits and their sign.
            value as i32 as u64 & VALUE_MASK
        } else {
            value & VALUE_MASK
        };
        self.running = (0..=GENERAL).filter_map(|index| self.setting(index)).collect();
        true
    }

    fn register(&mut self, msr: u32) -> Option<&mut u64> {
        let fixed = || index_from(msr, FIXED_COUNTER, FIXED).map(|index| GENERAL + index);
        if let Some(index) = index_from(msr, PMC, GENERAL).or_else(fixed) {
            return Some(&mut self.values[index]);
        }
        match msr {
            FIXED_CONTROL => Some(&mut self.fixed_control),
            GLOBAL_CONTROL => Some(&mut self.global_control),
            _ => index_from(msr, EVENT_SELECT, GENERAL).map(|index| &mut self.selects[index]),
        }
    }

    /// Of the fixed counters only the first counts: the others are for cycles.
    fn setting(&self, index: usize) -> Option<Running> {
        if self.global_control & global_bit(index) == 0 {
            return None;
        }
        let control = self.selects.get(index).copied().unwrap_or(self.fixed_control);
        let bit = |number: u32| control >> number & 1 != 0;
        let (event, kernel, user, interrupts) = match control & 0xffff {
            _ if index == GENERAL => (Event::Instructions, bit(0), bit(1), bit(3)),
            0x00c0 if bit(22) => (Event::Instructions, bit(17), bit(16), bit(20)),
            0x00c4 if bit(22) => (Event::Branches, bit(17), bit(16), bit(20)),
            _ => return None,
        };
        if !kernel && !user {
            return None;
        }
        Some(Running { index, event, kernel, user, interrupts })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::fake::Fake;

    #[test]
    fn a_counter_needs_its_event_its_ring_and_the_global_switch() {
        let (mut counters, mut machine) = (Counters::default(), Fake::default());
        counters.write_msr(0x187, 0x41_00c4);
        counters.write_msr(0x38d, 0x1);
        assert!(!counters.are_running());
        counters.write_msr(0x38f, 0x1_0000_0002);
        for (event, user, amount) in [
            (Event::Branches, true, 1),
            (Event::Branches, false, 20),
            (Event::Instructions, true, 300),
            (Event::Instructions, false, 4000),
        ] {
            counters.count(&mut machine, event, Context { user, ..Context::default() }, amount);
        }
        assert_eq!([counters.rdpmc(0), counters.rdpmc(1), counters.rdpmc(1 << 30)], [0, 1, 4000]);
        assert_eq!(counters.read_msr(0x309), Some(4000));
    }

    #[test]
    fn an_overflow_wraps_sets_its_status_bit_and_interrupts() {
        let (mut counters, mut machine) = (Counters::default(), Fake::default());
        counters.write_msr(0x188, 0x53_00c0);
        counters.write_msr(0x38f, 0xf);
        counters.write_msr(0xc3, -10i32 as u32 as u64);
        counters.count(&mut machine, Event::Instructions, Context::default(), 9);
        assert_eq!((counters.rdpmc(2), machine.pmis), (0xffff_ffff_ffff, 0));
        counters.count(&mut machine, Event::Instructions, Context::default(), 4);
        assert_eq!((counters.rdpmc(2), counters.read_msr(0x38e), machine.pmis), (3, Some(4), 1));
        counters.write_msr(0x390, 4);
        assert_eq!(counters.read_msr(0x38e), Some(0));
    }
}
