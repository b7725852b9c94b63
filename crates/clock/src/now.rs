//! perf's clock, read in user space, and its relation to the other clocks.

use crate::probe::{self, Probe};
use crate::tsc::{TscConversion, read_tsc};
use nix::time::{ClockId, clock_gettime};
use std::cell::Cell;
use std::io;

/// The TSC's scale changes only across a suspend.
const SCALE_LIFETIME_NS: u64 = 1_000_000_000;
/// An offset between two free-running clocks goes stale by their difference in rate.
const OFFSET_LIFETIME_NS: u64 = 100_000_000;
/// The narrowest of so many tries is the one that no interrupt fell into.
const TRIES: usize = 8;

/// The time that perf would give an event that happened now, in nanoseconds.
///
/// The fast path reads the TSC and makes no system call. A thread asks the kernel for the TSC's scale on its first
/// call and then at most once a second. Where the kernel publishes no scale, as under some hypervisors, the time is
/// `CLOCK_MONOTONIC_RAW` plus an offset that is measured to about a microsecond, at most ten times a second.
///
/// The process keeps one file descriptor open from the first call on. The function works in any thread and after `fork`.
///
/// # Errors
/// When the process may not call `perf_event_open` on itself: `kernel.perf_event_paranoid` is above 2, or a seccomp
/// filter forbids it.
pub fn perf_now() -> io::Result<u64> {
    thread_local!(static LATEST: Cell<u64> = const { Cell::new(0) });
    // A newly measured offset may lie a little behind the last one.
    let now = Relation::current()?.1.max(LATEST.get());
    LATEST.set(now);
    Ok(now)
}

/// One instant on every clock. All but `tsc` are in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct ClockSample {
    /// The time stamp counter, in its own ticks.
    pub tsc: u64,
    /// The clock of perf's records.
    pub perf: u64,
    /// `CLOCK_MONOTONIC`.
    pub monotonic: u64,
    /// `CLOCK_MONOTONIC_RAW`.
    pub monotonic_raw: u64,
    /// `CLOCK_BOOTTIME`.
    pub boottime: u64,
    /// `CLOCK_REALTIME`, since the Unix epoch.
    pub realtime: u64,
    /// How far any of the readings can be from the instant that `perf` names.
    pub uncertainty_ns: u64,
}

impl ClockSample {
    /// Reads each clock between two readings of perf's, and moves the results to one instant.
    ///
    /// # Errors
    /// As for [`perf_now`].
    pub fn take() -> io::Result<Self> {
        let (relation, _) = Relation::current()?;
        let (perf, tsc, mut uncertainty_ns, base_error) = match relation.source {
            Source::Tsc(scale) => {
                let tsc = read_tsc();
                (scale.perf_time(tsc), tsc, 0, 0)
            }
            Source::RawClock { error, .. } => {
                let tsc = Bracket::narrowest(|| relation.source.now(), read_tsc);
                (tsc.middle, tsc.value, tsc.error + error, error)
            }
        };
        let mut at_that_instant = |clock| {
            let reading = Bracket::narrowest(|| relation.source.now(), || read_clock(clock));
            uncertainty_ns = uncertainty_ns.max(reading.error + base_error);
            reading.value.wrapping_sub(reading.middle).wrapping_add(perf)
        };
        let monotonic = at_that_instant(ClockId::CLOCK_MONOTONIC);
        let monotonic_raw = at_that_instant(ClockId::CLOCK_MONOTONIC_RAW);
        let boottime = at_that_instant(ClockId::CLOCK_BOOTTIME);
        let realtime = at_that_instant(ClockId::CLOCK_REALTIME);
        Ok(Self { tsc, perf, monotonic, monotonic_raw, boottime, realtime, uncertainty_ns })
    }
}

#[derive(Clone, Copy)]
enum Source {
    Tsc(TscConversion),
    RawClock { offset: u64, error: u64 },
}

impl Source {
    fn now(self) -> u64 {
        match self {
            Self::Tsc(scale) => scale.perf_time(read_tsc()),
            Self::RawClock { offset, .. } => raw_now().wrapping_add(offset),
        }
    }

    /// Has the kernel stamp records between two readings of the raw clock.
    fn measure_offset(probe: &Probe) -> io::Result<Self> {
        let mut stamps = Vec::new();
        for _ in 0..TRIES {
            let Bracket { value: page, middle, error } =
                Bracket::around(raw_now, probe::provoke_record);
            page?;
            stamps.push((error, probe.newest_time()?.wrapping_sub(middle)));
        }
        let (error, offset) = stamps.into_iter().min().unwrap_or_default();
        Ok(Self::RawClock { offset, error })
    }
}

/// A copy of what the kernel said. Its own page would vanish in a child after `fork`.
#[derive(Clone, Copy)]
struct Relation {
    source: Source,
    taken_at: u64,
    lifetime: u64,
}

impl Relation {
    /// This thread's relation, renewed if it is old, and the time now.
    fn current() -> io::Result<(Self, u64)> {
        thread_local!(static CACHED: Cell<Option<Relation>> = const { Cell::new(None) });
        if let Some(relation) = CACHED.get() {
            let now = relation.source.now();
            if now.wrapping_sub(relation.taken_at) < relation.lifetime {
                return Ok((relation, now));
            }
        }
        let relation = Self::ask_kernel()?;
        CACHED.set(Some(relation));
        Ok((relation, relation.taken_at))
    }

    #[cold]
    fn ask_kernel() -> io::Result<Self> {
        let probe = Probe::open()?;
        let (source, lifetime) = match probe.tsc_scale() {
            Some(scale) => (Source::Tsc(scale), SCALE_LIFETIME_NS),
            None => (Source::measure_offset(&probe)?, OFFSET_LIFETIME_NS),
        };
        drop(probe);
        Ok(Self { source, taken_at: source.now(), lifetime })
    }
}

/// A value that was read within `error` of `middle` on another clock.
struct Bracket<T> {
    value: T,
    middle: u64,
    error: u64,
}

impl<T> Bracket<T> {
    fn around(clock: impl Fn() -> u64, read: impl Fn() -> T) -> Self {
        let (before, value, after) = (clock(), read(), clock());
        Self { value, middle: before.midpoint(after), error: after.abs_diff(before).div_ceil(2) }
    }

    fn narrowest(clock: impl Fn() -> u64, read: impl Fn() -> T) -> Self {
        let first = Self::around(&clock, &read);
        let others = (1..TRIES).map(|_| Self::around(&clock, &read));
        others.fold(first, |best, next| if next.error < best.error { next } else { best })
    }
}

fn raw_now() -> u64 {
    read_clock(ClockId::CLOCK_MONOTONIC_RAW)
}

fn read_clock(clock: ClockId) -> u64 {
    let time = clock_gettime(clock).expect("every kernel with perf events has this clock");
    std::time::Duration::from(time).as_nanos() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_brackets_the_kernels_stamps(probe: &Probe, now: impl Fn() -> u64, slack: u64) {
        for _ in 0..200 {
            let before = now();
            probe::provoke_record().unwrap();
            let (after, stamp) = (now(), probe.newest_time().unwrap());
            assert!((before - slack..=after + slack).contains(&stamp), "{before} {stamp} {after}");
        }
    }

    #[test]
    #[ignore = "needs root"]
    fn the_kernels_stamps_lie_between_two_readings() {
        let probe = Probe::open().unwrap();
        let slack = if probe.tsc_scale().is_some() { 0 } else { 5_000 };
        assert_brackets_the_kernels_stamps(&probe, || perf_now().unwrap(), slack);
    }

    #[test]
    #[ignore = "needs root"]
    fn a_measured_offset_stands_in_for_the_scale() {
        let probe = Probe::open().unwrap();
        let source = Source::measure_offset(&probe).unwrap();
        assert_brackets_the_kernels_stamps(&probe, || source.now(), 5_000);
    }

    #[test]
    #[ignore = "needs root"]
    fn a_sample_lies_between_readings_of_each_clock() {
        let clocks = [
            ClockId::CLOCK_MONOTONIC,
            ClockId::CLOCK_MONOTONIC_RAW,
            ClockId::CLOCK_BOOTTIME,
            ClockId::CLOCK_REALTIME,
        ];
        let (before, sample) = (clocks.map(read_clock), ClockSample::take().unwrap());
        let after = clocks.map(read_clock);
        let values = [sample.monotonic, sample.monotonic_raw, sample.boottime, sample.realtime];
        for ((before, value), after) in before.into_iter().zip(values).zip(after) {
            assert!((before - sample.uncertainty_ns..=after).contains(&value), "{sample:?}");
        }
    }
}
