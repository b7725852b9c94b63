//! What ptslice's recorder knows and perf.data has no place for: one JSON object a line,
//! appended as it happens. The first line repeats what perf.data only gets when it is closed,
//! so that the directory of a killed recorder still decodes.

use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Note {
    Setup(Setup),
    Clocks(ClockSample),
    /// Something that every report must repeat, such as a loss that no record shows.
    Warning {
        message: String,
    },
    /// A kind that a later recorder added and that is safe to pass over.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    pub version: u32,
    pub emulated: bool,
    /// As in the CPUID feature: `GenuineIntel,6,94,3`.
    pub cpuid: String,
    pub cpu_description: String,
    pub kernel_release: String,
    pub command: Vec<String>,
    /// The file that the guest's kernel was built as, if it came from a build tree.
    pub vmlinux: Option<String>,
    /// Whether the trace was never paused, so that windows can reach from SYSCALL to SYSRET.
    pub covers_entry: bool,
    /// In the order of the attrs.
    pub events: Vec<EventNote>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EventNote {
    pub name: String,
    pub role: Role,
    /// A tracepoint's `format` file.
    pub format: Option<String>,
    /// The function whose entry or return a probe sits on.
    pub function: Option<String>,
}

/// What an event's samples mean for windows, whatever its aux action.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Start,
    Stop,
    /// The PT event, the tracking events, and those that only keep the paused bit right.
    #[default]
    Helper,
}

/// Every clock, read at nearly one moment. All but the TSC are in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClockSample {
    pub tsc: u64,
    pub perf: u64,
    pub monotonic: u64,
    pub monotonic_raw: u64,
    pub boottime: u64,
    pub realtime: u64,
}
