//! What the two ways of counting have in common, and the measuring of their own cost.

use super::profile::Profiler;
use super::tally::{CallTally, Tally};
use anyhow::Result;
use nix::unistd::{getppid, getuid};
use ptslice_decoder::syscall::Syscall;
use std::os::fd::BorrowedFd;
use std::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// Add up in the kernel
    Bpf,
    /// Add up samples of the counters as they arrive; slower, but needs fewer rights
    Samples,
}

pub trait Collector {
    fn start(&mut self) -> Result<()>;

    /// Readable when it is time to call [`Self::catch_up`].
    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;

    fn catch_up(&mut self, profiler: Option<&mut Profiler>);

    /// Everything since the start.
    fn tally(&self) -> Tally;

    fn stop(&mut self) -> Result<()>;

    /// What went missing, in words. Call it after the last `catch_up`.
    fn losses(&self) -> Vec<String>;
}

/// The call that stands for a counted one while the cost is measured. It does next to nothing.
pub fn empty_call() -> Syscall {
    Syscall::parse("getppid").expect("every kernel has it")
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
            empty_call: empty_calls.spreads.iter().map(|spread| spread.percentile(50)).collect(),
        }
    }
}
