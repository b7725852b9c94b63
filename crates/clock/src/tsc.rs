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

    /// Reads the conversion in a perf event's control page, whose 64-bit word at an offset `load`
    /// returns. `None` where the kernel doesn't trust the TSC, or the event has never run.
    #[cfg(feature = "now")]
    pub fn from_control_page(load: impl Fn(usize) -> u64) -> Option<Self> {
        use perf_event_open_sys::bindings::perf_event_mmap_page as Page;
        use std::mem::offset_of;
        const CAP_USER_TIME_ZERO: u64 = 1 << 4;
        loop {
            let sequence = load(offset_of!(Page, lock)) as u32;
            let capabilities = load(offset_of!(Page, __bindgen_anon_1));
            // pmc_width, time_shift and time_mult share a word.
            let scale = load(offset_of!(Page, pmc_width));
            let zero = load(offset_of!(Page, time_zero));
            if load(offset_of!(Page, lock)) as u32 != sequence {
                continue;
            }
            if capabilities & CAP_USER_TIME_ZERO == 0 {
                return None;
            }
            return Some(Self { shift: scale >> 16 & 0xffff, mult: scale >> 32, zero });
        }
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
