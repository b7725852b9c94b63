//! How the PT unit was set up, and how its clock relates to perf's.

use ptslice_clock::tsc::TscConversion;
use ptslice_perf::layout::{Attr, IntelPtInfo, attr_flag};
use std::ops::Range;

/// The TSC-to-crystal ratio that the software PT unit reports, and that no real CPU has.
const EMULATED_CRYSTAL: Ratio = Ratio { numerator: 500, denominator: 1 };

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Ratio {
    pub numerator: u64,
    pub denominator: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct CpuModel {
    pub family: u32,
    pub model: u32,
}

impl CpuModel {
    /// From perf's CPUID feature, such as `GenuineIntel,6,94,3`.
    pub fn parse(cpuid: &str) -> Option<Self> {
        let mut numbers = cpuid.strip_prefix("GenuineIntel,")?.split(',');
        Some(Self { family: numbers.next()?.parse().ok()?, model: numbers.next()?.parse().ok()? })
    }
}

#[derive(Clone, Default)]
pub(crate) struct PtConfig {
    pub clock: Option<TscConversion>,
    pub has_tsc: bool,
    /// MTC packets come every 2^n crystal ticks.
    pub mtc_period: Option<u32>,
    pub has_cyc: bool,
    pub tsc_per_crystal: Ratio,
    /// The TSC's rate, in the unit of CBR packets.
    pub nominal_ratio: u64,
    pub traces_kernel: bool,
    pub traces_user: bool,
    pub has_branches: bool,
    /// Whether conditional jumps are left out, as with `notnt`.
    pub lacks_tnt: bool,
    pub is_snapshot: bool,
    /// The address filter, as it was given to the kernel.
    pub filter: Option<String>,
    pub cpu: Option<CpuModel>,
    /// A bare stream, from a recorder that we know nothing of.
    pub is_raw: bool,
}

impl PtConfig {
    pub fn new(info: &IntelPtInfo, attr: &Attr, filter: String) -> Self {
        const PASS_THROUGH: u64 = 1;
        const BRANCH: u64 = 1 << 13;
        const NO_TNT: u64 = 1 << 55;
        let has = |mask| attr.config & mask != 0;
        let period_shift = info.mtc_period_mask.trailing_zeros() & 63;
        let period = (attr.config & info.mtc_period_mask) >> period_shift;
        let clock =
            TscConversion { shift: info.time_shift, mult: info.time_mult, zero: info.time_zero };
        Self {
            clock: if info.has_time_zero != 0 { clock.checked() } else { None },
            has_tsc: has(info.tsc_mask),
            mtc_period: has(info.mtc_mask).then_some(period as u32 & 15),
            has_cyc: has(info.cyc_mask),
            tsc_per_crystal: Ratio {
                numerator: info.tsc_ctc_numerator,
                denominator: info.tsc_ctc_denominator,
            },
            nominal_ratio: info.max_non_turbo_ratio,
            traces_kernel: attr.flags & attr_flag::EXCLUDE_KERNEL == 0,
            traces_user: attr.flags & attr_flag::EXCLUDE_USER == 0,
            has_branches: has(BRANCH) || !has(PASS_THROUGH),
            lacks_tnt: has(NO_TNT),
            is_snapshot: info.snapshot != 0,
            filter: Some(filter).filter(|filter| !filter.is_empty()),
            ..Self::default()
        }
    }

    pub fn raw(cpu: Option<CpuModel>) -> Self {
        Self {
            cpu,
            traces_kernel: true,
            traces_user: true,
            has_branches: true,
            is_raw: true,
            ..Self::default()
        }
    }

    pub fn is_emulated(&self) -> bool {
        self.tsc_per_crystal == EMULATED_CRYSTAL
    }

    /// Whether the trace can be placed among the records.
    pub fn has_time(&self) -> bool {
        self.has_tsc && self.clock.is_some()
    }

    pub fn perf_time(&self, tsc: u64) -> Option<u64> {
        Some(self.clock?.perf_time(tsc))
    }

    /// The address filter's ranges. `None` if there are none, or if one is given as a place in a file.
    pub fn traced_ranges(&self) -> Option<Vec<Range<u64>>> {
        let number =
            |text: &str| u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok();
        let range = |clause: &str| {
            let (start, size) = clause.split_once('/')?;
            let start = number(start)?;
            Some(start..start.checked_add(number(size)?)?)
        };
        let clauses = self.filter.as_ref()?.split(',');
        let ranges = clauses.filter_map(|clause| clause.trim().strip_prefix("filter")).map(range);
        ranges.collect::<Option<Vec<_>>>().filter(|ranges| !ranges.is_empty())
    }
}
