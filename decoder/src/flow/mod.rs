//! The first stage: packets and code become runs of instructions. It knows no thread and no class,
//! and decodes any stretch between two PSBs alone, so it is the part that uses several threads.

pub mod block;
mod chunk;
pub mod errata;
mod follower;
pub mod header;
mod idle;
pub mod jobs;
pub mod leg;
#[cfg(feature = "libipt")]
mod libipt;
mod returns;
pub mod run;
mod shares;
pub mod time;

use crate::Gap;
use crate::code::View;
use run::Run;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    /// The fields of a [`Run`], spelled out so that the event stays at 16 bytes.
    Run {
        start: u64,
        decisions: u32,
        instructions: u16,
    },
    /// On perf's clock. Whatever follows happened later, and so may the end of the run before.
    Time(u64),
    /// Finer than `Time`, but it may be ahead.
    Estimate(u64),
    Enable {
        address: u64,
    },
    /// The flow is known (again) without tracing having been turned on here.
    Sync {
        address: u64,
    },
    /// Before the instruction at `from`.
    Interrupt {
        from: u64,
    },
    /// Before the instruction at `at`, by the driver or by an interrupt into code that isn't traced.
    Stop {
        at: u64,
    },
    /// By a branch into code that isn't traced; `to` is 0 if it isn't known.
    Leave {
        to: u64,
    },
    /// A part of the stream that no window was wanted from is left out here.
    Skip,
    View(View),
    /// An index into [`Batch::gaps`].
    Gap(u32),
    Ptwrite(u64),
}

impl From<Run> for Event {
    fn from(Run { start, decisions, instructions }: Run) -> Self {
        Self::Run { start, decisions, instructions }
    }
}

/// What one job found.
#[derive(Default)]
pub(crate) struct Batch {
    pub events: Vec<Event>,
    pub gaps: Vec<Gap>,
    pub instructions: u64,
}
