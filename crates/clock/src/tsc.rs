//! The CPU's time stamp counter.

/// The kernel's conversion from the TSC to perf's nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TscConversion {
    pub shift: u64,
    pub mult: u64,
    pub zero: u64,
}

impl TscConversion {
    /// `None` for numbers that no kernel gives, as a damaged file may hold.
    pub fn checked(self) -> Option<Self> {
        (self.shift < 64 && self.mult != 0).then_some(self)
    }

    /// perf's time at a TSC value.
    #[inline]
    pub fn perf_time(self, tsc: u64) -> u64 {
        self.zero.wrapping_add(((u128::from(tsc) * u128::from(self.mult)) >> self.shift) as u64)
    }
}

/// The fences keep the reading between the code before it and the code after it.
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
#[inline]
pub fn read_tsc() -> u64 {
    use std::arch::x86_64::{_mm_lfence, _rdtsc};
    // SAFETY: every x86-64 CPU has both instructions, and they touch no memory.
    unsafe {
        _mm_lfence();
        let tsc = _rdtsc();
        _mm_lfence();
        tsc
    }
}
