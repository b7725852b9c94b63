//! What the first stage hands to the second.

use super::run::Run;
use crate::model::{Gap, View};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    /// The fields of a [`Run`], spelled out so that the event stays at 16 bytes.
    Run {
        start: u64,
        decisions: u32,
        instructions: u16,
    },
    /// A time on perf's clock. What follows happened later. So may the end of the run before it.
    Time(u64),
    /// A time from CYC packets. It is finer than `Time`, but may be ahead of the truth.
    Estimate(u64),
    /// Tracing was turned on (TIP.PGE).
    Enable {
        address: u64,
    },
    /// The flow is known (again) without tracing having been turned on here.
    Sync {
        address: u64,
    },
    /// An interrupt or exception came before the instruction at `from` (FUP, TIP).
    Interrupt {
        from: u64,
    },
    /// Tracing went off before the instruction at `at` (FUP, TIP.PGD): the driver stopped it, or an
    /// interrupt led into code that isn't traced.
    AsyncDisable {
        at: u64,
    },
    /// A branch led into code that isn't traced (TIP.PGD). `to` is 0 if it isn't known.
    Disable {
        to: u64,
    },
    /// The CPU went into a virtual machine, whose instructions are left out until the next `Sync`.
    VmEntry,
    /// A part of the stream that no window was wanted from is left out here.
    Skip,
    /// The code that the following runs lie in.
    View(View),
    /// An index into [`Batch::gaps`].
    Gap(u32),
    Ptwrite(u64),
}

impl Event {
    pub fn run(self) -> Option<Run> {
        let Self::Run { start, decisions, instructions } = self else { return None };
        Some(Run { start, decisions, instructions })
    }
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
    /// Whether another slice counts its instructions and gaps.
    pub is_borrowed: bool,
    /// Room for packets that lie in several pieces, kept for the next job.
    pub joined: Vec<u8>,
}
