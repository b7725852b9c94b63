//! What the two ways of counting have in common, and the measuring of their own cost.

use super::calls::CallTable;
use super::profile::Profiler;
use super::tally::{CallTally, Tally};
use crate::syscalls::Syscalls;
use anyhow::Result;
use nix::unistd::{getppid, getuid};
use ptslice_kernel::syscall::Syscall;
use std::os::fd::BorrowedFd;
use std::time::Instant;

pub trait Collector {
    fn start(&mut self) -> Result<()>;

    /// Readable when it is time to call [`Self::drain`].
    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;

    /// Reads what has arrived in the rings.
    fn drain(&mut self, profiler: Option<&mut Profiler>);

    /// Looks for other tools' BPF programs that could hide calls from this collector.
    fn look_for_programs(&mut self) {}

    /// Everything since the start.
    fn tally(&self) -> Tally;

    fn stop(&mut self) -> Result<()>;

    /// What went missing, in words. Call it after the last `drain`.
    fn losses(&self) -> Vec<String>;
}

/// The table that is used while the cost is measured. Its one call does next to nothing.
pub fn empty_calls() -> CallTable {
    CallTable::new(&Syscalls::Named(vec![Syscall::parse("getppid").expect("every kernel has it")]))
}

/// Nanoseconds for the empty call, and for another like it that is not counted.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    counted: u64,
    other: u64,
}

impl Timing {
    pub const BATCHES: u32 = 12;
    pub const BATCH: u32 = 32;

    /// The fastest batch is the one that nothing interrupted.
    pub fn take() -> Self {
        fn fastest<T>(call: fn() -> T) -> u64 {
            let batch = |_| {
                let start = Instant::now();
                (0..Timing::BATCH).for_each(|_| _ = call());
                (start.elapsed() / Timing::BATCH).as_nanos() as u64
            };
            (0..Timing::BATCHES).map(batch).min().unwrap_or(0)
        }
        Self { counted: fastest(getppid), other: fastest(getuid) }
    }
}

/// What the probes cost on this machine, with these counters.
#[derive(Clone, Debug)]
pub struct Cost {
    pub counted_call_ns: u64,
    pub other_call_ns: u64,
    /// The median of each metric over empty calls: the probes' share of every measured call.
    pub empty_call: Vec<Option<u64>>,
}

impl Cost {
    pub fn new(bare: Timing, probed: Timing, empty_calls: &CallTally) -> Self {
        Self {
            counted_call_ns: probed.counted.saturating_sub(bare.counted),
            other_call_ns: probed.other.saturating_sub(bare.other),
            empty_call: empty_calls
                .distributions
                .iter()
                .map(|distribution| distribution.percentile(50))
                .collect(),
        }
    }
}
