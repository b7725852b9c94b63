//! The scan with x86's PEXT, which gathers the bits of eight TNT packets in one instruction.
#![allow(unsafe_code)]

use super::short_packets::bits_by_mask;
use super::{Scan, Stretch};
use std::arch::is_x86_feature_detected as has;
use std::arch::x86_64::_pext_u64;
use std::sync::LazyLock;

/// AMD's CPUs before Zen 3, which have SSE4a and no VAES, take hundreds of cycles for PEXT.
static IS_FAST: LazyLock<bool> = LazyLock::new(|| {
    has!("bmi1") && has!("bmi2") && has!("popcnt") && (!has!("sse4a") || has!("vaes"))
});

/// Returns false, with nothing done, on a CPU without a fast PEXT.
pub(super) fn scan_groups(stretch: &mut Stretch, scan: &mut Scan<'_>) -> bool {
    if *IS_FAST {
        // SAFETY: the CPU has the features that the function is compiled for.
        unsafe { scan_groups_with_pext(stretch, scan) };
    }
    *IS_FAST
}

#[target_feature(enable = "bmi1,bmi2,popcnt")]
fn scan_groups_with_pext(stretch: &mut Stretch, scan: &mut Scan<'_>) {
    stretch.scan_groups(scan, |packets| bits_by_mask(packets, |word, mask| _pext_u64(word, mask)));
}
