//! Turns a window's steps into a tree in which equal subtrees are one.

use super::store::{CountedBlock, Link, Note, Store, Subtree, Target, Targets};
use ptslice_decoder::{Class, Classes, FoldedSteps, Piece, Step};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// How many links make a chunk.
const CHUNK: usize = 1024;

/// What a segment of steps does to the tree. Functions that begin and end inside it are links already.
enum Action {
    Add {
        links: Vec<Link>,
        instructions: u64,
    },
    /// With the index of the step.
    Enter(u32),
    Leave,
    Note(u32),
}

/// A function that has been entered and not yet left.
#[derive(Clone, Copy)]
struct OpenFunction {
    /// Where its links begin in [`Builder::links`]. The first is to its `Enter` step.
    first: usize,
    /// Where those begin that are in no chunk yet.
    loose: usize,
}

pub(super) struct Builder<'a> {
    steps: &'a [Step],
    /// By step, for those that are blocks.
    block_ids: Vec<u32>,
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
            block_ids: Vec::new(),
            store: Store { classes, ..Store::default() },
            links: Vec::new(),
            open: Vec::new(),
            subtree_ids: FxHashMap::default(),
            chunk_ids: FxHashMap::default(),
        };
        builder.add_blocks();
        let mut segments = Vec::new();
        for piece in steps.pieces() {
            match piece {
                // Most segments come only once, and for those a list of actions would be wasted.
                Piece::Segment { id, steps } if id as usize == segments.len() => {
                    segments.push(None);
                    steps.iter().for_each(|&step| builder.take_step(step));
                }
                Piece::Segment { id, steps } => {
                    let actions =
                        segments[id as usize].get_or_insert_with(|| builder.actions_of(steps));
                    actions.iter().for_each(|action| builder.take(action));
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

    fn add_blocks(&mut self) {
        self.store.blocks.reserve(self.steps.len());
        for step in self.steps {
            self.block_ids.push(self.store.blocks.len() as u32);
            if let Step::Block(block) = step {
                self.store.blocks.push(CountedBlock { block: block.clone(), times: 0 });
            }
        }
    }

    fn actions_of(&mut self, segment: &[u32]) -> Vec<Action> {
        let mut actions = Vec::new();
        for &step in segment {
            match (&self.steps[step as usize], &actions[..]) {
                (Step::Block(block), _) => {
                    let link = Link::to(Target::Block(self.block_ids[step as usize]));
                    append(&mut actions, link, block.instructions.into());
                }
                (Step::Enter { .. }, _) => actions.push(Action::Enter(step)),
                (
                    Step::Leave,
                    &[.., Action::Enter(entered), Action::Add { ref links, instructions }],
                ) if links.len() + 1 < CHUNK => {
                    let links = [&[Link::to(Target::Step(entered))], &links[..]].concat();
                    actions.truncate(actions.len() - 2);
                    let id = self.subtree_ids.get(&links[..]).copied();
                    let id = id.unwrap_or_else(|| self.add_subtree(links.into()));
                    append(&mut actions, Link::to(Target::Subtree(id)), instructions);
                }
                (Step::Leave, _) => actions.push(Action::Leave),
                _ => actions.push(Action::Note(step)),
            }
        }
        actions
    }

    fn take_step(&mut self, step: u32) {
        match &self.steps[step as usize] {
            Step::Block(block) => {
                self.store.end += u64::from(block.instructions);
                self.add(&[Link::to(Target::Block(self.block_ids[step as usize]))]);
            }
            Step::Enter { .. } => self.take(&Action::Enter(step)),
            Step::Leave => self.leave(),
            _ => self.note(step),
        }
    }

    fn take(&mut self, action: &Action) {
        match *action {
            Action::Add { ref links, instructions } => {
                self.store.end += instructions;
                self.add(links);
            }
            Action::Enter(step) => {
                let first = self.links.len();
                self.open.push(OpenFunction { first, loose: first });
                self.links.push(Link::to(Target::Step(step)));
            }
            Action::Leave => self.leave(),
            Action::Note(step) => self.note(step),
        }
    }

    fn note(&mut self, step: u32) {
        let position = self.store.end;
        match self.steps[step as usize] {
            Step::Pause => {
                self.store.times.pause(position);
                self.add(&[Link::to(Target::Step(step))]);
            }
            Step::Gap(cause) => self.store.notes.push((position, Note::Gap(cause))),
            Step::Ptwrite(value) => self.store.notes.push((position, Note::Ptwrite(value))),
            _ => {}
        }
    }

    #[inline]
    fn add(&mut self, links: &[Link]) {
        self.links.extend_from_slice(links);
        while let Some(function) = self.open.last_mut()
            && self.links.len() - function.loose >= CHUNK
        {
            let full = function.loose..function.loose + CHUNK;
            let loose = &self.links[full.clone()];
            let id = self.chunk_ids.get(loose).copied().unwrap_or_else(|| {
                let (id, chunk) = (self.store.chunks.len() as u32, Arc::from(loose));
                self.chunk_ids.insert(Arc::clone(&chunk), id);
                self.store.chunks.push(chunk);
                id
            });
            self.links.splice(full, [Link::to(Target::Chunk(id))]);
            function.loose += 1;
        }
    }

    fn leave(&mut self) {
        let Some(function) = self.open.pop() else { return };
        let known = self.subtree_ids.get(&self.links[function.first..]).copied();
        let id = known.unwrap_or_else(|| self.add_subtree(self.links[function.first..].into()));
        self.links.truncate(function.first);
        self.add(&[Link::to(Target::Subtree(id))]);
    }

    fn add_subtree(&mut self, links: Arc<[Link]>) -> u32 {
        let entered = match Targets::new(&self.store.chunks, &links).next() {
            Some(Target::Step(step)) => self.steps.get(step as usize),
            _ => None,
        };
        let Some(Step::Enter { function, entry, class, .. }) = entered else {
            unreachable!("a function's links begin with the step that entered it");
        };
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

fn append(actions: &mut Vec<Action>, link: Link, count: u64) {
    match actions.last_mut() {
        Some(Action::Add { links, instructions }) => {
            links.push(link);
            *instructions += count;
        }
        _ => actions.push(Action::Add { links: vec![link], instructions: count }),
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
