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
    pub transitions: TransitionCache,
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
    pub fn finish(&mut self, report: &mut Report) {
        let StackMachine { tree, symbolizer, .. } = self.sum_up(report);
        add_profile(tree, symbolizer, report);
    }

    /// The same with others, in an order that doesn't depend on which of them folded which window.
    pub fn finish_together(&mut self, others: Vec<Self>, report: &mut Report) {
        let StackMachine { tree, symbolizer, .. } = self.sum_up(report);
        for mut other in others {
            let other = other.sum_up(report);
            tree.absorb(&other.tree, &symbolizer.adopt_functions(&other.symbolizer));
        }
        add_profile(&tree.sorted(&symbolizer.function_ranks()), symbolizer, report);
    }

    fn sum_up(&mut self, report: &mut Report) -> &mut StackMachine {
        self.transitions.add_hits_to_profile();
        report.moves += self.transitions.counts;
        &mut self.transitions.machine
    }

    /// The part that serves any later decoding.
    pub fn into_symbolizer(self) -> Symbolizer {
        self.transitions.machine.symbolizer
    }
}

fn add_profile(tree: &ContextTree, symbolizer: &Symbolizer, report: &mut Report) {
    if tree.has_overflowed {
        let warning = "there are too many calling contexts; inclusive counts are too low";
        report.warnings.push(warning.into());
    }
    report.profile = tree.to_profile(&symbolizer.functions);
}
