//! The calling contexts of many windows, with each distinct subtree stored once.

mod callers;
mod gaps;
mod pool;
mod twins;

pub use callers::{Edge, edges};
pub use pool::Pool;
pub use twins::stand_ins;

use super::contexts::ContextTree;
use crate::call::Call;
use gaps::{Gap, Holder};
use ptslice_decoder::{Cause, Class, Function, Profile};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// What a subtree stands for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Frame {
    /// The top of a window, or of a profile.
    Root,
    Function {
        name: String,
        class: Class,
    },
    /// Instructions are missing. Its parent ran last before them.
    Gap(Cause),
    /// The calls below [`MAX_DEPTH`](super::contexts::MAX_DEPTH).
    TooDeep,
}

/// All calls of a function under one chain of callers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Subtree {
    /// An index into [`Forest::frames`].
    pub frame: usize,
    pub calls: u64,
    pub self_instructions: u64,
    pub inclusive: u64,
    /// Indexes into [`Forest::subtrees`], each lower than this subtree's own.
    pub children: Children,
}

/// With AVX-512, comparing the empty `Vec`s of leaves is slow, since their pointers dangle.
pub type Children = SmallVec<[usize; 2]>;

pub struct Forest {
    pub frames: Pool<Frame>,
    pub subtrees: Pool<Subtree>,
    name_of: fn(&Function) -> String,
}

impl Forest {
    /// Functions to which `name_of` gives the same name are one.
    pub fn new(name_of: fn(&Function) -> String) -> Self {
        Self { frames: Pool::default(), subtrees: Pool::default(), name_of }
    }

    /// Returns its root. Interrupts are trees of their own.
    pub fn add_profile(&mut self, profile: &Profile) -> usize {
        self.add(&ContextTree::of_profile(profile, usize::MAX), &[])
    }

    /// Returns its root. Interrupts hang where they hit.
    pub fn add_call(&mut self, call: &Call) -> usize {
        let tree = ContextTree::of_call(call, usize::MAX);
        self.add(&tree, &gaps::locate(call, &tree))
    }

    /// Goes backwards, so that a node's children are stored before it is.
    fn add(&mut self, tree: &ContextTree<'_>, gaps: &[Gap]) -> usize {
        let mut frames = FxHashMap::default();
        // The subtrees that wait for their parent, each with its depth. The first child is last.
        let mut orphans: Vec<(usize, usize)> = Vec::new();
        for (index, node) in tree.nodes.iter().enumerate().rev() {
            let mut children = Children::new();
            while let Some((_, child)) = orphans.pop_if(|(depth, _)| *depth > node.depth) {
                children.push(child);
            }
            if node.hidden > 0 {
                children.push(self.add_leaf(Frame::TooDeep, 0, node.hidden));
            }
            children.extend(self.add_gaps(gaps, Holder::Node(index)));
            let frame = *frames
                .entry((std::ptr::from_ref(node.function), node.class))
                .or_insert_with(|| self.add_function(node.function, node.class));
            let subtree = self.add_subtree(frame, node.calls, node.self_instructions, children);
            orphans.push((node.depth, subtree));
        }
        let mut children = self.add_gaps(gaps, Holder::Before);
        children.extend(orphans.iter().rev().map(|&(_, subtree)| subtree));
        children.extend(self.add_gaps(gaps, Holder::After));
        let root = self.frames.add(Frame::Root);
        self.add_subtree(root, 0, 0, children)
    }

    fn add_function(&mut self, function: &Function, class: Class) -> usize {
        self.frames.add(Frame::Function { name: (self.name_of)(function), class })
    }

    fn add_gaps(&mut self, gaps: &[Gap], holder: Holder) -> Children {
        let held = gaps.iter().filter(|gap| gap.holder == holder);
        held.map(|gap| self.add_leaf(Frame::Gap(gap.cause), gap.count, 0)).collect()
    }

    fn add_leaf(&mut self, frame: Frame, calls: u64, instructions: u64) -> usize {
        let frame = self.frames.add(frame);
        self.add_subtree(frame, calls, instructions, Children::new())
    }

    fn add_subtree(
        &mut self,
        frame: usize,
        calls: u64,
        self_instructions: u64,
        children: Children,
    ) -> usize {
        let below: u64 = children.iter().map(|&child| self.subtrees.all()[child].inclusive).sum();
        let inclusive = self_instructions + below;
        self.subtrees.add(Subtree { frame, calls, self_instructions, inclusive, children })
    }
}
