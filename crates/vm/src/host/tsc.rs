//! Measuring the TSC's rate.
//!
//! The guest's TSC is the host's, and its kernel can't measure the rate against emulated timers.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

const MEASURING_TIME: Duration = Duration::from_millis(10);

pub struct Stopwatch(Reading);

impl Stopwatch {
    pub fn start() -> Self {
        Self(Reading::best())
    }

    /// Waits if the start was too recent.
    pub fn khz(self) -> u64 {
        std::thread::sleep(MEASURING_TIME.saturating_sub(self.0.time.elapsed()));
        let (first, last) = (self.0, Reading::best());
        let seconds = (last.time - first.time).as_secs_f64();
        (last.tsc.wrapping_sub(first.tsc) as f64 / seconds / 1e3) as u64
    }
}

/// The TSC and the clock at one moment.
struct Reading {
    tsc: u64,
    time: Instant,
    /// How many ticks the reading took.
    uncertainty: u64,
}

impl Reading {
    /// An interrupt spoils a reading, so this is the quickest of several.
    fn best() -> Self {
        (0..16)
            .map(|_| Self::now())
            .min_by_key(|reading| reading.uncertainty)
            .expect("there are 16")
    }

    fn now() -> Self {
        let before = rdtsc();
        let time = Instant::now();
        let after = rdtsc();
        Self { tsc: before.midpoint(after), time, uncertainty: after.wrapping_sub(before) }
    }
}

fn rdtsc() -> u64 {
    // SAFETY: every x86-64 CPU has RDTSC.
    unsafe { std::arch::x86_64::_rdtsc() }
}
