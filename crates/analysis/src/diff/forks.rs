//! Two calls of one recording, walked side by side: where they part, and where they meet again.
//!
//! Each invocation is aligned with its twin alone, so the calls never meet in a helper that they
//! reached from different places. Interrupts and thunks are not part of the walk.

use super::listed::{Found, Listed, TwinWalk};
use super::tokens::{Key, Token, Tokens};
use crate::call::{Call, Invocation, Item};
use ptslice_decoder::{Block, Branch, Function, View};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// How many of a side's callees are kept.
const MAX_CALLEES: usize = 1000;

pub struct Fork {
    pub kind: Kind,
    /// The block that ends in the deciding branch, or that a fault cut short.
    pub block: Block,
    /// The covered functions that were running there, outermost first.
    pub chain: Vec<Arc<Function>>,
    pub sides: [Side; 2],
    /// The first call's code that both run again; `None` if the function ends first.
    pub rejoin: Option<(View, u64)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A conditional jump that only one side took.
    Branch { taken: [bool; 2] },
    /// An indirect call or jump had different targets.
    Target,
    /// Only this side faulted.
    Fault { side: usize },
    /// They start in different functions.
    Start,
}

/// What one call did alone.
#[derive(Default)]
pub struct Side {
    pub instructions: u64,
    /// The first of them.
    pub callees: Vec<Arc<Function>>,
    pub callee_count: u64,
}

impl Fork {
    /// Of the instruction at which the calls part.
    pub(super) fn address(&self) -> u64 {
        match self.kind {
            Kind::Start => self.block.address,
            Kind::Fault { .. } if self.block.branch == Branch::None => {
                self.block.address.wrapping_add(self.block.bytes.into())
            }
            _ => self.block.last,
        }
    }
}

pub(super) fn find(calls: [&Call; 2]) -> Listed<Fork> {
    let mut walk = Walk::default();
    walk.align(calls.map(|call| Tokens::of_bodies(call.bodies())));
    walk.forks.list
}

#[derive(Default)]
struct Walk<'a> {
    forks: Found<Fork>,
    /// The functions that both sides are in.
    chain: Vec<&'a Arc<Function>>,
}

/// Where and why two calls part.
struct Parting<'a> {
    kind: Kind,
    block: &'a Block,
    /// The functions that one side entered on its way to that block.
    entered: Vec<&'a Arc<Function>>,
}

impl<'a> Parting<'a> {
    fn at(kind: Kind, block: &'a Block) -> Self {
        Self { kind, block, entered: Vec::new() }
    }

    fn at_first_block(kind: Kind, mut item: Item<'a>) -> Option<Self> {
        let mut entered = Vec::new();
        loop {
            let child = match item {
                Item::Block(block, _) => return Some(Self { kind, block, entered }),
                Item::Child(child) => child,
            };
            if child.is_covered() {
                entered.push(&child.subtree().function);
            }
            item = child.items().find(|item| item.child().is_none_or(|child| child.total > 0))?;
        }
    }

    /// Why the sides go on with different tokens after the same decision.
    fn before(next: [Option<Token<'a>>; 2], last_branch: Option<&'a Block>) -> Option<Self> {
        for (side, token) in next.into_iter().enumerate() {
            if let Some(Token { key: Key::Fault(_), item: item @ Item::Child(fault), .. }) = token {
                let kind = Kind::Fault { side };
                let at_site = fault.call_site().map(|block| Self::at(kind, block));
                return at_site.or_else(|| Self::at_first_block(kind, item));
            }
        }
        match last_branch {
            Some(block) => Some(Self::at(Kind::Target, block)),
            None => Self::at_first_block(Kind::Start, next[0].or(next[1])?.item),
        }
    }
}

impl<'a> TwinWalk<'a> for Walk<'a> {
    type Difference = Fork;

    fn found(&mut self) -> &mut Found<Fork> {
        &mut self.forks
    }

    fn align_twins(&mut self, twins: [Invocation<'a>; 2]) {
        self.chain.push(&twins[0].subtree().function);
        self.align(twins.map(Tokens::inside));
        self.chain.pop();
    }
}

impl<'a> Walk<'a> {
    fn align(&mut self, mut sides: [Tokens<'a>; 2]) {
        let mut last_branch = None;
        loop {
            let items = match sides.each_mut().map(Tokens::peek) {
                [Some(a), Some(b)] if a.key == b.key => [a.item, b.item],
                [None, None] => return,
                next => {
                    let Some(parting) = Parting::before(next, last_branch) else { return };
                    self.part(parting, &mut sides);
                    continue;
                }
            };
            for side in &mut sides {
                side.next();
            }
            match items {
                [Item::Child(a), Item::Child(b)] => self.align_inside([a, b]),
                [Item::Block(a, _), Item::Block(b, _)] => {
                    last_branch = Some(a);
                    if a.taken != b.taken {
                        self.part(
                            Parting::at(Kind::Branch { taken: [a.taken, b.taken] }, a),
                            &mut sides,
                        );
                    }
                }
                _ => {}
            }
        }
    }

    /// Notes a fork, and moves both sides on to where they meet.
    fn part(&mut self, parting: Parting<'a>, tokens: &mut [Tokens<'a>; 2]) {
        let distances = nearest_common_branch(tokens.clone()).unwrap_or([usize::MAX; 2]);
        let mut sides = [0, 1].map(|side| alone(tokens[side].by_ref().take(distances[side])));
        let mut rejoin = None;
        if let [Some(a), Some(b)] = tokens.each_mut().map(Tokens::peek) {
            // One side may come into the common block higher up than the other.
            let common = a.instructions.min(b.instructions);
            sides[0].instructions += a.instructions - common;
            sides[1].instructions += b.instructions - common;
            if let Item::Block(block, _) = a.item {
                rejoin = Some((block.view, block.last - a.reach.min(b.reach)));
            }
        }
        let Parting { kind, block, entered } = parting;
        let chain = self.chain.iter().chain(&entered).map(|&function| function.clone());
        self.forks.list.push(|| Fork {
            kind,
            block: block.clone(),
            chain: chain.collect(),
            sides,
            rejoin,
        });
    }
}

fn alone<'a>(tokens: impl Iterator<Item = Token<'a>>) -> Side {
    let mut side = Side::default();
    for token in tokens {
        side.instructions += token.instructions;
        if let Item::Child(callee) = token.item {
            side.callee_count += 1;
            if side.callees.len() < MAX_CALLEES {
                side.callees.push(callee.function.clone());
            }
        }
    }
    side
}

/// How many tokens each side has before the branch that both reach soonest.
fn nearest_common_branch(mut sides: [Tokens<'_>; 2]) -> Option<[usize; 2]> {
    let mut seen = [FxHashMap::default(), FxHashMap::default()];
    let mut best: Option<[usize; 2]> = None;
    for distance in 0.. {
        let next = sides.each_mut().map(Iterator::next);
        if next.iter().all(Option::is_none) || best.is_some_and(|[a, b]| a + b <= distance) {
            break;
        }
        for (side, token) in next.into_iter().enumerate() {
            let Some(Token { key: key @ Key::Branch(..), .. }) = token else { continue };
            seen[side].entry(key).or_insert(distance);
            if let (Some(&a), Some(&b)) = (seen[0].get(&key), seen[1].get(&key)) {
                best = best.into_iter().chain([[a, b]]).min_by_key(|[a, b]| a + b);
            }
        }
    }
    best
}
