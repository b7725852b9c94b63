//! One window as a tree of function calls over its blocks.
//!
//! Equal subtrees are stored once, so a call takes memory for its distinct paths and not for its
//! length. A *position* is the number of instructions, of all classes, that ran before a point.

mod build;
mod store;
mod times;
mod walk;

pub use store::{Note, Subtree};
pub use walk::{Blocks, Invocation, Item, Items};

use build::Builder;
use ptslice_decoder::{Block, Class, Classes, FoldedSteps, Window};
use store::Store;

/// A window and its call tree.
#[non_exhaustive]
pub struct Call {
    /// Its name, result and counts.
    pub window: Window,
    /// The classes that [`Subtree::inclusive`] and the analyses cover.
    pub classes: Classes,
    store: Store,
}

impl Call {
    /// Builds the tree of a window from its steps.
    pub fn new(window: Window, steps: &FoldedSteps, classes: Classes) -> Self {
        Self { window, classes, store: Builder::build(steps, classes) }
    }

    /// The outermost functions, of any class.
    pub fn roots(&self) -> impl Iterator<Item = Invocation<'_>> {
        Items::of_roots(&self.store).filter_map(Item::child)
    }

    /// The outermost functions of the covered classes.
    pub fn bodies(&self) -> Vec<Invocation<'_>> {
        self.roots().flat_map(Invocation::outermost_covered).collect()
    }

    /// Every block in order, each with its position.
    pub fn blocks(&self) -> Blocks<'_> {
        Blocks::new(Items::of_roots(&self.store))
    }

    /// The instructions that were traced, for each class that has any.
    pub fn by_class(&self) -> Vec<(Class, u64)> {
        let of_class =
            |&class: &Class| (class, self.count_instructions(|block| block.class == class));
        Class::ALL.iter().map(of_class).filter(|&(_, count)| count > 0).collect()
    }

    /// How many instructions ran in the blocks that `is_wanted` picks.
    pub(crate) fn count_instructions(&self, is_wanted: impl Fn(&Block) -> bool) -> u64 {
        let wanted = self.store.blocks.iter().filter(|counted| is_wanted(&counted.block));
        wanted.map(|counted| counted.times * u64::from(counted.block.instructions)).sum()
    }

    /// Each distinct subtree once, callees before their callers. The positions in them mean nothing.
    pub(crate) fn distinct(&self) -> impl Iterator<Item = Invocation<'_>> {
        (0..self.store.subtrees.len() as u32).map(|id| Invocation::anywhere(&self.store, id))
    }

    /// The gaps and PTWRITE values, each with its position.
    pub(crate) fn notes(&self) -> &[(u64, Note)] {
        &self.store.notes
    }

    /// The position after the last instruction.
    pub(crate) fn end(&self) -> u64 {
        self.store.end
    }

    /// When a position was reached, on perf's clock.
    pub(crate) fn time_at(&self, position: u64) -> Option<u64> {
        self.store.times.at(position)
    }

    /// The first position that was reached after a time.
    pub(crate) fn position_after(&self, time: u64) -> u64 {
        self.store.times.position_after(time, self.end())
    }
}

/// Runs `work` on a stack that is large enough for the deepest call tree.
pub fn on_deep_stack<T: Send>(
    work: impl FnOnce() -> anyhow::Result<T> + Send,
) -> anyhow::Result<T> {
    const STACK: usize = 256 << 20;
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, work)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
