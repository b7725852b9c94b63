//! The registers that say what to trace.

use crate::machine::Context;

pub const OUTPUT_BASE: u32 = 0x560;
pub const OUTPUT_MASK_PTRS: u32 = 0x561;
pub const CTL: u32 = 0x570;
pub const STATUS: u32 = 0x571;
pub const CR3_MATCH: u32 = 0x572;
pub const FIRST_BOUND: u32 = 0x580;
pub const LAST_BOUND: u32 = FIRST_BOUND + 2 * ADDRESS_RANGES as u32 - 1;
pub const ADDRESS_RANGES: usize = 2;

/// At most 512, because TMA's fast counter has 9 bits. No real part has this ratio, so it also marks a
/// trace as emulated.
pub const TSC_PER_CTC: u64 = 500;

pub const TRACE_EN: u64 = 1 << 0;
pub const CYC_EN: u64 = 1 << 1;
pub const OS: u64 = 1 << 2;
pub const USER: u64 = 1 << 3;
pub const CR3_FILTER: u64 = 1 << 7;
pub const TOPA: u64 = 1 << 8;
pub const MTC_EN: u64 = 1 << 9;
pub const TSC_EN: u64 = 1 << 10;
pub const DIS_RETC: u64 = 1 << 11;
pub const BRANCH_EN: u64 = 1 << 13;

pub const STATUS_ERROR: u64 = 1 << 4;
pub const STATUS_STOPPED: u64 = 1 << 5;

#[derive(Default)]
pub struct Control {
    pub ctl: u64,
    pub cr3_match: u64,
    /// The first and last address of each range.
    pub bounds: [u64; 2 * ADDRESS_RANGES],
}

impl Control {
    pub fn has(&self, bit: u64) -> bool {
        self.ctl & bit != 0
    }

    /// The lowest bit of the crystal clock that an MTC holds.
    pub fn mtc_shift(&self) -> u64 {
        self.ctl >> 14 & 15
    }

    pub fn psb_period(&self) -> u64 {
        2048 << (self.ctl >> 24 & 15)
    }

    /// The manual's ContextEn.
    pub fn admits_context(&self, context: Context) -> bool {
        // Bit 63 and the low 12 hold a flush hint and the PCID.
        const IGNORED: u64 = 1 << 63 | 0xfff;
        let same_space = (context.cr3 ^ self.cr3_match) & !IGNORED == 0;
        self.has(if context.user { USER } else { OS }) && (same_space || !self.has(CR3_FILTER))
    }

    /// The manual's FilterEn.
    pub fn admits_address(&self, address: u64) -> bool {
        let is_filter = |range: &usize| self.ctl >> (32 + 4 * range) & 15 == 1;
        let mut filters = (0..ADDRESS_RANGES).filter(is_filter).peekable();
        filters.peek().is_none()
            || filters.any(|n| (self.bounds[2 * n]..=self.bounds[2 * n + 1]).contains(&address))
    }
}
