//! What the window stage learns and sums up as it folds windows: the transitions, shapes and profile.

use super::context_tree::ContextTree;
use super::machine::StackMachine;
use super::shapes::Shapes;
use super::stack::Frames;
use super::symbolizer::{Symbolizer, base_name_hash};
use super::transitions::TransitionCache;
use crate::memo::Memo;
use crate::model::{Cut, Options, Report};

pub(crate) struct Folding {
    pub(super) transitions: TransitionCache,
    pub(super) shapes: Shapes,
}

impl Folding {
    pub fn new(symbolizer: Symbolizer, cut: &Cut, options: &Options) -> Self {
        let cut_function =
            if let Cut::Function(name) = cut { Some(base_name_hash(name)) } else { None };
        let machine = StackMachine {
            symbolizer,
            frames: Frames::default(),
            callees: Memo::default(),
            tree: ContextTree::default(),
            included: options.included,
            cut_function,
        };
        Self {
            transitions: TransitionCache::new(machine, options.caching()),
            shapes: Shapes::default(),
        }
    }

    /// Gives the report its profile.
    pub fn finish(self, report: &mut Report) -> Symbolizer {
        let (tree, symbolizer) = self.into_tree(report);
        add_profile(tree, &symbolizer, report);
        symbolizer
    }

    /// The same for several, in an order that doesn't depend on which of them folded which window.
    pub fn finish_together(all: Vec<Self>, report: &mut Report) -> Option<Symbolizer> {
        let mut trees = all.into_iter().map(|folding| folding.into_tree(report));
        let (mut sum, mut symbolizer) = trees.next()?;
        for (tree, other) in trees {
            sum.absorb(&tree, &symbolizer.adopt_functions(&other));
        }
        add_profile(sum.sorted(&symbolizer.function_ranks()), &symbolizer, report);
        Some(symbolizer)
    }

    fn into_tree(mut self, report: &mut Report) -> (ContextTree, Symbolizer) {
        self.transitions.flush(std::iter::empty());
        report.moves += self.transitions.counts;
        let StackMachine { tree, symbolizer, .. } = self.transitions.machine;
        (tree, symbolizer)
    }
}

fn add_profile(tree: ContextTree, symbolizer: &Symbolizer, report: &mut Report) {
    if tree.has_overflowed {
        let warning = "there are too many calling contexts; inclusive counts are too low";
        report.warnings.push(warning.into());
    }
    report.profile = tree.into_profile(&symbolizer.functions);
}
