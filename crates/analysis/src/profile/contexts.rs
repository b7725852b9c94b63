//! Calls merged by calling context, laid out for drawing and cut to a size that can be drawn.

use crate::call::{Call, Invocation};
use ptslice_decoder::{Class, Entry, Function, Profile};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::sync::Arc;

/// Deep recursion would make folded stacks grow with its square.
pub const MAX_DEPTH: usize = 1000;

/// A function under one chain of callers.
#[derive(Clone, Copy)]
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

pub struct ContextTree<'a> {
    /// Each node is followed by all that are below it.
    pub nodes: Vec<Node<'a>>,
    /// How many were cut off.
    pub hidden: usize,
}

impl<'a> ContextTree<'a> {
    /// The `limit` greatest contexts of a profile, with siblings in the order of their names.
    pub fn of_profile(profile: &'a Profile, limit: usize) -> Self {
        Builder::of_profile(profile, |_| true).finish(limit, |node| &node.function.name)
    }

    /// The contexts from the outermost functions that `is_top` picks down, with siblings in the
    /// order in which they were first seen.
    pub fn from_tops(profile: &'a Profile, is_top: impl Fn(&Function) -> bool) -> Self {
        Builder::of_profile(profile, is_top).finish(usize::MAX, |_| ())
    }

    /// The `limit` greatest contexts of one window, with siblings in the order of their first call,
    /// and interrupts where they hit.
    pub fn of_call(call: &'a Call, limit: usize) -> Self {
        Self::of_invocations(call.roots(), limit)
    }

    /// The same for a part of a window.
    pub fn of_invocations(tops: impl Iterator<Item = Invocation<'a>>, limit: usize) -> Self {
        let mut builder = Builder::default();
        let mut todo = visits_of(tops, None, 1);
        while let Some(Visit { invocation, mut parent, times }) = todo.pop() {
            if invocation.is_covered() {
                let place = builder.child(parent, &invocation.subtree().function, invocation.class);
                builder.nodes[place].self_instructions += invocation.self_instructions * times;
                if invocation.entry != Entry::Return {
                    builder.nodes[place].calls += times;
                }
                parent = Some(place);
            }
            todo.extend(visits_of(invocation.children(), parent, times));
        }
        builder.finish(limit, |_| ())
    }
}

/// Equal subtrees under one context, which are added to it at once.
struct Visit<'a> {
    invocation: Invocation<'a>,
    parent: Option<usize>,
    times: u64,
}

/// The one that ran first comes last, to be taken first.
fn visits_of<'a>(
    siblings: impl Iterator<Item = Invocation<'a>>,
    parent: Option<usize>,
    times: u64,
) -> Vec<Visit<'a>> {
    let (mut visits, mut places) = (Vec::new(), FxHashMap::default());
    for invocation in siblings {
        let place = *places.entry(invocation.subtree_id()).or_insert_with(|| {
            visits.push(Visit { invocation, parent, times: 0 });
            visits.len() - 1
        });
        visits[place].times += times;
    }
    visits.reverse();
    visits
}

#[derive(Default)]
struct Builder<'a> {
    /// Each after its parent.
    nodes: Vec<Node<'a>>,
    parents: Vec<Option<usize>>,
    places: FxHashMap<(Option<usize>, &'a Function, Class), usize>,
}

impl<'a> Builder<'a> {
    fn of_profile(profile: &'a Profile, is_top: impl Fn(&Function) -> bool) -> Self {
        let mut builder = Self::default();
        let mut places = vec![None; profile.contexts.len()];
        for (index, context) in profile.contexts.iter().enumerate() {
            let parent = context.parent.and_then(|parent| places[parent]);
            if parent.is_some() || is_top(&context.function) {
                let place = builder.child(parent, &context.function, context.class);
                builder.nodes[place].self_instructions += context.self_instructions;
                builder.nodes[place].calls += context.calls;
                places[index] = Some(place);
            }
        }
        builder
    }

    fn child(&mut self, parent: Option<usize>, function: &'a Arc<Function>, class: Class) -> usize {
        *self.places.entry((parent, function, class)).or_insert_with(|| {
            let depth = parent.map_or(0, |parent| self.nodes[parent].depth + 1);
            self.nodes.push(Node {
                function,
                class,
                depth,
                calls: 0,
                self_instructions: 0,
                inclusive: 0,
                hidden: 0,
            });
            self.parents.push(parent);
            self.nodes.len() - 1
        })
    }

    fn finish<Key: Ord>(self, limit: usize, order: fn(&Node<'a>) -> Key) -> ContextTree<'a> {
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
        let mut nodes: Vec<_> = nodes.into_iter().map(Some).collect();
        let mut kept = Vec::new();
        while let Some(place) = todo.pop() {
            kept.extend(nodes[place].take());
            todo.append(&mut children[place]);
        }
        ContextTree { hidden: all - kept.len(), nodes: kept }
    }
}
