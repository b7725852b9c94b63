//! A call tree, laid out for drawing and cut to a size that can be drawn.

use super::steps::Sieve;
use ptslice_decoder::{Class, Classes, Entry, Function, Profile, Step};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::sync::Arc;

/// Deep recursion would make folded stacks grow with its square.
pub const MAX_DEPTH: usize = 1000;

/// A function under one chain of callers.
pub struct Node<'a> {
    pub function: &'a Function,
    pub class: Class,
    /// From 0.
    pub depth: usize,
    pub calls: u64,
    pub self_instructions: u64,
    /// With all below, kept or not.
    pub inclusive: u64,
    /// Of the callees that were cut off.
    pub hidden: u64,
}

pub struct Tree<'a> {
    /// Each node is followed by all that are below it.
    pub nodes: Vec<Node<'a>>,
    /// How many were cut off.
    pub hidden: usize,
}

impl<'a> Tree<'a> {
    /// The `limit` greatest contexts of a profile, with siblings in the order of their names.
    pub fn of_profile(profile: &'a Profile, limit: usize) -> Self {
        let mut builder = Builder::default();
        let mut places = Vec::with_capacity(profile.contexts.len());
        for context in &profile.contexts {
            let parent = context.parent.map(|parent| places[parent]);
            let place = builder.child(parent, &context.function, context.class);
            builder.nodes[place].self_instructions += context.self_instructions;
            builder.nodes[place].calls += context.calls;
            places.push(place);
        }
        builder.finish(limit, |node| &node.function.name)
    }

    /// The same for one window, with siblings in the order of their first call, and interrupts
    /// where they hit.
    pub fn of_steps(steps: &'a [Step], included: Classes, limit: usize) -> Self {
        let (mut builder, mut sieve) = (Builder::default(), Sieve::new(included));
        let mut stack = Vec::new();
        for step in steps.iter().filter(|step| sieve.passes(step)) {
            match (step, stack.last().copied()) {
                (Step::Enter { function, entry, class, .. }, top) => {
                    let place = builder.child(top, function, *class);
                    builder.nodes[place].calls += u64::from(*entry != Entry::Return);
                    stack.push(place);
                }
                (Step::Leave, _) => drop(stack.pop()),
                (Step::Block(block), Some(top)) => {
                    builder.nodes[top].self_instructions += u64::from(block.instructions);
                }
                _ => {}
            }
        }
        builder.finish(limit, |_| "")
    }
}

#[derive(Default)]
struct Builder<'a> {
    /// Each after its parent.
    nodes: Vec<Node<'a>>,
    parents: Vec<Option<usize>>,
    places: FxHashMap<(Option<usize>, &'a Function, Class), usize>,
}

impl<'a> Builder<'a> {
    fn child(&mut self, parent: Option<usize>, function: &'a Arc<Function>, class: Class) -> usize {
        *self.places.entry((parent, function, class)).or_insert_with(|| {
            let depth = parent.map_or(0, |parent| self.nodes[parent].depth + 1);
            let (calls, self_instructions, inclusive, hidden) = Default::default();
            self.nodes.push(Node {
                function,
                class,
                depth,
                calls,
                self_instructions,
                inclusive,
                hidden,
            });
            self.parents.push(parent);
            self.nodes.len() - 1
        })
    }

    fn finish(self, limit: usize, order: fn(&Node<'a>) -> &'a str) -> Tree<'a> {
        let Self { mut nodes, parents, places } = self;
        drop(places);
        for place in (0..nodes.len()).rev() {
            nodes[place].inclusive += nodes[place].self_instructions;
            if let Some(parent) = parents[place] {
                nodes[parent].inclusive += nodes[place].inclusive;
            }
        }
        // A parent is no smaller than its child and comes first, so no kept node loses its parent.
        let mut ranked: Vec<_> = (0..nodes.len()).filter(|&at| nodes[at].inclusive > 0).collect();
        let all = ranked.len();
        ranked.retain(|&place| nodes[place].depth < MAX_DEPTH);
        ranked.sort_by_key(|&place| Reverse(nodes[place].inclusive));
        ranked.truncate(limit);
        ranked.sort_by_key(|&place| Reverse((order(&nodes[place]), place)));

        nodes.iter_mut().for_each(|node| node.hidden = node.inclusive - node.self_instructions);
        let (mut children, mut todo) = (vec![Vec::new(); nodes.len()], Vec::new());
        for place in ranked {
            match parents[place] {
                Some(parent) => {
                    nodes[parent].hidden -= nodes[place].inclusive;
                    children[parent].push(place);
                }
                None => todo.push(place),
            }
        }
        let (mut nodes, mut kept): (Vec<_>, _) =
            (nodes.into_iter().map(Some).collect(), Vec::new());
        while let Some(place) = todo.pop() {
            kept.extend(nodes[place].take());
            todo.append(&mut children[place]);
        }
        Tree { hidden: all - kept.len(), nodes: kept }
    }
}
