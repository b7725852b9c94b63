//! How the PT unit was set up, and how its clock relates to perf's.

use ptslice_clock::tsc::TscConversion;
use ptslice_perf::layout::{Attr, IntelPtInfo, attr_flag};
use std::ops::Range;

/// The TSC-to-crystal ratio that the software PT unit reports, and that no real CPU has.
const EMULATED_CRYSTAL: (u64, u64) = (500, 1);

#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub clock: Option<TscConversion>,
    pub has_tsc: bool,
    /// MTC packets come every 2^n crystal ticks.
    pub mtc_period: Option<u32>,
    pub has_cyc: bool,
    /// TSC ticks to crystal ticks.
    pub crystal: (u64, u64),
    /// The TSC's rate, in the unit of CBR packets.
    pub nominal_ratio: u64,
    pub traces_kernel: bool,
    pub traces_user: bool,
    pub has_branches: bool,
    pub is_snapshot: bool,
    /// As it was given to the kernel.
    pub filter: Option<String>,
    /// Family and model.
    pub cpu: Option<(u32, u32)>,
    /// A bare stream, from a recorder that we know nothing of.
    pub is_raw: bool,
}

impl Settings {
    pub fn new(info: &IntelPtInfo, attr: &Attr, filter: String) -> Self {
        const PASS_THROUGH: u64 = 1;
        const BRANCH: u64 = 1 << 13;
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
            crystal: (info.tsc_ctc_numerator, info.tsc_ctc_denominator),
            nominal_ratio: info.max_non_turbo_ratio,
            traces_kernel: attr.flags & attr_flag::EXCLUDE_KERNEL == 0,
            traces_user: attr.flags & attr_flag::EXCLUDE_USER == 0,
            has_branches: has(BRANCH) || !has(PASS_THROUGH),
            is_snapshot: info.snapshot != 0,
            filter: Some(filter).filter(|filter| !filter.is_empty()),
            ..Self::default()
        }
    }

    pub fn raw(cpu: Option<(u32, u32)>) -> Self {
        let (traces_kernel, traces_user, has_branches, is_raw) = (true, true, true, true);
        Self { cpu, traces_kernel, traces_user, has_branches, is_raw, ..Self::default() }
    }

    pub fn is_emulated(&self) -> bool {
        self.crystal == EMULATED_CRYSTAL
    }

    /// Whether the trace can be placed among the records.
    pub fn has_time(&self) -> bool {
        self.has_tsc && self.clock.is_some()
    }

    /// The ranges that alone were traced, if all of them are known: those in a file are not.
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

/// Family and model, from `GenuineIntel,6,94,3`.
pub(crate) fn parse_cpuid(cpuid: &str) -> Option<(u32, u32)> {
    let mut numbers = cpuid.strip_prefix("GenuineIntel,")?.split(',').map(|n| n.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}
