//! Two calls of one recording, walked side by side: where they part, and where they meet again.
//!
//! Each function's run is aligned with its twin's alone, so the calls never meet in a helper that
//! they reached from different places. Interrupts and thunks are not part of the walk.

use crate::views::call::{Call, Item};
use ptslice_decoder::{Branch, Class, Entry, Function};
use rustc_hash::FxHashMap;

pub struct Fork {
    pub kind: Kind,
    /// The side, and the block there, that ends in the deciding branch or that a fault cut short.
    pub at: (usize, usize),
    pub sides: [Side; 2],
    /// The first call's block that both run again, and where in it; `None` if the function ends first.
    pub rejoin: Option<(usize, u64)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A conditional jump, with whether each side took it.
    Branch([bool; 2]),
    /// An indirect call or jump had different targets.
    Target,
    /// Only one side faulted.
    Fault,
    /// They start in different functions.
    Start,
}

/// What one call did alone.
#[derive(Default)]
pub struct Side {
    pub instructions: u64,
    pub callees: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key<'a> {
    /// By symbol and offset, which hold in every process.
    Branch(&'a Function, u64),
    Call(&'a Function),
    Fault(&'a Function),
}

struct Token<'a> {
    key: Key<'a>,
    item: Item,
    /// Since the token before, or all of a child's.
    instructions: u64,
    /// How many bytes ran straight before a branch.
    reach: u64,
}

pub fn find(calls: [&Call; 2]) -> Vec<Fork> {
    let mut walk = Walk { calls, forks: Vec::new() };
    walk.align(
        calls.map(|call| tokens(call, call.covered(&call.roots).into_iter().map(Item::Child))),
    );
    walk.forks
}

fn tokens(call: &Call, items: impl Iterator<Item = Item>) -> Vec<Token<'_>> {
    let (mut tokens, mut instructions, mut start) = (Vec::new(), 0, None);
    for item in items {
        match item {
            Item::Block(at) => {
                let block = &call.blocks[at].block;
                instructions += u64::from(block.instructions);
                if block.is_thunk {
                    continue;
                }
                let first = *start.get_or_insert(block.address);
                if block.branch != Branch::None {
                    let key =
                        Key::Branch(&block.symbol, block.last.wrapping_sub(block.symbol_start));
                    tokens.push(Token {
                        key,
                        item,
                        instructions,
                        reach: block.last.saturating_sub(first),
                    });
                    (instructions, start) = (0, None);
                }
            }
            Item::Child(child) => tokens.extend(call.covered(&[child]).into_iter().map(|child| {
                let node = &call.nodes[child];
                let is_fault = node.entry == Entry::Interrupt && node.class == Class::Fault;
                let key =
                    if is_fault { Key::Fault(&node.function) } else { Key::Call(&node.function) };
                Token { key, item: Item::Child(child), instructions: node.inclusive, reach: 0 }
            })),
        }
    }
    // A return thunk follows the last branch.
    tokens.last_mut().into_iter().for_each(|last| last.instructions += instructions);
    tokens
}

struct Walk<'a> {
    calls: [&'a Call; 2],
    forks: Vec<Fork>,
}

impl<'a> Walk<'a> {
    fn align(&mut self, tokens: [Vec<Token<'a>>; 2]) {
        let mut rest = [&tokens[0][..], &tokens[1][..]];
        let mut last_branch = None;
        while rest.iter().any(|side| !side.is_empty()) {
            let pair = rest[0].first().zip(rest[1].first()).filter(|(a, b)| a.key == b.key);
            let Some((a, b)) = pair else {
                let (kind, at) = self.cause(rest, last_branch);
                rest = self.part(kind, at, rest);
                continue;
            };
            rest = rest.map(|side| &side[1..]);
            match (a.item, b.item) {
                (Item::Child(a), Item::Child(b)) => {
                    let [first, second] = self.calls;
                    self.align([
                        self::tokens(first, first.items(a)),
                        self::tokens(second, second.items(b)),
                    ]);
                }
                (Item::Block(a), Item::Block(b)) => {
                    last_branch = Some(a);
                    let taken =
                        [self.calls[0].blocks[a].block.taken, self.calls[1].blocks[b].block.taken];
                    if taken[0] != taken[1] {
                        rest = self.part(Kind::Branch(taken), (0, a), rest);
                    }
                }
                _ => {}
            }
        }
    }

    /// Why the sides go on differently after the same decision.
    fn cause(&self, rest: [&[Token<'a>]; 2], last_branch: Option<usize>) -> (Kind, (usize, usize)) {
        let first_block = |side: usize| match rest[side].first()?.item {
            Item::Block(at) => Some((side, at)),
            Item::Child(child) => Some((side, self.calls[side].nodes[child].blocks.start)),
        };
        let fault = |side: usize| match rest[side].first()? {
            Token { key: Key::Fault(_), item: Item::Child(child), .. } => {
                self.calls[side].call_site(*child).map(|at| (side, at)).or(first_block(side))
            }
            _ => None,
        };
        match (fault(0).or(fault(1)), last_branch) {
            (Some(at), _) => (Kind::Fault, at),
            (None, Some(at)) => (Kind::Target, (0, at)),
            (None, None) => (Kind::Start, first_block(0).or(first_block(1)).unwrap_or_default()),
        }
    }

    /// Notes a fork, and returns what is left from where the sides meet.
    fn part<'t>(
        &mut self,
        kind: Kind,
        at: (usize, usize),
        rest: [&'t [Token<'a>]; 2],
    ) -> [&'t [Token<'a>]; 2] {
        let meeting = nearest_common(rest);
        let skipped = meeting.unwrap_or(rest.map(<[_]>::len));
        let met = meeting.map(|[a, b]| [&rest[0][a], &rest[1][b]]);
        // One side may come into the common block higher up than the other.
        let common = met.map_or(0, |[a, b]| a.instructions.min(b.instructions));
        let sides = [0, 1].map(|side| {
            let alone = &rest[side][..skipped[side]];
            let lead = met.map_or(0, |met| met[side].instructions - common);
            let callee = |token: &Token<'_>| {
                if let Item::Child(child) = token.item { Some(child) } else { None }
            };
            Side {
                instructions: lead + alone.iter().map(|token| token.instructions).sum::<u64>(),
                callees: alone.iter().filter_map(callee).collect(),
            }
        });
        let rejoin = met.and_then(|[a, b]| match a.item {
            Item::Block(at) => {
                Some((at, self.calls[0].blocks[at].block.last - a.reach.min(b.reach)))
            }
            Item::Child(_) => None,
        });
        self.forks.push(Fork { kind, at, sides, rejoin });
        [&rest[0][skipped[0]..], &rest[1][skipped[1]..]]
    }
}

/// The branch that both sides reach soonest.
fn nearest_common(rest: [&[Token<'_>]; 2]) -> Option<[usize; 2]> {
    let mut seen = [FxHashMap::default(), FxHashMap::default()];
    let mut best: Option<[usize; 2]> = None;
    for step in 0..rest[0].len().max(rest[1].len()) {
        if best.is_some_and(|[a, b]| a + b <= step) {
            break;
        }
        for side in 0..2 {
            let Some(Token { key: key @ Key::Branch(..), .. }) = rest[side].get(step) else {
                continue;
            };
            seen[side].entry(*key).or_insert(step);
            if let (Some(&a), Some(&b)) = (seen[0].get(key), seen[1].get(key)) {
                best = best.into_iter().chain([[a, b]]).min_by_key(|[a, b]| a + b);
            }
        }
    }
    best
}
