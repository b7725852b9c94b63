//! What the page shows of a single window: its tree, its ledger, and why it failed.

use super::answers::Answers;
use super::ledgers::Book;
use super::trees::function_name;
use anyhow::Result;
use ptslice_analysis::call::Call;
use ptslice_analysis::cost::Accountant;
use ptslice_analysis::profile::forest::{self, Forest};
use ptslice_analysis::{Recording, Sources};
use ptslice_decoder::Window;
use rustc_hash::FxHashMap;
use serde::Serialize;

/// Windows that are alike share their tree, ledger and answers.
pub struct Details<'a> {
    pub forest: Forest,
    pub book: Book,
    pub answers: Answers<'a>,
    stand_ins: FxHashMap<u64, u64>,
    by_stand_in: FxHashMap<u64, WindowDetails>,
}

/// Indexes into the page's lists.
#[derive(Clone, Serialize)]
pub struct WindowDetails {
    tree: usize,
    ledger: usize,
    answers: Vec<usize>,
}

impl<'a> Details<'a> {
    /// Of the windows that fit into a number of instructions, the first ones first.
    pub fn of(
        recording: &'a Recording,
        windows: &[&Window],
        budget: u64,
        sources: &mut Sources<'_>,
    ) -> Result<Self> {
        let (mut forest, mut book) = (Forest::new(function_name), Book::default());
        let (mut accountant, mut answers) = (Accountant::new(recording), Answers::new(recording));
        let stand_ins = forest::stand_ins(recording, windows, budget);
        let ids: Vec<u64> = stand_ins.values().copied().collect();
        let mut by_stand_in = FxHashMap::default();
        recording.replay(&ids, |window, steps| {
            let included = recording.options.included;
            let tree = forest.add_call(&Call::new(window.clone(), &steps, included));
            let details = WindowDetails {
                tree,
                ledger: book.add(&accountant.ledger(&window, &steps)),
                answers: answers.add(sources, &window, &steps)?,
            };
            by_stand_in.insert(window.id, details);
            Ok(())
        })?;
        Ok(Self { forest, book, answers, stand_ins, by_stand_in })
    }

    pub fn of_window(&self, id: u64) -> Option<WindowDetails> {
        self.by_stand_in.get(self.stand_ins.get(&id)?).cloned()
    }
}
