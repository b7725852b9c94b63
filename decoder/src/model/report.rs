//! What a decoding finds beside the windows.

use super::gap::Gap;
use super::profile::Profile;
use super::shape::Shape;
use super::window::Window;
use std::collections::BTreeMap;
use std::ops::AddAssign;

/// More gaps than this are only counted.
const MAX_LISTED_GAPS: usize = 100_000;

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
    /// By id.
    #[doc(hidden)]
    pub shapes: BTreeMap<u64, Shape>,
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

impl AddAssign for CacheCounts {
    fn add_assign(&mut self, other: Self) {
        self.lookups += other.lookups;
        self.misses += other.misses;
    }
}

impl CacheCounts {
    /// Whether almost every lookup has missed since the counts were `then`. Such a cache is best
    /// emptied early: while it still fits into the CPU's cache, a miss costs little.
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
        self.update_outside_windows();
    }

    pub(crate) fn add_gap(&mut self, gap: Gap) {
        self.totals.gaps += 1;
        if self.gaps.len() < MAX_LISTED_GAPS {
            self.gaps.push(gap);
        }
    }

    /// Adds all but the profile of a later part of the trace.
    pub(crate) fn append(&mut self, later: Self) {
        self.totals.windows += later.totals.windows;
        self.totals.complete += later.totals.complete;
        self.in_windows += later.in_windows;
        self.totals.gaps += later.totals.gaps;
        self.gaps.extend(later.gaps.into_iter().take(MAX_LISTED_GAPS - self.gaps.len()));
        self.add_instructions(later.totals.instructions);
        self.legs += later.legs;
        for warning in later.warnings {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        for (id, shape) in later.shapes {
            self.shapes.entry(id).or_insert(shape);
        }
    }

    pub(crate) fn add_instructions(&mut self, instructions: u64) {
        self.totals.instructions += instructions;
        self.update_outside_windows();
    }

    fn update_outside_windows(&mut self) {
        self.totals.outside_windows = self.totals.instructions.saturating_sub(self.in_windows);
    }
}
