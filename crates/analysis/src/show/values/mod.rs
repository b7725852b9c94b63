//! A call's values as `show` spells them: each function's arguments and result, and the operands.

mod calls;
mod operands;

pub use calls::TypedCall;
pub use operands::{Comparison, Operand, Operands};

use super::scope::Scope;
use crate::call::Invocation;
use crate::types::{Labels, Types};
use crate::values::{Missing, Replay, Values};
use crate::{Recording, Sources};
use anyhow::{Result, bail};
use calls::Calls;
use operands::Follower;
use ptslice_decoder::FoldedSteps;
use rustc_hash::FxHashMap;

/// What a recording has logged of some windows.
pub struct Logged<'r> {
    values: Values<'r>,
    types: Types,
    /// By window.
    steps: FxHashMap<u64, FoldedSteps>,
}

impl<'r> Logged<'r> {
    /// `None`, with a warning, if the log is damaged. Fails if there is no log.
    pub fn of(
        recording: &'r Recording,
        ids: &[u64],
        sources: &mut Sources<'_>,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Self>> {
        let values = match Values::of(&recording.trace) {
            Ok(Some(values)) => values,
            Ok(None) => bail!(
                "{} has no values; record with `ptslice record --vm --values`",
                recording.path.display()
            ),
            Err(missing) => {
                warnings.push(format!("no values are shown: {missing}"));
                return Ok(None);
            }
        };
        let types = Types::of(&recording.trace, Some(sources))?;
        warnings.extend_from_slice(types.warnings());
        let mut steps = FxHashMap::default();
        recording.replay(ids, |window, folded| {
            steps.insert(window.id, folded);
            Ok(())
        })?;
        Ok(Some(Self { values, types, steps }))
    }

    /// Replays the whole window once, because a result and a label may come late.
    pub fn of_scope<'a>(&'a self, scope: &Scope<'a>) -> Option<ScopeValues<'a>> {
        let (window, types) = (&scope.call.window, &self.types);
        let steps = self.steps.get(&window.id)?;
        let replay = || self.values.replay(window, steps);
        let (mut labels, mut calls) = (Labels::new(types), Calls::new(scope, types));
        let warning = observe(replay(), &mut labels, &mut calls)
            .err()
            .map(|missing| format!("window {} lacks values: {missing}", window.id));
        let follower = Follower::new(&scope.recording.trace, replay());
        Some(ScopeValues { types, labels, calls, follower, warning })
    }

    /// Lets the operands of a scope's window be asked for from its start again.
    pub fn rewind<'a>(&'a self, scope: &Scope<'a>, values: &mut ScopeValues<'a>) {
        let window = &scope.call.window;
        if let Some(steps) = self.steps.get(&window.id) {
            let replay = self.values.replay(window, steps);
            values.follower = Follower::new(&scope.recording.trace, replay);
        }
    }
}

/// The values of one scope. Operands must be asked for in the order in which they ran.
pub struct ScopeValues<'a> {
    types: &'a Types,
    labels: Labels<'a>,
    calls: Calls<'a>,
    follower: Follower<'a>,
    warning: Option<String>,
}

impl ScopeValues<'_> {
    /// Says why, if the values end before the window does.
    pub fn warning(&self) -> Option<String> {
        self.warning.clone()
    }

    /// `None` if the function has no signature, or its entry wasn't seen.
    pub fn call(&self, invocation: Invocation<'_>) -> Option<TypedCall> {
        self.calls.spell(invocation, &self.labels)
    }

    /// Of the instruction at a position.
    pub fn operands(&mut self, position: u64) -> Option<Operands> {
        self.follower.operands(position, self.types, &self.labels)
    }

    /// What set the flags for the conditional jump at a position.
    pub fn comparison(&mut self, position: u64) -> Option<Comparison> {
        self.follower.comparison(position, self.types, &self.labels)
    }
}

fn observe(mut replay: Replay, labels: &mut Labels, calls: &mut Calls) -> Result<(), Missing> {
    while let Some(event) = replay.advance()? {
        labels.observe(&event, &replay);
        calls.observe(&event, &replay);
    }
    Ok(())
}
