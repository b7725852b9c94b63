//! What the merger keeps while it reads the streams.

use crate::flow::input::Input;
use crate::model::{Cut, Gap, Options, Problem, Report, Visitor};
use crate::window::calls::PendingCalls;
use crate::window::calls::triggers::Triggers;
use crate::window::counters::Counters;
use crate::window::detail::Recorders;
use crate::window::folding::Folding;
use crate::window::open::OpenWindow;
use crate::window::shapes::Shapes;
use crate::window::sieve::{Recipients, Sieve};
use crate::window::transitions::TransitionCache;
use ptslice_kernel::roles::without_suffixes;
use ptslice_perf::pairing::ThreadKey;
use rustc_hash::FxHashMap;

pub(crate) struct Merger<'a, 'b> {
    pub(super) input: &'a Input<'a>,
    pub(super) triggers: &'a Triggers<'a>,
    pub(super) cut: &'b Cut,
    pub(super) sieve: Option<&'b mut dyn Sieve>,
    pub(super) visitor: &'b mut dyn Visitor,
    pub(super) transitions: TransitionCache,
    pub(super) shapes: Shapes,
    /// The function that each window is searched for.
    pub(super) sought: Option<&'b str>,
    pub(super) recorders: Recorders,
    pub(super) pending: PendingCalls<'a, 'b>,
    /// The window of the thread that runs on the cursor being read.
    pub(super) current: Option<Box<OpenWindow>>,
    /// The other threads' windows.
    pub(super) parked: FxHashMap<ThreadKey, Box<OpenWindow>>,
    /// Takes the runs that belong to no window.
    pub(super) outside: Counters,
    /// By stream.
    pub(super) last_gaps: Vec<Option<TimedGap>>,
    /// How many windows were opened.
    pub(super) opened: u64,
    pub(super) is_stopped: bool,
    pub(super) batches_read: u64,
    pub(super) has_seen_guest: bool,
    pub(super) report: Report,
    pub(super) borrowed_gaps: Vec<Gap>,
}

/// A gap, and the times between which it lies.
#[derive(Clone)]
pub(super) struct TimedGap {
    pub problem: Problem,
    pub from: u64,
    pub until: u64,
}

impl<'a, 'b> Merger<'a, 'b> {
    pub fn new<'r: 'b>(
        input: &'a Input<'a>,
        triggers: &'a Triggers<'a>,
        pending: PendingCalls<'a, 'b>,
        Folding { mut transitions, shapes }: Folding,
        cut: &'b Cut,
        options: &'b Options,
        Recipients { sieve, visitor }: Recipients<'r>,
    ) -> Self {
        let mut outside = Counters::default();
        outside.state = transitions.outside();

        let last_gaps = vec![None; input.capture.streams.len()];
        Self {
            input,
            triggers,
            cut,
            sieve: sieve.map(|sieve| sieve as _),
            visitor,
            transitions,
            shapes,
            sought: options.reaches.as_deref().map(without_suffixes),
            recorders: Recorders::new(options.only_own_branches, options.caching()),
            pending,
            current: None,
            parked: FxHashMap::default(),
            outside,
            last_gaps,
            opened: 0,
            is_stopped: false,
            batches_read: 0,
            has_seen_guest: false,
            report: Report::default(),
            borrowed_gaps: Vec::new(),
        }
    }
}
