//! Two recordings, compared name by name: over all calls, and on the usual path.

use super::gate::{Gate, Outcome};
use super::overall::{self, Findings, Inputs};
use super::scope::Scope;
use super::usual::{self, Compared, Paths, Usual};
use crate::call::Call;
use crate::select::Selection;
use crate::threads::of_both;
use crate::{Recording, Sources, fetch};
use anyhow::{Result, ensure};
use ptslice_decoder::Shape;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const OTHER_CPUS: &str =
    "the recordings are from different CPUs, for which the kernel picks different code";
const ONE_HAS_ENTRY: &str = "only one recording was made with --entry, so entry code is left out";

pub struct Comparison<'a> {
    pub recordings: [&'a Recording; 2],
    pub gate: &'a Gate,
    pub scope: Scope,
    /// By name.
    pub rows: Vec<Row>,
    pub warnings: Vec<String>,
}

/// One call's name in both recordings.
pub struct Row {
    pub name: Arc<str>,
    pub paths: [Option<Paths>; 2],
    /// Of all calls. Like `compared`, it is `None` unless both have a complete call.
    pub findings: Option<Findings>,
    pub compared: Option<Compared>,
}

/// What one recording brings to the comparison.
struct Side {
    names: BTreeMap<Arc<str>, Paths>,
    /// One call on each name's usual path.
    examples: BTreeMap<Arc<str>, Arc<Call>>,
    shapes: BTreeMap<u64, Shape>,
    warnings: Vec<String>,
}

impl Side {
    fn of(selection: &Selection<'_>, scope: Scope) -> Result<Self> {
        let (recording, path) = (selection.recording, selection.recording.path.display());
        let (names, report) = usual::by_name(recording, scope, |window| selection.matches(window))?;
        selection.check_ids(&report)?;
        let ids: Vec<_> = names.values().filter_map(|paths| Some(paths.usual()?.example)).collect();
        if ids.is_empty() {
            return Err(fetch::nothing_selected(&report, "complete call").context(path.to_string()));
        }
        let calls = fetch::calls(selection, &ids, recording.options.included)?.calls;
        let examples = calls.into_iter().map(|call| (call.window.name.clone(), call)).collect();
        let warnings = recording.warnings(&report).map(|warning| format!("{path}: {warning}"));
        Ok(Self { names, examples, warnings: warnings.collect(), shapes: report.shapes })
    }

    fn complete_names(&self) -> String {
        self.examples.keys().map(|name| &**name).collect::<Vec<_>>().join(", ")
    }
}

/// Both recordings must [include](Scope::include_in) their scope. `sources` are the second's.
pub fn compare<'a>(
    selections: [&Selection<'a>; 2],
    gate: &'a Gate,
    sources: &mut Sources<'_>,
) -> Result<Comparison<'a>> {
    let recordings = selections.map(|selection| selection.recording);
    let scope = Scope::of(&recordings);
    let [mut before, mut after] = of_both(recordings, |side| Side::of(selections[side], scope))?;
    let common: Vec<_> =
        before.examples.keys().filter(|&name| after.examples.contains_key(name)).cloned().collect();
    ensure!(
        !common.is_empty(),
        "the recordings have no complete call in common: the first has {}; the second has {}",
        before.complete_names(),
        after.complete_names()
    );
    let calls_of = |name| [&before, &after].map(|side| &side.names[name].complete[..]);
    let (calls, shapes) = (common.iter().map(calls_of).collect(), [&before.shapes, &after.shapes]);
    let overall = overall::compare(&Inputs { recordings, shapes, calls, scope, gate }, sources)?;
    let mut findings: BTreeMap<_, _> = common.iter().zip(overall.findings).collect();

    let names: BTreeSet<_> = before.names.keys().chain(after.names.keys()).cloned().collect();
    let mut rows = Vec::new();
    for name in names {
        let examples = before.examples.get(&name).zip(after.examples.get(&name));
        rows.push(Row {
            paths: [before.names.remove(&name), after.names.remove(&name)],
            findings: findings.remove(&name),
            compared: examples.map(|(before, after)| Compared::new([before, after], scope)),
            name,
        });
    }
    let mut warnings = [before.warnings, after.warnings, unlike_origins(recordings)].concat();
    warnings.extend(overall.warnings.into_iter().chain(sources.warnings().cloned()));
    Ok(Comparison { recordings, gate, scope, rows, warnings })
}

fn unlike_origins(recordings: [&Recording; 2]) -> Vec<String> {
    let [before, after] = recordings.map(|recording| recording.trace.origin());
    let mut warnings = Vec::new();
    if before.cpu != after.cpu {
        warnings.push(OTHER_CPUS.into());
    }
    if before.covers_entry != after.covers_entry {
        warnings.push(ONE_HAS_ENTRY.into());
    }
    warnings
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
        match self.compared.as_ref().zip(self.findings.as_ref()) {
            Some((compared, findings)) => compared.is_different || findings.is_different(),
            None => before.is_some() != after.is_some(),
        }
    }

    /// Whether at most half of a recording's calls take its usual path.
    pub fn lacks_majority(&self) -> bool {
        let lacks =
            |paths: &Paths| paths.usual().is_some_and(|usual| usual.count * 2 <= paths.calls);
        self.paths.iter().flatten().any(lacks)
    }

    /// A gate guards what the first recording has.
    pub fn outcome(&self, gate: &Gate) -> Outcome {
        match &self.findings {
            _ if !gate.is_set() => Outcome::failing_if(self.is_different()),
            Some(findings) => Outcome::failing_if(findings.fails()),
            None if self.usual()[0].is_none() => Outcome::Pass,
            None => Outcome::CantCompare,
        }
    }
}
