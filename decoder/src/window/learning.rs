//! Works out a transition that is not in the cache.
//!
//! The stack machine can do that alone. But most blocks are jumps within a function, or plain calls
//! and returns, and for those its answer is known without asking. Without caches it is always asked,
//! so the tests that compare the two check these shortcuts too.

use super::context_tree::NodeId;
use super::counters::{TransitionCounts, extended};
use super::machine::{ExecutedBlock, Observer, StackMachine};
use super::stack::{Frame, NO_FRAME, PendingBranch, StackState};
use super::symbolizer::{Owner, Symbolizer};
use super::transitions::Cost;
use crate::flow::block::{BlockId, Edge, KnownBlock};
use crate::flow::run::{Replay, Run};
use crate::memo::make_room;
use crate::model::{Branch, Caching, Class, Classes};

pub(super) struct TransitionBuilder<'a> {
    pub counts: TransitionCounts,
    included: Classes,
    caching: Caching,
    costs: &'a mut Vec<Cost>,
    first_cost: usize,
}

impl<'a> TransitionBuilder<'a> {
    /// It appends the transition's costs to `costs`.
    pub fn new(included: Classes, caching: Caching, costs: &'a mut Vec<Cost>) -> Self {
        Self {
            counts: TransitionCounts::default(),
            included,
            caching,
            first_cost: costs.len(),
            costs,
        }
    }

    #[inline]
    fn cost_of(&mut self, node: NodeId) -> &mut Cost {
        let known = self.costs[self.first_cost..].iter().rposition(|cost| cost.node == node);
        let index = known.map_or(self.costs.len(), |index| self.first_cost + index);
        if known.is_none() {
            make_room(self.costs);
            self.costs.push(Cost { node, instructions: 0, calls: 0 });
        }
        &mut self.costs[index]
    }

    /// Counts instructions, and gives the counts for their branches if those are included.
    #[inline(always)]
    fn add(&mut self, frame: &Frame, instructions: u16) -> Option<&mut TransitionCounts> {
        self.counts.instructions[frame.class as usize] += instructions;
        if instructions == 0 || !self.included.contains(frame.class) {
            return None;
        }
        self.cost_of(frame.node).instructions += instructions;
        Some(&mut self.counts)
    }

    /// Passes the blocks from `id` on that only jump within the running function, or through a
    /// thunk. Returns the next block, if that is known to run wholly and in the same frame too.
    #[inline(always)]
    fn pass_jumps<'s>(
        &mut self,
        symbolizer: &'s Symbolizer,
        top: &Frame,
        mut id: BlockId,
        replay: &mut Replay,
    ) -> Option<&'s KnownBlock<Owner>> {
        let (mut left, mut decisions) = (replay.left, replay.decisions);
        let mut term = self.counts.path_term;
        let (mut conditional, mut taken, mut last) = (0, 0, None);
        let next = loop {
            let Some(known @ KnownBlock { block, extra }) = symbolizer.blocks.get(id) else {
                break None;
            };
            if !extra.runs_in(top.function) || u16::from(block.instructions) > left {
                break None;
            }
            let is_taken = match block.branch {
                Branch::Conditional => {
                    let bit = decisions >> (Run::MAX_DECISIONS - 1);
                    (decisions, conditional, taken) =
                        (decisions << 1, conditional + 1, taken + bit);
                    term = extended(term, extra.end_hash ^ u64::from(bit));
                    bit != 0
                }
                Branch::Jump => true,
                _ => break Some(known),
            };
            left -= u16::from(block.instructions);
            (id, last) = (symbolizer.blocks.next(id, is_taken), Some((block, is_taken)));
        };
        if let Some((block, is_taken)) = last {
            if let Some(counts) = self.add(top, replay.left - left) {
                counts.traced.conditional += conditional;
                counts.traced.taken += taken;
            }
            if top.class == Class::Own {
                self.counts.decisions += conditional;
                self.counts.path_term = term;
            }
            (replay.left, replay.decisions, replay.edge) =
                (left, decisions, Edge::from(block, is_taken));
        }
        next
    }

    fn take_shortcuts_in_window(
        &mut self,
        machine: &mut StackMachine,
        state: &mut StackState,
        replay: &mut Replay,
    ) -> Option<()> {
        while replay.left > 0 {
            if state.pending == PendingBranch::Return {
                let frame = machine.plain_return(state.frame, replay.address())?;
                *state = StackState { frame, pending: PendingBranch::Direct };
            }
            let top = &machine.frames[state.frame];
            if state.pending != PendingBranch::Direct || !top.is_function() {
                return None;
            }
            let (id, left) = (machine.symbolizer.find(replay.edge)?, replay.left);
            let Some(known) = self.pass_jumps(&machine.symbolizer, top, id, replay) else {
                if replay.left < left { continue } else { return None }
            };
            let block = known.block;
            let instructions = u16::from(block.instructions);
            match block.branch {
                Branch::Return => {
                    if let Some(counts) = self.add(top, instructions) {
                        counts.traced.returns += 1;
                    }
                    state.pending = PendingBranch::Return;
                }
                Branch::Call if block.pushes() && instructions < replay.left => {
                    let callee = machine.plain_callee(state.frame, &block)?;
                    if let Some(counts) = self.add(&machine.frames[state.frame], instructions) {
                        counts.calls += 1;
                    }
                    self.called(&machine.frames[callee]);
                    state.frame = callee;
                }
                _ => return None,
            }
            replay.pass(&block);
        }
        None
    }
}

/// Outside windows, nothing happens before a function starts that has an effect.
fn pass_outside(machine: &mut StackMachine, state: &mut StackState, replay: &mut Replay) {
    while replay.left > 0
        && let Some(id) = machine.symbolizer.find(replay.edge)
        && let Some((block, symbol)) = machine.symbolizer.get(id)
        && u16::from(block.instructions) <= replay.left
        && (block.address != symbol.start || machine.effect_outside_windows(symbol).is_none())
    {
        replay.pass(block);
        state.pending = PendingBranch::Direct;
    }
}

impl Observer for TransitionBuilder<'_> {
    #[inline(always)]
    fn take_shortcuts(
        &mut self,
        machine: &mut StackMachine,
        state: &mut StackState,
        replay: &mut Replay,
    ) {
        match self.caching {
            Caching::Off => {}
            Caching::On if state.frame == NO_FRAME => pass_outside(machine, state, replay),
            Caching::On => _ = self.take_shortcuts_in_window(machine, state, replay),
        }
    }

    fn block(&mut self, _: &StackMachine, frame: &Frame, passed: &ExecutedBlock<'_>) {
        let ExecutedBlock { block, symbol, taken, meaning } = passed;
        if *meaning == Branch::Conditional {
            self.decided(frame, symbol.hash_address(block.end()) ^ u64::from(*taken));
        }
        let Some(counts) = self.add(frame, block.instructions.into()) else { return };
        match meaning {
            Branch::Conditional => {
                counts.traced.conditional += 1;
                counts.traced.taken += u32::from(*taken);
            }
            Branch::Call => counts.calls += 1,
            Branch::IndirectCall => {
                counts.calls += 1;
                counts.traced.indirect += 1;
            }
            Branch::IndirectJump => counts.traced.indirect += 1,
            Branch::Return => counts.traced.returns += 1,
            _ => {}
        }
    }

    fn decided(&mut self, frame: &Frame, hash: u64) {
        if frame.class == Class::Own {
            self.counts.decisions += 1;
            self.counts.path_term = extended(self.counts.path_term, hash);
        }
    }

    fn called(&mut self, frame: &Frame) {
        if self.included.contains(frame.class) {
            self.cost_of(frame.node).calls += 1;
        }
    }
}
