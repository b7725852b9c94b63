//! Two recordings, compared by each call's usual path.

use super::edits::{self, Edit};
use super::functions::{self, Change};
use super::gate::{Difference, Gate, Outcome};
use super::listed::Listed;
use super::usual::{self, Paths, Usual};
use crate::Recording;
use crate::call::Call;
use crate::fetch;
use crate::select::Selection;
use anyhow::{Result, ensure};
use ptslice_decoder::{Block, Class, Classes, Window};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub struct Comparison<'a> {
    pub recordings: [&'a Recording; 2],
    pub gate: Gate,
    /// By name.
    pub rows: Vec<Row>,
    pub warnings: Vec<String>,
}

/// One call's name in both recordings.
pub struct Row {
    pub name: Arc<str>,
    pub paths: [Option<Paths>; 2],
    /// `None` unless both have a complete call.
    pub compared: Option<Compared>,
}

/// A call on each recording's usual path.
pub struct Compared {
    pub windows: [Window; 2],
    pub own: [u64; 2],
    /// The own counts, as they would be if no thunk had come or gone.
    pub judged: [u64; 2],
    pub changes: Vec<Change>,
    pub edits: Listed<Edit>,
    pub is_different: bool,
}

/// What one recording brings to the comparison.
struct Side {
    names: BTreeMap<Arc<str>, Paths>,
    /// One call on each name's usual path.
    examples: BTreeMap<Arc<str>, Arc<Call>>,
    warnings: Vec<String>,
}

impl Side {
    fn of(selection: &Selection<'_>) -> Result<Self> {
        let (recording, path) = (selection.recording, selection.recording.path.display());
        let (names, report) = usual::by_name(recording, |window| selection.matches(window))?;
        selection.check_ids(&report)?;
        let ids: Vec<_> = names.values().filter_map(|paths| Some(paths.usual()?.example)).collect();
        if ids.is_empty() {
            return Err(fetch::nothing_selected(&report, "complete call").context(path.to_string()));
        }
        let calls = fetch::calls(selection, &ids, Classes::default())?.calls;
        let examples = calls.into_iter().map(|call| (call.window.name.clone(), call)).collect();
        let warnings = recording.warnings(&report).map(|warning| format!("{path}: {warning}"));
        Ok(Self { names, examples, warnings: warnings.collect() })
    }

    fn complete_names(&self) -> String {
        self.examples.keys().map(|name| &**name).collect::<Vec<_>>().join(", ")
    }
}

pub fn compare<'a>(selections: [&Selection<'a>; 2], gate: Gate) -> Result<Comparison<'a>> {
    let (mut before, mut after) = (Side::of(selections[0])?, Side::of(selections[1])?);
    let names: BTreeSet<_> = before.names.keys().chain(after.names.keys()).cloned().collect();
    let mut rows = Vec::new();
    for name in names {
        let examples = before.examples.get(&name).zip(after.examples.get(&name));
        rows.push(Row {
            paths: [before.names.remove(&name), after.names.remove(&name)],
            compared: examples.map(|(before, after)| Compared::new([before, after])),
            name,
        });
    }
    ensure!(
        rows.iter().any(|row| row.compared.is_some()),
        "the recordings have no complete call in common: the first has {}; the second has {}",
        before.complete_names(),
        after.complete_names()
    );
    let recordings = selections.map(|selection| selection.recording);
    let mut warnings = [before.warnings, after.warnings].concat();
    if recordings[0].trace.origin().cpu != recordings[1].trace.origin().cpu {
        warnings.push(
            "the recordings are from different CPUs, for which the kernel picks different code"
                .into(),
        );
    }
    Ok(Comparison { recordings, gate, rows, warnings })
}

impl Comparison<'_> {
    pub fn outcome(&self) -> Outcome {
        self.rows.iter().map(|row| row.outcome(self.gate)).max().unwrap_or(Outcome::Pass)
    }
}

impl Row {
    pub fn usual(&self) -> [Option<Usual>; 2] {
        self.paths.each_ref().map(|paths| paths.as_ref()?.usual())
    }

    pub fn is_different(&self) -> bool {
        let [before, after] = self.usual();
        let is_in_one = before.is_some() != after.is_some();
        self.compared.as_ref().map_or(is_in_one, |compared| compared.is_different)
    }

    /// Whether at most half of a recording's calls take its usual path.
    pub fn lacks_majority(&self) -> bool {
        let lacks =
            |paths: &Paths| paths.usual().is_some_and(|usual| usual.count * 2 <= paths.calls);
        self.paths.iter().flatten().any(lacks)
    }

    /// A gate guards what the first recording has.
    pub fn outcome(&self, gate: Gate) -> Outcome {
        if gate.percent.is_some() && self.usual()[0].is_none() {
            return Outcome::Pass;
        }
        let own = self.compared.as_ref().map(|compared| compared.judged);
        gate.judge(Difference { is_any: self.is_different(), own })
    }
}

impl Compared {
    fn new(calls: [&Call; 2]) -> Self {
        let both_place_thunks =
            calls.iter().all(|call| call.count_instructions(is_placed_by_address) > 0);
        let counts = |block: &Block| {
            block.class == Class::Own && !(both_place_thunks && is_placed_by_address(block))
        };
        let own = calls.map(|call| call.window.instructions.of(Class::Own).unwrap_or(0));
        let counted = calls.map(|call| call.count_instructions(counts));
        let (changes, edits) = (functions::changes(calls, counts), edits::find(calls));
        Self {
            windows: calls.map(|call| call.window.clone()),
            own,
            judged: [own[0], own[0] - counted[0] + counted[1]],
            is_different: !changes.is_empty()
                || !edits.is_empty()
                || !functions::decide_alike(calls, counts),
            changes,
            edits,
        }
    }
}

/// Against ITS the kernel sends a branch through a thunk only if it lies in the lower half of a
/// cache line. So these come and go when code merely shifts. Those for indirect branches have no name.
fn is_placed_by_address(block: &Block) -> bool {
    let name = &block.symbol.name;
    block.is_thunk
        && (name.starts_with("its_")
            || name.contains("_its_")
            || block.symbol.module.is_none() && name.starts_with('['))
}
