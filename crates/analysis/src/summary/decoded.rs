//! Decodes a whole trace into its summary.

use super::Summary;
use crate::select::Selection;
use anyhow::Result;
use ptslice_decoder::{Report, Sieve, Sifted, Verdict, Window};

/// A trace, decoded to its end.
pub struct Decoded {
    pub report: Report,
    pub summary: Summary,
    /// The selected ones by id, if they were kept.
    pub windows: Vec<Window>,
}

impl Decoded {
    /// Only the sums.
    pub fn of(selection: &Selection<'_>) -> Result<Self> {
        Self::scan(selection, Wanted { spreads: true, windows: false }, |_| Ok(()))
    }

    /// Keeps the selected windows.
    pub fn with_windows(selection: &Selection<'_>) -> Result<Self> {
        let mut windows = Vec::new();
        let decoded = Self::scan(selection, Wanted { spreads: true, windows: true }, |window| {
            windows.push(window);
            Ok(())
        })?;
        windows.sort_by_key(|window| window.id);
        Ok(Self { windows, ..decoded })
    }

    /// Gives each selected window to `each` as it ends, and keeps nothing that grows with them.
    pub(super) fn without_spreads(
        selection: &Selection<'_>,
        each: impl FnMut(Window) -> Result<()>,
    ) -> Result<Self> {
        Self::scan(selection, Wanted { spreads: false, windows: true }, each)
    }

    fn scan(
        selection: &Selection<'_>,
        wanted: Wanted,
        mut each: impl FnMut(Window) -> Result<()>,
    ) -> Result<Self> {
        let mut result = Ok(());
        let new_sieve = || Summing { selection, wanted, summary: Summary::default() };
        let (report, sieves) = selection.recording.sift(new_sieve, |window| {
            result = each(window);
            if result.is_ok() { Verdict::Skip } else { Verdict::Stop }
        })?;
        result?;
        selection.check_ids(&report)?;
        let summary = sieves.into_iter().map(|sieve| sieve.summary).reduce(Summary::merged);
        Ok(Self { report, summary: summary.unwrap_or_default(), windows: Vec::new() })
    }

    /// The kept windows that go into statistics and profiles.
    pub fn counted(&self, selection: &Selection<'_>) -> impl Iterator<Item = &Window> {
        self.windows.iter().filter(|window| selection.counts(window))
    }

    /// The kept window with this id.
    pub fn window(&self, id: u64) -> Option<&Window> {
        Some(&self.windows[self.windows.binary_search_by_key(&id, |window| window.id).ok()?])
    }
}

#[derive(Clone, Copy)]
struct Wanted {
    spreads: bool,
    windows: bool,
}

/// Sums the selected windows that one thread folds.
struct Summing<'a> {
    selection: &'a Selection<'a>,
    wanted: Wanted,
    summary: Summary,
}

impl Sieve for Summing<'_> {
    fn sift(&mut self, window: &Window) -> Sifted {
        if !self.selection.matches(window) {
            return Sifted { is_counted: false, is_kept: false };
        }
        let (call, is_counted) = (self.summary.add(window), self.selection.counts(window));
        if is_counted {
            call.add_to_sums(window);
            if self.wanted.spreads {
                call.add_to_spreads(window);
            }
        }
        Sifted { is_counted, is_kept: self.wanted.windows }
    }
}
