//! Turns a window's steps into a tree in which equal subtrees are one.

use super::store::{CountedBlock, Link, Note, Store, Subtree, Target, Targets};
use ptslice_decoder::{Class, Classes, FoldedSteps, Piece, Step};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// How many links make a chunk.
const CHUNK: usize = 1024;

/// As much of a step as the inner loop needs.
#[derive(Clone, Copy)]
enum Action {
    Block { link: Link, instructions: u8 },
    Enter,
    Leave,
    Other,
}

/// A function that has been entered and not yet left.
#[derive(Clone, Copy)]
struct OpenFunction {
    /// The index of its `Enter` step.
    step: u32,
    /// Where its links begin in [`Builder::links`].
    first: usize,
    /// Where those begin that are in no chunk yet.
    loose: usize,
}

pub(super) struct Builder<'a> {
    steps: &'a [Step],
    store: Store,
    /// The links of the roots, and then those of each open function.
    links: Vec<Link>,
    open: Vec<OpenFunction>,
    subtree_ids: FxHashMap<Arc<[Link]>, u32>,
    chunk_ids: FxHashMap<Arc<[Link]>, u32>,
}

impl<'a> Builder<'a> {
    pub fn build(steps: &'a FoldedSteps, classes: Classes) -> Store {
        let mut builder = Self {
            steps: steps.distinct(),
            store: Store { classes, ..Store::default() },
            links: Vec::new(),
            open: Vec::new(),
            subtree_ids: FxHashMap::default(),
            chunk_ids: FxHashMap::default(),
        };
        let actions: Vec<_> = steps.distinct().iter().map(|step| builder.action_of(step)).collect();
        for piece in steps.pieces() {
            match piece {
                Piece::Segment(indexes) => {
                    indexes.iter().for_each(|&step| builder.take(step, actions[step as usize]));
                }
                Piece::Time(time) => builder.store.times.add(builder.store.end, time),
            }
        }
        while !builder.open.is_empty() {
            builder.leave();
        }
        let mut store = builder.store;
        store.roots = builder.links;
        count_occurrences(&mut store);
        store
    }

    fn action_of(&mut self, step: &Step) -> Action {
        match step {
            Step::Block(block) => {
                let link = Link::to(Target::Block(self.store.blocks.len() as u32));
                self.store.blocks.push(CountedBlock { block: block.clone(), times: 0 });
                Action::Block { link, instructions: block.instructions }
            }
            Step::Enter { .. } => Action::Enter,
            Step::Leave => Action::Leave,
            _ => Action::Other,
        }
    }

    #[inline]
    fn take(&mut self, step: u32, action: Action) {
        match action {
            Action::Block { link, instructions } if !self.open.is_empty() => {
                self.store.end += u64::from(instructions);
                self.add(link);
            }
            Action::Block { .. } => {}
            Action::Enter => {
                let first = self.links.len();
                self.open.push(OpenFunction { step, first, loose: first });
                self.links.push(Link::to(Target::Step(step)));
            }
            Action::Leave => self.leave(),
            Action::Other => self.note(step),
        }
    }

    fn note(&mut self, step: u32) {
        let position = self.store.end;
        match self.steps[step as usize] {
            Step::Pause => {
                self.store.times.pause(position);
                self.add(Link::to(Target::Step(step)));
            }
            Step::Gap(cause) => self.store.notes.push((position, Note::Gap(cause))),
            Step::Ptwrite(value) => self.store.notes.push((position, Note::Ptwrite(value))),
            _ => {}
        }
    }

    #[inline]
    fn add(&mut self, link: Link) {
        self.links.push(link);
        if let Some(function) = self.open.last_mut()
            && self.links.len() - function.loose >= CHUNK
        {
            let loose = &self.links[function.loose..];
            let id = self.chunk_ids.get(loose).copied().unwrap_or_else(|| {
                let (id, chunk) = (self.store.chunks.len() as u32, Arc::from(loose));
                self.chunk_ids.insert(Arc::clone(&chunk), id);
                self.store.chunks.push(chunk);
                id
            });
            self.links.truncate(function.loose);
            self.links.push(Link::to(Target::Chunk(id)));
            function.loose += 1;
        }
    }

    fn leave(&mut self) {
        let Some(function) = self.open.pop() else { return };
        let known = self.subtree_ids.get(&self.links[function.first..]).copied();
        let id = known.unwrap_or_else(|| self.add_subtree(function));
        self.links.truncate(function.first);
        self.add(Link::to(Target::Subtree(id)));
    }

    fn add_subtree(&mut self, open: OpenFunction) -> u32 {
        let Step::Enter { function, entry, class, .. } = &self.steps[open.step as usize] else {
            unreachable!("only an Enter opens a function");
        };
        let links: Arc<[Link]> = self.links[open.first..].into();
        let mut subtree = Subtree {
            function: function.clone(),
            entry: *entry,
            class: *class,
            self_instructions: 0,
            inclusive: 0,
            total: 0,
            descendants: 0,
            has_pause: false,
            own: 0,
            times: 0,
            links: links.clone(),
        };
        for target in Targets::new(&self.store.chunks, &links) {
            self.add_to_sums(&mut subtree, target);
        }
        let id = self.store.subtrees.len() as u32;
        self.store.subtrees.push(subtree);
        self.subtree_ids.insert(links, id);
        id
    }

    fn add_to_sums(&self, subtree: &mut Subtree, target: Target) {
        match target {
            Target::Block(index) => {
                let block = &self.store.blocks[index as usize].block;
                let instructions = u64::from(block.instructions);
                subtree.self_instructions += instructions;
                subtree.total += instructions;
                if self.store.classes.contains(block.class) {
                    subtree.inclusive += instructions;
                }
                if block.class == Class::Own {
                    subtree.own += instructions;
                }
            }
            Target::Subtree(index) => {
                let child = &self.store.subtrees[index as usize];
                subtree.inclusive += child.inclusive;
                subtree.total += child.total;
                subtree.own += child.own;
                subtree.descendants += 1 + child.descendants;
                subtree.has_pause |= child.has_pause;
            }
            Target::Step(index) => {
                subtree.has_pause |= matches!(self.steps[index as usize], Step::Pause);
            }
            Target::Chunk(_) => {}
        }
    }
}

/// A subtree occurs as often as all that link to it, and those come later in the list.
fn count_occurrences(store: &mut Store) {
    let roots = store.roots.clone();
    add_occurrences(store, &roots, 1);
    for id in (0..store.subtrees.len()).rev() {
        let (links, times) = (store.subtrees[id].links.clone(), store.subtrees[id].times);
        add_occurrences(store, &links, times);
    }
}

fn add_occurrences(store: &mut Store, links: &[Link], times: u64) {
    for target in Targets::new(&store.chunks, links) {
        match target {
            Target::Block(index) => store.blocks[index as usize].times += times,
            Target::Subtree(index) => store.subtrees[index as usize].times += times,
            Target::Chunk(_) | Target::Step(_) => {}
        }
    }
}
