//! Going through a call tree as if nothing in it were shared.

use super::store::{Store, Subtree, Target, Targets};
use ptslice_decoder::{Block, Class, Entry};
use std::ops::Deref;

/// One run of a function, from its entry to its return.
#[derive(Clone, Copy)]
pub struct Invocation<'a> {
    store: &'a Store,
    id: u32,
    start: u64,
    /// The index of the caller's subtree.
    caller: Option<u32>,
    /// The index of the caller's last block before it, past any thunk.
    site: Option<u32>,
}

/// One thing that a function did.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Item<'a> {
    /// It ran a block, which began at this position.
    Block(&'a Block, u64),
    /// It called a function, jumped to one, or was interrupted.
    Child(Invocation<'a>),
}

impl<'a> Item<'a> {
    pub(crate) fn child(self) -> Option<Invocation<'a>> {
        match self {
            Self::Child(child) => Some(child),
            Self::Block(..) => None,
        }
    }
}

impl Deref for Invocation<'_> {
    type Target = Subtree;

    fn deref(&self) -> &Subtree {
        self.subtree()
    }
}

impl<'a> Invocation<'a> {
    pub(super) fn anywhere(store: &'a Store, id: u32) -> Self {
        Self { store, id, start: 0, caller: None, site: None }
    }

    /// What it did.
    pub fn subtree(self) -> &'a Subtree {
        &self.store.subtrees[self.id as usize]
    }

    /// Equal for the invocations of one call that did the same. It counts from 0, callees first.
    pub(crate) fn subtree_id(self) -> usize {
        self.id as usize
    }

    /// The position of its first instruction.
    pub fn start(self) -> u64 {
        self.start
    }

    /// The position after its last instruction.
    pub fn end(self) -> u64 {
        self.start + self.total
    }

    /// The function that called it, jumped to it, or was interrupted by it.
    pub(crate) fn caller(self) -> Option<&'a Subtree> {
        Some(&self.store.subtrees[self.caller? as usize])
    }

    /// The caller's block that led here, past any thunk.
    pub(crate) fn call_site(self) -> Option<&'a Block> {
        Some(&self.store.blocks[self.site? as usize].block)
    }

    /// Whether its class is among those that the call covers.
    pub fn is_covered(self) -> bool {
        self.store.classes.contains(self.class)
    }

    /// Whether it handles a page fault or another exception.
    pub(crate) fn is_fault(self) -> bool {
        self.entry == Entry::Interrupt && self.class == Class::Fault
    }

    /// Its blocks and children, in order.
    pub fn items(self) -> Items<'a> {
        let targets = Targets::new(&self.store.chunks, &self.subtree().links);
        Items { store: self.store, targets, position: self.start, owner: Some(self.id), site: None }
    }

    /// Its children, in order.
    pub fn children(self) -> impl Iterator<Item = Invocation<'a>> {
        self.items().filter_map(Item::child)
    }

    /// Itself if it is covered, and otherwise the outermost covered functions below it.
    pub(crate) fn outermost_covered(self) -> Vec<Self> {
        if self.inclusive == 0 {
            Vec::new()
        } else if self.is_covered() {
            vec![self]
        } else {
            self.covered_children()
        }
    }

    /// The outermost covered functions below it.
    pub(crate) fn covered_children(self) -> Vec<Self> {
        self.children().flat_map(Self::outermost_covered).collect()
    }

    /// From its entry to its return, in nanoseconds, if the trace has times.
    pub fn duration(self) -> Option<u64> {
        self.store.times.at(self.end())?.checked_sub(self.store.times.at(self.start)?)
    }
}

/// The items of one invocation.
#[derive(Clone)]
pub struct Items<'a> {
    store: &'a Store,
    targets: Targets<'a>,
    position: u64,
    owner: Option<u32>,
    site: Option<u32>,
}

impl<'a> Items<'a> {
    pub(super) fn of_roots(store: &'a Store) -> Self {
        let targets = Targets::new(&store.chunks, &store.roots);
        Self { store, targets, position: 0, owner: None, site: None }
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Item<'a>;

    #[inline]
    fn next(&mut self) -> Option<Item<'a>> {
        let (store, start) = (self.store, self.position);
        loop {
            match self.targets.next()? {
                Target::Block(index) => {
                    let block = &store.blocks[index as usize].block;
                    self.position += u64::from(block.instructions);
                    if !block.is_thunk {
                        self.site = Some(index);
                    }
                    return Some(Item::Block(block, start));
                }
                Target::Subtree(id) => {
                    let child =
                        Invocation { store, id, start, caller: self.owner, site: self.site };
                    self.position = child.end();
                    return Some(Item::Child(child));
                }
                Target::Chunk(_) | Target::Step(_) => {}
            }
        }
    }
}

/// The blocks of a call in order, each with its position.
#[derive(Clone)]
pub struct Blocks<'a> {
    stack: Vec<Items<'a>>,
}

impl<'a> Blocks<'a> {
    pub(super) fn new(items: Items<'a>) -> Self {
        Self { stack: vec![items] }
    }

    /// The next block at or after a position. Whole subtrees before it are passed in one step.
    pub(crate) fn next_from(&mut self, position: u64) -> Option<(&'a Block, u64)> {
        loop {
            match self.stack.last_mut()?.next() {
                Some(Item::Block(block, start)) if start >= position => {
                    return Some((block, start));
                }
                Some(Item::Child(child)) if child.end() > position => {
                    self.stack.push(child.items())
                }
                Some(_) => {}
                None => drop(self.stack.pop()),
            }
        }
    }
}

impl<'a> Iterator for Blocks<'a> {
    type Item = (&'a Block, u64);

    fn next(&mut self) -> Option<Self::Item> {
        self.next_from(0)
    }
}
