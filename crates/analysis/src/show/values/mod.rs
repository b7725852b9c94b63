//! A call's values as `show` spells them: each function's arguments and result, and the operands.

mod calls;
mod operands;

pub use calls::TypedCall;
pub use operands::{Comparison, Operand, Operands};

use super::scope::Scope;
use crate::call::Invocation;
use crate::types::{Labels, Types};
use crate::values::{Replay, Values};
use crate::{Recording, Sources};
use anyhow::{Result, bail};
use calls::Calls;
use operands::Follower;
use ptslice_decoder::{FoldedSteps, Trace, Window};
use rustc_hash::FxHashMap;

/// How many instructions are replayed between two looks at the keyboard.
const STRIDE: u64 = 1000;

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
        let mut logged = Self { values, types, steps: FxHashMap::default() };
        logged.turn_to(recording, ids)?;
        Ok(Some(logged))
    }

    /// Takes other windows of the recording, and keeps its types.
    pub fn turn_to(&mut self, recording: &Recording, ids: &[u64]) -> Result<()> {
        self.steps.clear();
        recording.replay(ids, |window, folded| {
            self.steps.insert(window.id, folded);
            Ok(())
        })?;
        Ok(())
    }

    /// Replays the whole window once, because a result and a label may come late.
    pub fn of_scope<'a>(&'a self, scope: &Scope<'a>) -> Option<ScopeValues<'a>> {
        let mut values = self.unread(scope)?;
        while !values.is_read() {
            values.read_on();
        }
        Some(values)
    }

    /// The same, but that replay is left to [`ScopeValues::read_on`].
    pub fn unread<'a>(&'a self, scope: &Scope<'a>) -> Option<ScopeValues<'a>> {
        let (trace, window, types) = (&scope.recording.trace, &scope.call.window, &self.types);
        let log =
            WindowLog { trace, values: &self.values, window, steps: self.steps.get(&window.id)? };
        Some(ScopeValues {
            types,
            labels: Labels::new(types),
            calls: Calls::new(scope, types),
            unread: Some(log.replay()),
            follower: log.follower(),
            log,
            warning: None,
        })
    }
}

/// All that it takes to replay one window.
struct WindowLog<'a> {
    trace: &'a Trace,
    values: &'a Values<'a>,
    window: &'a Window,
    steps: &'a FoldedSteps,
}

impl<'a> WindowLog<'a> {
    fn replay(&self) -> Replay<'a> {
        self.values.replay(self.window, self.steps)
    }

    fn follower(&self) -> Follower<'a> {
        Follower::new(self.trace, self.replay())
    }
}

/// The values of one scope. Operands must be asked for in the order in which they ran, unless they
/// are [approached](Self::approach).
pub struct ScopeValues<'a> {
    log: WindowLog<'a>,
    types: &'a Types,
    labels: Labels<'a>,
    calls: Calls<'a>,
    /// The first replay, until it ends.
    unread: Option<Replay<'a>>,
    follower: Follower<'a>,
    warning: Option<String>,
}

impl ScopeValues<'_> {
    /// Says why, if the values end before the window does.
    pub fn warning(&self) -> Option<String> {
        self.warning.clone()
    }

    /// Until then, results and names may be missing.
    pub fn is_read(&self) -> bool {
        self.unread.is_none()
    }

    /// Takes the first replay a short way further.
    pub fn read_on(&mut self) {
        for _ in 0..STRIDE {
            let Some(replay) = &mut self.unread else { return };
            match replay.advance() {
                Ok(Some(event)) => {
                    self.labels.observe(&event, replay);
                    self.calls.observe(&event, replay);
                }
                Ok(None) => self.unread = None,
                Err(missing) => {
                    let id = self.log.window.id;
                    self.warning = Some(format!("window {id} lacks values: {missing}"));
                    self.unread = None;
                }
            }
        }
    }

    /// Goes a short way towards any position. Returns whether its operands now come at once.
    pub fn approach(&mut self, position: u64) -> bool {
        if self.follower.position() > position {
            self.follower = self.log.follower();
        }
        let stop = self.follower.position() + STRIDE;
        position <= stop || !self.follower.skip_to(stop)
    }

    /// `None` if the function has no signature, or its entry wasn't seen.
    pub fn call(&self, invocation: Invocation<'_>) -> Option<TypedCall> {
        self.calls.spell(invocation, &self.labels)
    }

    /// Whether the call failed, and the function returned the same error, in 32 or 64 bits.
    pub fn returns_the_error(&self, invocation: Invocation<'_>) -> bool {
        let Some(errno) = self.log.window.errno() else { return false };
        let spellings = [u64::from(errno).wrapping_neg(), u64::from(errno.wrapping_neg())];
        self.calls.result(invocation).is_some_and(|result| spellings.contains(&result))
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
