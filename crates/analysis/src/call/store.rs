//! How a call tree is stored.

use super::times::Times;
use ptslice_decoder::{Block, Cause, Class, Classes, Entry, Function};
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Store {
    pub classes: Classes,
    pub blocks: Vec<CountedBlock>,
    /// Each comes after all that are below it.
    pub subtrees: Vec<Subtree>,
    /// Long lists of links are cut into chunks, so that the rounds of a loop are shared too.
    pub chunks: Vec<Arc<[Link]>>,
    pub roots: Vec<Link>,
    pub notes: Vec<(u64, Note)>,
    pub times: Times,
    pub end: u64,
}

pub(super) struct CountedBlock {
    pub block: Block,
    pub times: u64,
}

/// What a function did in one invocation, with all below it.
#[non_exhaustive]
pub struct Subtree {
    /// The function.
    pub function: Arc<Function>,
    /// How it came to run.
    pub entry: Entry,
    /// The class of its instructions.
    pub class: Class,
    /// Its own instructions, with those of the thunks that it used.
    pub self_instructions: u64,
    /// The instructions of the covered classes in it and below it.
    pub inclusive: u64,
    /// The same for all classes.
    pub total: u64,
    /// How many invocations lie below it.
    pub descendants: u64,
    /// Whether the trace stopped while it ran, as it does when the thread sleeps.
    pub has_pause: bool,
    /// The own instructions in it and below it.
    pub(crate) own: u64,
    /// How often it occurs in the call.
    pub(crate) times: u64,
    pub(super) links: Arc<[Link]>,
}

/// Something that happened between two blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum Note {
    Gap(Cause),
    Ptwrite(u64),
}

/// A [`Target`] in four bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Link(u32);

/// Each has an index into the list of its kind.
#[derive(Clone, Copy)]
pub(super) enum Target {
    Block(u32),
    Subtree(u32),
    Chunk(u32),
    /// Tells subtrees apart without being an item: the step that entered the function, or a pause.
    Step(u32),
}

impl Link {
    #[inline]
    pub fn to(target: Target) -> Self {
        match target {
            Target::Block(index) => Self(index << 2),
            Target::Subtree(index) => Self(index << 2 | 1),
            Target::Chunk(index) => Self(index << 2 | 2),
            Target::Step(index) => Self(index << 2 | 3),
        }
    }

    #[inline]
    pub fn target(self) -> Target {
        match self.0 & 3 {
            0 => Target::Block(self.0 >> 2),
            1 => Target::Subtree(self.0 >> 2),
            2 => Target::Chunk(self.0 >> 2),
            _ => Target::Step(self.0 >> 2),
        }
    }
}

/// Goes through a list of links, and through the chunks in it. A chunk holds no further chunks.
#[derive(Clone)]
pub(super) struct Targets<'a> {
    chunks: &'a [Arc<[Link]>],
    list: std::slice::Iter<'a, Link>,
    chunk: std::slice::Iter<'a, Link>,
}

impl<'a> Targets<'a> {
    pub fn new(chunks: &'a [Arc<[Link]>], list: &'a [Link]) -> Self {
        Self { chunks, list: list.iter(), chunk: [].iter() }
    }
}

impl Iterator for Targets<'_> {
    type Item = Target;

    #[inline]
    fn next(&mut self) -> Option<Target> {
        loop {
            match self.chunk.next().or_else(|| self.list.next())?.target() {
                Target::Chunk(index) => self.chunk = self.chunks[index as usize].iter(),
                target => return Some(target),
            }
        }
    }
}
