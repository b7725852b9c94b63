//! The CPUID leaves that announce the units.

use super::counters;
use crate::options::Options;
use crate::pt::{ADDRESS_RANGES, TSC_PER_CTC};

/// Amends QEMU's answer, given as EAX, EBX, ECX and EDX.
pub fn amend(
    leaf: u32,
    subleaf: u32,
    [eax, ebx, ecx, edx]: [u32; 4],
    options: Options,
) -> [u32; 4] {
    const PT: u32 = 1 << 25;
    const INVARIANT_TSC: u32 = 1 << 8;
    const CR3_FILTER_CYC_AND_IP_FILTER: u32 = 0b111;
    const MTC: u32 = 1 << 3;
    const TOPA_AND_SINGLE_RANGE: u32 = 0b111;
    const MTC_PERIODS: u32 = 0x249 << 16;
    const PSB_PERIODS_AND_CYC_THRESHOLDS: u32 = 0x003f_3fff;
    let with_mtc = |bits| if options.mtc { bits } else { 0 };
    match (leaf, subleaf) {
        (7, 0) => [eax, ebx | PT, ecx, edx],
        (0xa, _) => counters::CPUID,
        (0x14, 0) => [1, CR3_FILTER_CYC_AND_IP_FILTER | with_mtc(MTC), TOPA_AND_SINGLE_RANGE, 0],
        (0x14, 1) => {
            [ADDRESS_RANGES as u32 | with_mtc(MTC_PERIODS), PSB_PERIODS_AND_CYC_THRESHOLDS, 0, 0]
        }
        // Given a crystal or base rate, Linux would derive the APIC timer's from it.
        (0x15, _) => [1, TSC_PER_CTC as u32, 0, 0],
        (0x14 | 0x16, _) => [0; 4],
        (0x8000_0007, _) => [eax, ebx, ecx, edx | INVARIANT_TSC],
        _ => [eax, ebx, ecx, edx],
    }
}
