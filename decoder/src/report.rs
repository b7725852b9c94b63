//! What to decode, and what comes of it beside the windows.

use crate::profile::{Profile, Tree};
use crate::syscall::Syscall;
use crate::{Classes, Function, Gap, Step, Window};
use std::sync::Arc;

/// More gaps than this are only counted.
const MAX_LISTED_GAPS: usize = 100_000;

/// Where windows begin and end.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cut {
    /// At the samples of the events that resumed and paused the trace, or of syscall tracepoints.
    #[default]
    Triggers,
    /// At these calls, or at all if none is named: by their samples if the recording has them,
    /// and otherwise where the trace enters and leaves their bodies.
    Syscalls(Vec<Syscall>),
    /// Where the trace enters and leaves this function.
    Function(String),
    /// At the samples of two events, by name, in each thread.
    Events(String, String),
    /// Nowhere: each thread is one window.
    Threads,
}

impl Cut {
    pub(crate) fn uses_samples(&self) -> bool {
        matches!(self, Self::Triggers | Self::Events(..))
    }
}

/// The decoder that follows the flow. Windows are cut from it in the same way for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Engine {
    /// This crate's.
    #[default]
    Own,
    /// Intel's, with the `libipt` feature.
    #[cfg(feature = "libipt")]
    Libipt,
}

/// How to decode. No result depends on `threads` or `caches`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Where windows begin and end.
    pub cut: Cut,
    /// The classes that branch counts and the profile cover.
    pub included: Classes,
    /// How many threads decode; by default one for each CPU, up to eight.
    pub threads: usize,
    /// Whether what a run does is remembered. Off, decoding is several times slower.
    pub caches: bool,
    /// Which decoder follows the flow.
    pub engine: Engine,
    /// The ids of the only windows that are wanted. Others may then be left out, and the report's
    /// gaps and instructions cover only what was decoded.
    pub only: Option<Vec<u64>>,
}

impl Default for Options {
    fn default() -> Self {
        let threads = std::thread::available_parallelism().map_or(1, |cpus| cpus.get().min(8));
        let (cut, included, engine, only) = Default::default();
        Self { cut, included, threads, caches: true, engine, only }
    }
}

/// What a [`Visitor`] wants done with a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Add it to the profile.
    Count,
    /// Leave it out of the profile.
    Skip,
    /// Leave it out and end the decoding, so that the report covers only what came before.
    Stop,
}

/// Takes the windows as they end, which is not always in the order of their ids.
pub trait Visitor {
    /// `steps` is there if [`Visitor::wants_steps`] asked for it.
    fn window(&mut self, window: Window, steps: Option<Vec<Step>>) -> Verdict;

    /// Whether to keep every step of a window that is about to start. That takes about ten bytes
    /// for each instruction, and twenty times as long.
    fn wants_steps(&mut self, _id: u64) -> bool {
        false
    }

    /// How many of [`Trace::size`](crate::Trace::size) bytes are done.
    fn progress(&mut self, _bytes: u64) {}
}

/// Keeps every window, and counts the complete ones.
impl Visitor for Vec<Window> {
    fn window(&mut self, window: Window, _: Option<Vec<Step>>) -> Verdict {
        let verdict = if window.is_complete() { Verdict::Count } else { Verdict::Skip };
        self.push(window);
        verdict
    }
}

/// What holds for a whole trace.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// Over all windows, counted or not.
    pub totals: Totals,
    /// The first 100,000.
    pub gaps: Vec<Gap>,
    /// Of the windows that were counted.
    pub profile: Profile,
    /// What else was lost or guessed.
    pub warnings: Vec<String>,
    /// The first stage's cache, of what TNT bits do from an address. Each thread has its own.
    pub legs: CacheCounts,
    /// The second stage's cache, of what a run does to a stack.
    pub moves: CacheCounts,
    in_windows: u64,
}

/// The sums of a [`Report`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// All windows.
    pub windows: u64,
    /// Those without a problem.
    pub complete: u64,
    /// All gaps, listed or not.
    pub gaps: u64,
    /// All that were decoded.
    pub instructions: u64,
    /// Those of them that are in no window.
    pub outside_windows: u64,
}

/// How well a cache did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheCounts {
    /// How often it was asked.
    pub lookups: u64,
    /// How often it didn't know.
    pub misses: u64,
}

impl CacheCounts {
    /// Whether a cache has found almost nothing since it was emptied, at `then`. It is better emptied
    /// again while it still fits into the CPU's cache, where a miss costs little.
    pub(crate) fn is_futile_since(self, then: Self) -> bool {
        let (lookups, misses) = (self.lookups - then.lookups, self.misses - then.misses);
        misses > 4096 && misses > lookups - lookups / 32
    }
}

impl Report {
    pub(crate) fn add_window(&mut self, window: &Window) {
        self.totals.windows += 1;
        self.totals.complete += u64::from(window.is_complete());
        self.in_windows += window.instructions.total;
    }

    pub(crate) fn add_gap(&mut self, gap: Gap) {
        self.totals.gaps += 1;
        if self.gaps.len() < MAX_LISTED_GAPS {
            self.gaps.push(gap);
        }
    }

    pub(crate) fn add_instructions(&mut self, instructions: u64) {
        self.totals.instructions += instructions;
        self.totals.outside_windows = self.totals.instructions.saturating_sub(self.in_windows);
    }

    pub(crate) fn set_profile(&mut self, tree: Tree, functions: &[Arc<Function>]) {
        if tree.is_cut {
            self.warnings
                .push("there are too many calling contexts; inclusive counts are too low".into());
        }
        self.profile = tree.finish(functions);
    }
}
