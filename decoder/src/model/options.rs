//! What to decode, and who gets the windows.

use super::folded::FoldedSteps;
use super::step::Step;
use super::window::Window;
use ptslice_kernel::Classes;
use ptslice_kernel::syscall::Syscall;
use std::borrow::Cow;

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
    /// How many threads decode; by default one for each CPU, up to 16.
    pub threads: usize,
    /// Whether what a run does is remembered. Off, decoding is several times slower.
    pub caches: bool,
    /// Which decoder follows the flow.
    pub engine: Engine,
    /// The ids of the only windows that are wanted. Others may then be left out, and the report's
    /// gaps and instructions cover only what was decoded.
    pub only: Option<Vec<u64>>,
    /// The function that [`Window::has_reached`] tells of. The compiler's suffixes are ignored.
    #[doc(hidden)]
    pub reaches: Option<String>,
    /// Into how many slices of time a trace is cut where it can be, whatever its size.
    #[doc(hidden)]
    pub slices: Option<usize>,
    /// Whether a window's steps leave out its functions, and all blocks but the own branches outside thunks.
    #[doc(hidden)]
    pub only_own_branches: bool,
}

impl Default for Options {
    fn default() -> Self {
        let threads = std::thread::available_parallelism().map_or(1, |cpus| cpus.get().min(16));
        Self {
            cut: Cut::default(),
            included: Classes::default(),
            threads,
            caches: true,
            engine: Engine::default(),
            only: None,
            reaches: None,
            slices: None,
            only_own_branches: false,
        }
    }
}

/// [`Options::caches`], as the stages take it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Caching {
    On,
    Off,
}

impl Options {
    pub(crate) fn caching(&self) -> Caching {
        if self.caches { Caching::On } else { Caching::Off }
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

    /// What the decoder calls. It spells the steps out for [`Visitor::window`], which takes about
    /// twenty bytes for each instruction, so a visitor of very long windows replaces it.
    fn folded_window(&mut self, window: Window, steps: Option<FoldedSteps>) -> Verdict {
        self.window(window, steps.map(|steps| steps.iter().map(Cow::into_owned).collect()))
    }

    /// Whether to keep every step of a window that is about to start.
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
