//! One window as a tree of function calls over its blocks.

use ptslice_decoder::{Block, Cause, Class, Classes, Entry, Function, Step, Window};
use std::ops::Range;
use std::sync::Arc;

pub struct Call {
    pub window: Window,
    /// What `inclusive` and the views cover.
    pub classes: Classes,
    /// In the order in which they ran.
    pub blocks: Vec<Ran>,
    /// In the order in which they started.
    pub nodes: Vec<Node>,
    pub roots: Vec<usize>,
    /// Each with the index of the block that follows it.
    pub notes: Vec<(usize, Note)>,
    /// How many instructions had run at some times, in order.
    times: Vec<(u64, u64)>,
}

pub struct Ran {
    pub block: Block,
    pub node: usize,
    /// The window's instructions before it, of all classes.
    before: u64,
}

/// One run of a function.
pub struct Node {
    pub function: Arc<Function>,
    pub entry: Entry,
    pub class: Class,
    pub parent: Option<usize>,
    pub children: Vec<usize>,
    /// Its own and its children's.
    pub blocks: Range<usize>,
    pub self_instructions: u64,
    pub inclusive: u64,
    /// Whether the trace stopped while it ran, as it does when the thread sleeps.
    pub has_pause: bool,
}

pub enum Note {
    Gap(Cause),
    Ptwrite(u64),
}

/// What a function did, in order.
#[derive(Clone, Copy)]
pub enum Item {
    Block(usize),
    Child(usize),
}

impl Call {
    pub fn new(window: Window, steps: Vec<Step>, classes: Classes) -> Self {
        let (blocks, nodes, roots, notes, times) = Default::default();
        let mut call = Self { window, classes, blocks, nodes, roots, notes, times };
        let mut open = None;
        for step in steps {
            let (at, done) = (call.blocks.len(), call.instructions_before(call.blocks.len()));
            match (step, open) {
                (Step::Enter { function, entry, class, .. }, _) => {
                    open = Some(call.enter(open, function, entry, class));
                }
                (Step::Leave, Some(node)) => open = call.leave(node),
                (Step::Block(block), Some(node)) => {
                    let count = u64::from(block.instructions);
                    call.nodes[node].self_instructions += count;
                    call.nodes[node].inclusive +=
                        if classes.contains(block.class) { count } else { 0 };
                    call.blocks.push(Ran { block, node, before: done });
                }
                (Step::Time(time), _) if call.times.last().is_none_or(|last| last.1 <= time) => {
                    call.times.push((done, time));
                }
                (Step::Pause, _) => {
                    // The time away belongs to no instruction.
                    call.times.extend(call.times.last().map(|last| (done, last.1)));
                    open.into_iter().for_each(|node| call.nodes[node].has_pause = true);
                }
                (Step::Gap(cause), _) => call.notes.push((at, Note::Gap(cause))),
                (Step::Ptwrite(value), _) => call.notes.push((at, Note::Ptwrite(value))),
                _ => {}
            }
        }
        while let Some(node) = open {
            open = call.leave(node);
        }
        call
    }

    fn enter(
        &mut self,
        parent: Option<usize>,
        function: Arc<Function>,
        entry: Entry,
        class: Class,
    ) -> usize {
        let (id, at) = (self.nodes.len(), self.blocks.len());
        parent.map_or(&mut self.roots, |parent| &mut self.nodes[parent].children).push(id);
        let (children, self_instructions, inclusive, has_pause) = Default::default();
        let blocks = at..at;
        self.nodes.push(Node {
            function,
            entry,
            class,
            parent,
            children,
            blocks,
            self_instructions,
            inclusive,
            has_pause,
        });
        id
    }

    fn leave(&mut self, id: usize) -> Option<usize> {
        self.nodes[id].blocks.end = self.blocks.len();
        let Node { parent, inclusive, has_pause, .. } = self.nodes[id];
        self.nodes[parent?].inclusive += inclusive;
        self.nodes[parent?].has_pause |= has_pause;
        parent
    }

    pub fn covers(&self, node: usize) -> bool {
        self.classes.contains(self.nodes[node].class)
    }

    /// The outermost covered functions among `nodes` and below them.
    pub fn covered(&self, nodes: &[usize]) -> Vec<usize> {
        let within = |&node: &usize| match (self.nodes[node].inclusive, self.covers(node)) {
            (0, _) => Vec::new(),
            (_, true) => vec![node],
            (_, false) => self.covered(&self.nodes[node].children),
        };
        nodes.iter().flat_map(within).collect()
    }

    pub fn items(&self, node: usize) -> impl Iterator<Item = Item> {
        let Node { blocks, children, .. } = &self.nodes[node];
        let (mut at, mut children) = (blocks.start, children.iter().copied().peekable());
        std::iter::from_fn(move || {
            if let Some(child) = children.next_if(|&child| self.nodes[child].blocks.start <= at) {
                at = self.nodes[child].blocks.end;
                return Some(Item::Child(child));
            }
            at += 1;
            (at <= blocks.end).then_some(Item::Block(at - 1))
        })
    }

    /// The function and its callers, innermost first.
    pub fn callers(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |&node| self.nodes[node].parent)
    }

    /// The covered ones of those, outermost first.
    pub fn chain(&self, node: usize) -> Vec<usize> {
        let mut chain: Vec<_> = self.callers(node).filter(|&node| self.covers(node)).collect();
        chain.reverse();
        chain
    }

    /// The parent's block that called a function or jumped to it, past any thunk.
    pub fn call_site(&self, node: usize) -> Option<usize> {
        let parent = self.nodes[node].parent?;
        let mut before = (self.nodes[parent].blocks.start..self.nodes[node].blocks.start).rev();
        before.find(|&at| self.blocks[at].node == parent && !self.blocks[at].block.is_thunk)
    }

    /// Of all classes.
    pub fn instructions_in(&self, node: usize) -> u64 {
        let Range { start, end } = self.nodes[node].blocks;
        self.instructions_before(end) - self.instructions_before(start)
    }

    fn instructions_before(&self, block: usize) -> u64 {
        let all =
            || self.blocks.last().map_or(0, |ran| ran.before + u64::from(ran.block.instructions));
        self.blocks.get(block).map_or_else(all, |ran| ran.before)
    }

    /// When a block began. The time between two timing packets is shared out by instruction count.
    pub fn time_at(&self, block: usize) -> Option<u64> {
        self.time_after(self.instructions_before(block))
    }

    fn time_after(&self, done: u64) -> Option<u64> {
        let next = self.times.partition_point(|point| point.0 <= done);
        let &(from, then) = self.times[..next].last().or(self.times.first())?;
        let Some(&(to, until)) = self.times.get(next).filter(|_| next > 0) else {
            return Some(then);
        };
        Some(then + ((until - then) as f64 * (done - from) as f64 / (to - from) as f64) as u64)
    }

    /// The first block that began after a time.
    pub fn block_at(&self, time: u64) -> usize {
        self.blocks.partition_point(|ran| self.time_after(ran.before) <= Some(time))
    }

    pub fn duration(&self, node: usize) -> Option<u64> {
        let Range { start, end } = self.nodes[node].blocks;
        self.time_at(end)?.checked_sub(self.time_at(start)?)
    }

    /// The instructions that were traced, for each class that has any.
    pub fn by_class(&self) -> impl Iterator<Item = (Class, u64)> {
        let count = |&class: &Class| {
            let blocks = self.blocks.iter().filter(|ran| ran.block.class == class);
            (class, blocks.map(|ran| u64::from(ran.block.instructions)).sum())
        };
        Class::ALL.iter().map(count).filter(|class| class.1 > 0)
    }
}
