//! What to count. The messages name each setting by its flag in `ptslice stat`.

use crate::linux::target::TargetSettings;
use crate::syscalls::Syscalls;
use std::time::Duration;

pub const DEFAULT_EVENTS: &str =
    "cycles,instructions,cache-misses,branch-misses,page-faults,context-switches";

#[derive(Clone, Debug)]
pub struct Settings {
    pub syscalls: Syscalls,
    pub target: TargetSettings,
    /// Lists of events as perf names them; empty for [`DEFAULT_EVENTS`].
    pub events: Vec<String>,
    /// `None` takes BPF where it is allowed.
    pub method: Option<Method>,
    pub split: Split,
    /// Calls that would need a further row count only in the totals.
    pub max_rows: u32,
    /// The metric whose histogram is wanted: `wall`, `on-cpu` or an event.
    pub histogram: Option<String>,
    /// How often to hand over the calls since the last time.
    pub interval: Option<Duration>,
    /// Also sample the events, to find the hot functions.
    pub profile: Option<Sampling>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// BPF programs add up in the kernel.
    Bpf,
    /// We add up samples of the counters as they arrive.
    Samples,
    /// The same, from each call's own tracepoints. Other calls pay least, but 32-bit ones are unseen.
    Tracepoints,
}

/// What gets a row of its own.
#[derive(Clone, Copy, Debug, Default)]
pub struct Split {
    pub thread: bool,
    /// Must be set with `thread`.
    pub process: bool,
    pub cpu: bool,
}

impl Split {
    pub fn is_any(self) -> bool {
        self.process || self.cpu
    }
}

/// How often a profile samples.
#[derive(Clone, Copy, Debug)]
pub enum Sampling {
    /// Hardware events and clocks some thousand times a second, and other events at every hit.
    Usual,
    /// Samples per second.
    Frequency(u64),
    /// Events per sample.
    Period(u64),
}
