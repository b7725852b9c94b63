//! Why calls failed, in the words of `ptslice why`.

use crate::render::why::write_answer;
use anyhow::Result;
use ptslice_analysis::profile::forest::Pool;
use ptslice_analysis::why::{self, Answer, Explainer};
use ptslice_analysis::{Recording, Sources};
use ptslice_decoder::{FoldedSteps, Window};
use ptslice_text::printable;
use serde::Serialize;

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    text: String,
    is_inferred: bool,
    /// The functions that were running where the error was made, the outermost first.
    chain: Vec<String>,
}

pub struct Answers<'a> {
    explainer: Explainer<'a>,
    explanations: Pool<Explanation>,
}

impl<'a> Answers<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        Self { explainer: Explainer::new(recording), explanations: Pool::default() }
    }

    /// Returns the indexes of a window's explanations. It has none unless something failed.
    pub fn add(
        &mut self,
        sources: &mut Sources<'_>,
        window: &Window,
        steps: &FoldedSteps,
    ) -> Result<Vec<usize>> {
        let answers = if window.errno().is_some() || why::has_crashed(window) {
            self.explainer.all(sources, window, steps)?
        } else if why::may_carry_error(window) {
            self.explainer.carried(sources, window, steps)?
        } else {
            Vec::new()
        };
        answers.iter().map(|answer| Ok(self.explanations.add(explanation(answer)?))).collect()
    }

    pub fn all(&self) -> Vec<Explanation> {
        self.explanations.all().to_vec()
    }
}

fn explanation(answer: &Answer) -> Result<Explanation> {
    let mut chain = Vec::new();
    if let Some(origin) = answer.origins.first() {
        let callers = origin.made.callers.iter().map(|caller| &caller.function);
        chain.extend(callers.chain([&origin.made.function]).map(|name| printable(name).into()));
    }
    let mut styled = Vec::new();
    write_answer(answer, &mut styled)?;
    let text = anstream::adapter::strip_str(&String::from_utf8(styled)?).to_string();
    Ok(Explanation { text: text.trim().into(), is_inferred: !answer.from_values, chain })
}
