//! What one function did, as the branches and calls by which two calls are aligned.

use crate::call::{Invocation, Item, Items};
use ptslice_decoder::{Branch, Function};
use std::collections::VecDeque;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Key<'a> {
    /// By symbol and offset, which hold in every process.
    Branch(&'a Arc<Function>, u64),
    Call(&'a Arc<Function>),
    Fault(&'a Arc<Function>),
}

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub key: Key<'a>,
    pub item: Item<'a>,
    /// Since the token before, or all of a child's.
    pub instructions: u64,
    /// How many bytes ran straight before a branch.
    pub reach: u64,
}

impl<'a> Token<'a> {
    fn of_child(child: Invocation<'a>) -> Self {
        let function = &child.subtree().function;
        let key = if child.is_fault() { Key::Fault(function) } else { Key::Call(function) };
        Self { key, item: Item::Child(child), instructions: child.inclusive, reach: 0 }
    }
}

/// Makes tokens as they are needed, since a loop may have millions.
#[derive(Clone)]
pub struct Tokens<'a> {
    items: Option<Items<'a>>,
    ready: VecDeque<Token<'a>>,
    /// What ran since the last branch, and where that began.
    instructions: u64,
    straight_from: Option<u64>,
}

impl<'a> Tokens<'a> {
    pub fn of_bodies(bodies: Vec<Invocation<'a>>) -> Self {
        let ready = bodies.into_iter().map(Token::of_child).collect();
        Self { items: None, ready, instructions: 0, straight_from: None }
    }

    pub fn inside(invocation: Invocation<'a>) -> Self {
        Self { items: Some(invocation.items()), ..Self::of_bodies(Vec::new()) }
    }

    /// A token is handed out only once the next is known, since the last takes in what follows it.
    pub fn peek(&mut self) -> Option<Token<'a>> {
        while self.ready.len() < 2
            && let Some(items) = &mut self.items
        {
            match items.next() {
                Some(item) => self.add(item),
                None => {
                    self.items = None;
                    // A return thunk follows the last branch.
                    self.ready.back_mut()?.instructions += self.instructions;
                }
            }
        }
        self.ready.front().copied()
    }

    fn add(&mut self, item: Item<'a>) {
        match item {
            Item::Child(child) if child.inclusive > 0 && child.is_covered() => {
                self.ready.push_back(Token::of_child(child));
            }
            Item::Child(child) => {
                self.ready.extend(child.outermost_covered().into_iter().map(Token::of_child));
            }
            Item::Block(block, _) => {
                self.instructions += u64::from(block.instructions);
                if block.is_thunk {
                    return;
                }
                let first = *self.straight_from.get_or_insert(block.address);
                if block.branch != Branch::None {
                    self.straight_from = None;
                    self.ready.push_back(Token {
                        key: Key::Branch(
                            &block.symbol,
                            block.last.wrapping_sub(block.symbol_start),
                        ),
                        item,
                        instructions: std::mem::take(&mut self.instructions),
                        reach: block.last.saturating_sub(first),
                    });
                }
            }
        }
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        self.peek()?;
        self.ready.pop_front()
    }
}
