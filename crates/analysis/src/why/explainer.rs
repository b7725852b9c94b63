//! Answers from values where a recording has them, and from the control flow where it doesn't.

use super::answer::{Answer, Subject, explain};
use super::data::Replayed;
use crate::call::Call;
use crate::recording::Recording;
use crate::source::Sources;
use crate::types::Types;
use crate::values::Values;
use anyhow::{Context, Result};
use ptslice_decoder::{Cause, Classes, FoldedSteps, Window};
use std::cell::OnceCell;

/// Explains the windows of one recording.
pub struct Explainer<'r> {
    recording: &'r Recording,
    values: Option<Values<'r>>,
    /// They are read when they are first needed.
    types: OnceCell<Types>,
}

impl<'r> Explainer<'r> {
    /// Uses the recording's values, if it has any. A log that can't be read is a warning.
    pub fn new(recording: &'r Recording) -> Self {
        let values = Values::of(&recording.trace).unwrap_or_else(|missing| {
            log::warn!("{missing}; {WITHOUT_VALUES}");
            None
        });
        if let Some(warning) = values.as_ref().and_then(Values::warning) {
            log::warn!("{warning}");
        }
        Self { values, ..Self::without_values(recording) }
    }

    /// Infers each answer from the control flow.
    pub fn without_values(recording: &'r Recording) -> Self {
        Self { recording, values: None, types: OnceCell::new() }
    }

    /// Whether there are values to answer from.
    pub fn has_values(&self) -> bool {
        self.values.is_some()
    }

    /// Explains a call's result, or its crash.
    pub fn result(
        &self,
        sources: &mut Sources<'_>,
        window: &Window,
        steps: &FoldedSteps,
    ) -> Result<Answer> {
        let replayed = if has_failed(window) { self.replay(sources, window, steps)? } else { None };
        self.result_of(replayed.as_ref(), sources, window, steps)
    }

    /// Explains the errors that a call sent in netlink messages and io_uring completions. Without
    /// values there are none.
    pub fn carried(
        &self,
        sources: &mut Sources<'_>,
        window: &Window,
        steps: &FoldedSteps,
    ) -> Result<Vec<Answer>> {
        let replayed =
            if window.is_complete() { self.replay(sources, window, steps)? } else { None };
        carried_by(replayed.as_ref(), sources, window)
    }

    /// The errors that a call carried, and then its result, unless that is a success beside them.
    pub fn all(
        &self,
        sources: &mut Sources<'_>,
        window: &Window,
        steps: &FoldedSteps,
    ) -> Result<Vec<Answer>> {
        let is_worth_it = has_failed(window) || window.is_complete() && may_carry_error(window);
        let replayed = if is_worth_it { self.replay(sources, window, steps)? } else { None };
        let mut answers = carried_by(replayed.as_ref(), sources, window)?;
        if answers.is_empty() || has_failed(window) {
            answers.push(self.result_of(replayed.as_ref(), sources, window, steps)?);
        }
        Ok(answers)
    }

    /// Explains what a function returned: the last time that it failed, or else the last time.
    pub fn at(
        &self,
        sources: &mut Sources<'_>,
        window: &Window,
        steps: &FoldedSteps,
        function: &str,
    ) -> Result<Answer> {
        let values = self.values.as_ref().context(
            "a function's result can be explained only from values; record with `--vm --values`",
        )?;
        let (trace, types) = (&self.recording.trace, self.types(sources)?);
        let mut answer = Replayed::new(trace, values, types, window, steps, Some(function))?
            .function(sources, function)?;
        if !window.is_complete() && !has_crashed(window) {
            answer.doubt = Some("part of the call is missing from the trace");
        }
        Ok(answer)
    }

    fn result_of(
        &self,
        replayed: Option<&Replayed<'_>>,
        sources: &mut Sources<'_>,
        window: &Window,
        steps: &FoldedSteps,
    ) -> Result<Answer> {
        match replayed {
            Some(replayed) if has_crashed(window) => return replayed.crash(sources),
            Some(replayed) if has_failed(window) => match replayed.result(sources)? {
                Some(answer) => return Ok(answer),
                None => log::warn!(
                    "window {}'s error was not made in the part that was replayed; {WITHOUT_VALUES}",
                    window.id
                ),
            },
            None if has_crashed(window) => {
                let doubt =
                    Some("a crash can be explained only from values; record with `--vm --values`");
                return Ok(Answer { subject: Subject::Crash, doubt, ..Answer::blank(window) });
            }
            _ => {}
        }
        explain(
            &self.recording.trace,
            sources,
            &Call::new(window.clone(), steps, Classes::default()),
        )
    }

    /// `None`, after a warning, if the window's values are damaged or were cut off.
    fn replay<'a>(
        &'a self,
        sources: &mut Sources<'_>,
        window: &'a Window,
        steps: &'a FoldedSteps,
    ) -> Result<Option<Replayed<'a>>> {
        let Some(values) = &self.values else { return Ok(None) };
        let replayed =
            Replayed::new(&self.recording.trace, values, self.types(sources)?, window, steps, None);
        Ok(replayed
            .inspect_err(|missing| log::warn!("window {}: {missing}; {WITHOUT_VALUES}", window.id))
            .ok())
    }

    fn types(&self, sources: &mut Sources<'_>) -> Result<&Types> {
        if let Some(types) = self.types.get() {
            return Ok(types);
        }
        let types = Types::of(&self.recording.trace, Some(sources))?;
        types.warnings().iter().for_each(|warning| log::warn!("{warning}"));
        Ok(self.types.get_or_init(|| types))
    }
}

const WITHOUT_VALUES: &str = "answering without values";

fn carried_by(
    replayed: Option<&Replayed<'_>>,
    sources: &mut Sources<'_>,
    window: &Window,
) -> Result<Vec<Answer>> {
    let Some(replayed) = replayed.filter(|_| may_carry_error(window)) else {
        return Ok(Vec::new());
    };
    if replayed.is_cut() {
        log::warn!(
            "window {} is so long that only its last part was searched for errors",
            window.id
        );
    }
    replayed.carried(sources)
}

/// Whether a call can talk to netlink or submit to an io_uring.
pub fn may_carry_error(window: &Window) -> bool {
    ["send", "write", "recv", "io_uring_enter"].iter().any(|prefix| window.name.starts_with(prefix))
}

/// Whether the kernel crashed or hung in a call.
pub fn has_crashed(window: &Window) -> bool {
    window.problems.iter().any(|problem| problem.cause == Cause::Crash)
}

fn has_failed(window: &Window) -> bool {
    has_crashed(window) || window.is_complete() && window.errno().is_some()
}
