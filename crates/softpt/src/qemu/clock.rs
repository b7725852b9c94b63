//! The guest's TSC, which a plugin can't read.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

/// Each sample comes a little late, so the largest is the best.
static OFFSET_FROM_HOST: AtomicI64 = AtomicI64::new(i64::MIN);
/// The CPUs of such a guest take turns on one thread.
static COUNTED: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, PartialEq)]
pub enum Clock {
    /// It is the host's TSC plus a constant.
    Host,
    /// It is what RDTSC last gave, plus the instructions that have run since.
    Instructions,
}

impl Clock {
    #[inline]
    pub fn now(self) -> u64 {
        match self {
            Self::Host => host_tsc().wrapping_add_signed(OFFSET_FROM_HOST.load(Relaxed)),
            Self::Instructions => COUNTED.load(Relaxed),
        }
    }

    pub fn saw_tsc(self, value: u64) {
        match self {
            Self::Host => {
                OFFSET_FROM_HOST.fetch_max(value.wrapping_sub(host_tsc()) as i64, Relaxed);
            }
            Self::Instructions => COUNTED.store(value, Relaxed),
        }
    }

    #[inline]
    pub fn saw_instructions(self, count: u64) {
        if self == Self::Instructions {
            COUNTED.store(COUNTED.load(Relaxed) + count, Relaxed);
        }
    }
}

fn host_tsc() -> u64 {
    // SAFETY: every x86-64 CPU has RDTSC.
    unsafe { std::arch::x86_64::_rdtsc() }
}
