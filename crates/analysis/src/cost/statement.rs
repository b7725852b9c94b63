//! The ledgers of the selected windows, summed by name.

use super::accountant::Accountant;
use super::data::{SharedLines, Sharing};
use super::item::Totals;
use super::ledger::Ledger;
use crate::parts::{self, Part, Wanted};
use crate::select::Selection;
use crate::summary::Decoded;
use crate::{Sources, fetch};
use anyhow::{Result, ensure};
use ptslice_decoder::Window;
use ptslice_text::counted;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const TOO_MANY_LINES: &str =
    "the calls touched too many cache lines to follow each between CPUs; select fewer calls";

pub struct Statement {
    /// With the selected windows.
    pub decoded: Decoded,
    pub costs: Costs,
    /// Those with the most own work first.
    pub calls: Vec<CallCost>,
    /// The lines that one CPU wrote and another touched; `None` without values.
    pub shared: Option<Vec<SharedLines>>,
    /// What was inferred or left out, beside what the decoder tells.
    pub warnings: Vec<String>,
}

/// The totals of each window that was priced.
#[derive(Default)]
pub struct Costs(FxHashMap<u64, Totals>);

impl Costs {
    /// All unknown for a window that wasn't priced.
    pub fn of_window(&self, id: u64) -> Totals {
        self.0.get(&id).copied().unwrap_or_default()
    }
}

/// The priced windows of one name.
pub struct CallCost {
    pub name: Arc<str>,
    /// One of them.
    pub example: u64,
    pub sum: Ledger,
    pub least: Totals,
    pub most: Totals,
}

impl CallCost {
    fn of(window: &Window, ledger: Ledger) -> Self {
        let (name, totals) = (window.name.clone(), ledger.totals);
        Self { name, example: window.id, sum: ledger, least: totals, most: totals }
    }

    fn add(&mut self, other: &Self) {
        self.example = self.example.min(other.example);
        self.least = self.least.combine(&other.least, u64::min);
        self.most = self.most.combine(&other.most, u64::max);
        self.sum.add(&other.sum);
    }
}

/// What some windows cost.
#[derive(Default)]
struct Sums {
    costs: Costs,
    by_name: BTreeMap<Arc<str>, CallCost>,
    /// `None` without values.
    sharing: Option<Sharing>,
}

impl Sums {
    fn of(part: &Part<'_>, mut accountant: Accountant<'_>) -> Result<Self> {
        accountant.sharing = accountant.has_values().then(Sharing::default);
        let mut sums = Self::default();
        part.replay(|window, steps| {
            let ledger = accountant.ledger(&window, &steps);
            sums.costs.0.insert(window.id, ledger.totals);
            sums.add_call(CallCost::of(&window, ledger));
            Ok(())
        })?;
        Ok(Self { sharing: accountant.sharing, ..sums })
    }

    fn add_call(&mut self, call: CallCost) {
        match self.by_name.get_mut(&call.name) {
            Some(sum) => sum.add(&call),
            None => drop(self.by_name.insert(call.name.clone(), call)),
        }
    }

    fn join(mut self, later: Self) -> Self {
        self.costs.0.extend(later.costs.0);
        later.by_name.into_values().for_each(|call| self.add_call(call));
        let sharing = self.sharing.into_iter().chain(later.sharing).reduce(Sharing::join);
        Self { sharing, ..self }
    }
}

impl Statement {
    /// Prices the windows that the selection counts.
    pub fn of(selection: &Selection<'_>, sources: &mut Sources<'_>) -> Result<Self> {
        let (recording, decoded) = (selection.recording, Decoded::with_windows(selection)?);
        let wanted =
            |window: &Window| Wanted { id: window.id, instructions: window.instructions.total };
        let wanted: Vec<_> = decoded.counted(selection).map(wanted).collect();
        let accountant = Accountant::with_sources(recording, sources)?.maker();
        let price = |part: &Part<'_>| Sums::of(part, accountant());
        let parts = parts::map(recording, wanted, recording.options.threads, price)?;
        let Sums { costs, mut by_name, sharing } =
            parts.into_iter().fold(Sums::default(), Sums::join);
        let names = decoded.summary.calls().into_iter().map(|call| &call.name);
        let calls: Vec<CallCost> = names.filter_map(|name| by_name.remove(name)).collect();
        let doubts: BTreeSet<_> = calls.iter().flat_map(|call| call.sum.doubts()).collect();
        let mut warnings = Vec::from_iter(incomplete_warning(selection, &decoded.windows));
        warnings.extend(doubts.into_iter().map(String::from));
        if sharing.as_ref().is_some_and(|sharing| sharing.is_partial) {
            warnings.push(TOO_MANY_LINES.into());
        }
        let shared = sharing.map(Sharing::finish);
        Ok(Self { decoded, costs, calls, shared, warnings })
    }

    /// Fails with the reason if no window was priced.
    pub fn check_any_priced(&self) -> Result<()> {
        if self.decoded.windows.is_empty() {
            return Err(fetch::nothing_selected(&self.decoded.report, "window"));
        }
        ensure!(
            !self.calls.is_empty(),
            "no complete window is selected; --incomplete prices what was traced of the others"
        );
        Ok(())
    }
}

fn incomplete_warning(selection: &Selection<'_>, windows: &[Window]) -> Option<String> {
    let incomplete: Vec<_> = windows.iter().filter(|window| !window.is_complete()).collect();
    let fate = if selection.counts(incomplete.first()?) {
        "priced as far as the trace goes, so the cost is not exact"
    } else {
        "not priced; --incomplete prices what was traced"
    };
    Some(format!("{}: {fate}", counted(incomplete.len() as u64, "incomplete window")))
}
