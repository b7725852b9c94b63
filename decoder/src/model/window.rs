//! What is known of one call.

use super::gap::Cause;
use ptslice_kernel::{Class, Classes};
use std::sync::Arc;

/// One call, from its entry to its exit. Times are nanoseconds on perf's clock.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Window {
    /// Counts from 1, in order of start.
    pub id: u64,
    /// The system call as its tracepoints spell it, the probed function, or the starting event.
    pub name: Arc<str>,
    /// The process.
    pub pid: Option<u32>,
    /// The thread.
    pub tid: Option<u32>,
    /// Where it started.
    pub cpu: Option<u32>,
    /// The result; a negative errno if the call failed.
    pub ret: Option<i64>,
    /// The time of the entry's sample; without one, the trace's time at the entry.
    pub start_ns: Option<u64>,
    /// Likewise for the exit.
    pub end_ns: Option<u64>,
    /// The time in own instructions. The time between two timing packets is shared out by
    /// instruction count, so this is no finer than their period.
    pub own_ns: Option<u64>,
    /// What ran.
    pub instructions: Instructions,
    /// In the included classes; `None` if the classes aren't known.
    pub branches: Option<Branches>,
    /// A hash of the own branch decisions; `None` unless the window is complete.
    pub path: Option<u64>,
    /// A hash of the name, the error, and the set of functions that did the own work; `None` unless
    /// the window is complete. Loop counts, allocators, locks and wakeups don't change it.
    pub shape: Option<u64>,
    /// Why it is not complete.
    pub problems: Vec<Problem>,
    /// Whether a 32-bit task made it, whose arguments may lie in another order.
    #[doc(hidden)]
    pub is_32_bit: bool,
    /// Whether the function that the options name ran, in an included class.
    #[doc(hidden)]
    pub has_reached: bool,
    /// Where the entry's sample lies in the file.
    #[doc(hidden)]
    pub entry: Option<u64>,
}

impl Window {
    /// A window of which nothing is known yet.
    pub(crate) fn blank(id: u64, name: Arc<str>) -> Self {
        Self {
            id,
            name,
            pid: None,
            tid: None,
            cpu: None,
            ret: None,
            start_ns: None,
            end_ns: None,
            own_ns: None,
            instructions: Instructions::default(),
            branches: None,
            path: None,
            shape: None,
            problems: Vec::new(),
            is_32_bit: false,
            has_reached: false,
            entry: None,
        }
    }

    /// Whether its entry and exit were seen, and no own or fault instruction is missing.
    pub fn is_complete(&self) -> bool {
        self.problems.is_empty()
    }

    /// From entry to exit, with the tracer's cost and any sleep.
    pub fn duration_ns(&self) -> Option<u64> {
        self.end_ns?.checked_sub(self.start_ns?)
    }

    /// The error number, if the call failed.
    pub fn errno(&self) -> Option<u32> {
        ptslice_kernel::syscall::errno_of(self.ret?)
    }
}

/// A window's instruction counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Instructions {
    /// All that were traced.
    pub total: u64,
    pub(crate) by_class: Option<[u64; Class::COUNT]>,
}

impl Instructions {
    /// `None` if the body wasn't found, or if a gap left the stack unknown.
    pub fn of(&self, class: Class) -> Option<u64> {
        Some(self.by_class?[class as usize])
    }

    /// The sum over some classes.
    pub fn within(&self, classes: Classes) -> Option<u64> {
        classes.iter().map(|class| self.of(class)).sum()
    }
}

/// A window's branches, as the source has them: a call through a retpoline is one indirect call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Branches {
    /// Conditional jumps.
    pub conditional: u64,
    /// Those of them that were taken.
    pub taken: u64,
    /// Direct and indirect calls.
    pub calls: u64,
    /// Returns.
    pub returns: u64,
    /// Indirect calls and jumps.
    pub indirect: u64,
}

/// A reason why a window is not complete.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// Its kind.
    pub cause: Cause,
    /// The same in plain words.
    pub message: String,
}

impl From<Cause> for Problem {
    fn from(cause: Cause) -> Self {
        Self { cause, message: cause.explanation().into() }
    }
}

/// An argument of a call, or a field of the event that started a window.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Argument {
    /// As the kernel names it; `arg1` to `arg6` if it doesn't.
    pub name: String,
    /// As the kernel declares it.
    pub c_type: String,
    /// The register or field.
    pub value: u64,
    /// The string that it is or points to, if the kernel recorded that.
    pub text: Option<String>,
}
