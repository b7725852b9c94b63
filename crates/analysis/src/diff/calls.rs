//! Two calls of one recording: their forks, and the functions gained and lost.

use super::forks::{self, Fork};
use super::functions::{self, Change};
use super::gate::{Difference, Gate, Outcome};
use super::listed::Listed;
use super::usual;
use crate::call::Call;
use crate::code::symbolic;
use crate::fetch::{self, Fetched};
use crate::place::Place;
use crate::select::Selection;
use crate::source::Sources;
use anyhow::{Context, Result, bail};
use ptslice_decoder::{Class, Classes};
use std::sync::Arc;

pub struct Comparison {
    pub calls: [Arc<Call>; 2],
    pub forks: Listed<PlacedFork>,
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
}

pub struct PlacedFork {
    pub fork: Fork,
    pub place: Place,
    /// Such as `vfs_read+0x1c`; `None` if the function ends first.
    pub rejoin: Option<String>,
}

/// Compares the two picked windows, or the one with a usual call of its name.
pub fn compare(selection: &Selection<'_>, sources: &mut Sources<'_>) -> Result<Comparison> {
    let (recording, trace) = (selection.recording, &selection.recording.trace);
    let ids = match selection.ids[..] {
        [id] => [usual_twin(selection, id)?, id],
        [first, second] => [first, second],
        _ => bail!("name one window or two"),
    };
    // Interrupts hit anywhere, so they have no twin to be aligned with.
    let classes = recording.options.included.iter().filter(|&class| class != Class::Irq);
    let classes = classes.fold(Classes::default(), Classes::with);
    let Fetched { calls, report } = fetch::calls(selection, &ids, classes)?;
    if let Some(call) = calls.iter().find(|call| !selection.counts(&call.window)) {
        let (id, why) = (call.window.id, &call.window.problems[0].message);
        bail!(
            "window {id} is incomplete: {why}\n  add --incomplete to compare it as far as it goes"
        );
    }
    let pair = [&*calls[0], &*calls[1]];
    let Listed { first, count } = forks::find(pair);
    let place = |fork: Fork| {
        let place = Place::new(trace, sources, &fork.block, fork.address())?;
        let rejoin = fork.rejoin.map(|(view, address)| symbolic(trace, view, address));
        Ok(PlacedFork { fork, place, rejoin })
    };
    Ok(Comparison {
        forks: Listed { first: first.into_iter().map(place).collect::<Result<_>>()?, count },
        changes: functions::changes(pair, |block| classes.contains(block.class)),
        warnings: recording.warnings(&report).chain(sources.warnings()).cloned().collect(),
        calls: [calls[0].clone(), calls[1].clone()],
    })
}

/// A call of the same name as window `id`, on the most common path.
fn usual_twin(selection: &Selection<'_>, id: u64) -> Result<u64> {
    let name = fetch::calls(selection, &[id], Classes::default())?.calls[0].window.name.clone();
    let (names, _) =
        usual::by_name(selection.recording, |window| window.name == name && window.id != id)?;
    let usual = names.get(&name).and_then(usual::Paths::usual).with_context(|| {
        format!("there is no other complete call of {name}; name a second window with -w")
    })?;
    Ok(usual.example)
}

impl Comparison {
    pub fn is_different(&self) -> bool {
        !self.forks.is_empty() || !self.changes.is_empty()
    }

    pub fn own(&self) -> Option<[u64; 2]> {
        let [first, second] =
            self.calls.each_ref().map(|call| call.window.instructions.of(Class::Own));
        Some([first?, second?])
    }

    pub fn outcome(&self, gate: Gate) -> Outcome {
        let are_complete = self.calls.iter().all(|call| call.window.is_complete());
        let own = if are_complete { self.own() } else { None };
        gate.judge(Difference { is_any: self.is_different(), own })
    }
}
