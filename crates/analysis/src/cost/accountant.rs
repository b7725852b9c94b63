//! From a window's steps to its ledger.

use super::data::{Sharing, Source};
use super::flow::Walk;
use super::footprint;
use super::item::Item;
use super::ledger::{Amount, Charge, Ledger};
use super::prepared::Preparer;
use super::tally::{Tally, step_ids};
use crate::types::Types;
use crate::values::{Missing, Values};
use crate::{Recording, SourceSearch, Sources};
use anyhow::Result;
use ptslice_decoder::{FoldedSteps, Report, Window};
use std::collections::BTreeSet;

const UNKNOWN_SIZE: &str = "the size of an allocation is not known, so that of its call is not \
    either; a slab cache's needs the kernel's BTF or DWARF";

/// Prices the included classes of one recording's windows.
pub struct Accountant<'a> {
    recording: &'a Recording,
    preparer: Preparer<'a>,
    /// `None` without values.
    source: Option<Source<'a>>,
    /// Those that hold for every window.
    doubts: BTreeSet<String>,
    /// Is told of every line, if there is one.
    pub(super) sharing: Option<Sharing>,
}

impl<'a> Accountant<'a> {
    /// Without BTF, it looks for the types in the usual places of debug information.
    pub fn new(recording: &'a Recording) -> Self {
        let sources = Sources::new(&recording.trace, &SourceSearch::default());
        sources.and_then(|mut sources| Self::with_sources(recording, &mut sources)).unwrap_or_else(
            |error| Self {
                doubts: [format!("{error:#}")].into(),
                ..Self::without_values(recording)
            },
        )
    }

    /// Fails only if the vmlinux that the user named is unfit.
    pub fn with_sources(recording: &'a Recording, sources: &mut Sources<'_>) -> Result<Self> {
        let mut accountant = Self::without_values(recording);
        match Values::of(&recording.trace) {
            Ok(Some(values)) => {
                let types = Types::of(&recording.trace, Some(sources))?;
                accountant.doubts.extend(types.warnings().iter().cloned());
                accountant.source = Some(Source { values, types: types.into() });
            }
            Ok(None) => {}
            Err(missing) => drop(accountant.doubts.insert(missing.to_string())),
        }
        Ok(accountant)
    }

    /// Makes accountants like this one, for other threads.
    pub(crate) fn maker(&self) -> impl Fn() -> Self + Sync + use<'a> {
        let (recording, doubts) = (self.recording, self.doubts.clone());
        let types = self.source.as_ref().map(|source| source.types.clone());
        move || {
            // Each reads another part of the log, and so keeps its own pieces of it.
            let values = Values::of(&recording.trace).ok().flatten();
            let source = values.zip(types.clone()).map(|(values, types)| Source { values, types });
            Self { source, doubts: doubts.clone(), ..Self::without_values(recording) }
        }
    }

    fn without_values(recording: &'a Recording) -> Self {
        let preparer = Preparer::new(&recording.trace);
        Self { recording, preparer, source: None, doubts: BTreeSet::new(), sharing: None }
    }

    pub(super) fn has_values(&self) -> bool {
        self.source.is_some()
    }

    /// That of an incomplete window covers only what was traced.
    pub fn ledger(&mut self, window: &Window, steps: &FoldedSteps) -> Ledger {
        let missing = match self.ledger_with_values(window, steps) {
            Ok(Some(ledger)) => return ledger,
            Ok(None) => None,
            Err(missing) => Some(missing.to_string()),
        };
        let mut walk = Walk::new(steps, self.recording.options.included, &mut self.preparer);
        for id in step_ids(steps) {
            walk.take(id);
        }
        let tally = walk.finish();
        self.close(steps, tally, Vec::new(), missing, |item| !item.needs_values())
    }

    fn ledger_with_values(
        &mut self,
        window: &Window,
        steps: &FoldedSteps,
    ) -> Result<Option<Ledger>, Missing> {
        let Some(source) = &self.source else { return Ok(None) };
        let mut walk = Walk::new(steps, self.recording.options.included, &mut self.preparer);
        let priced = source.replay(window, steps, &mut walk)?;
        let (entries, knows_sizes) =
            (priced.entries(self.sharing.as_mut()), priced.knows_all_sizes());
        let mut tally = walk.finish();
        // The values give the same locks, with their names.
        tally.amounts.retain(|key, _| key.item != Item::Locks);
        let doubt = if knows_sizes { None } else { Some(UNKNOWN_SIZE.into()) };
        let is_known = |item| knows_sizes || item != Item::BytesAllocated;
        Ok(Some(self.close(steps, tally, entries, doubt, is_known)))
    }

    fn close(
        &self,
        steps: &FoldedSteps,
        tally: Tally,
        mut entries: Vec<(Charge, Amount)>,
        doubt: Option<String>,
        is_known: impl Fn(Item) -> bool,
    ) -> Ledger {
        let steps = steps.distinct();
        entries.extend(tally.amounts.iter().map(|(key, &amount)| (key.charge(steps), amount)));
        entries.extend(footprint::of_code(steps, self.recording.options.included));
        let mut doubts = self.doubts.clone();
        doubts.extend(tally.doubts.into_iter().map(String::from).chain(doubt));
        Ledger::new(entries, doubts, is_known)
    }
}

/// Prices these windows, and gives each to `each` as it ends.
pub fn each(
    recording: &Recording,
    ids: &[u64],
    mut each: impl FnMut(Window, Ledger) -> Result<()>,
) -> Result<Report> {
    let mut accountant = Accountant::new(recording);
    recording.replay(ids, |window, steps| {
        let ledger = accountant.ledger(&window, &steps);
        each(window, ledger)
    })
}
