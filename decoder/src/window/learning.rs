//! Works out a transition that is not in the cache.
//!
//! The stack machine can do that alone. But most blocks are jumps within a function, or plain calls
//! and returns, and for those its answer is known without asking. Without caches it is always asked,
//! so the tests that compare the two check these shortcuts too.

use super::context_tree::NodeId;
use super::counters::{TransitionCounts, extended};
use super::machine::{ExecutedBlock, Observer, StackMachine, is_ordinary_call};
use super::stack::{Frame, FrameId, NO_FRAME, PendingBranch, StackState};
use super::symbolizer::{FunctionId, Symbolizer};
use super::transitions::Cost;
use crate::flow::block::{BlockId, CodeBlock, Edge, KnownBlock};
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

    #[inline(always)]
    fn add_jumps(&mut self, frame: &Frame, jumps: &Jumps) {
        if let Some(counts) = self.add(frame, jumps.instructions) {
            counts.traced.conditional += jumps.conditional;
            counts.traced.taken += jumps.taken;
        }
        if frame.class == Class::Own {
            self.counts.decisions += jumps.conditional;
            self.counts.path_term = jumps.path_term;
        }
    }

    /// Passes a call and its return, if the callee calls nothing. Most calling contexts are of such
    /// leaves, and they then need no frames.
    #[inline(always)]
    fn pass_leaf(
        &mut self,
        machine: &mut StackMachine,
        top: FrameId,
        call: &CodeBlock,
        replay: &mut Replay,
    ) -> Option<()> {
        let first = machine.symbolizer.find(Edge::from(call, true))?;
        let (_, symbol) = machine.symbolizer.get(first)?;
        let (function, top) = (symbol.function, machine.frames[top]);
        if !is_ordinary_call(&top, symbol, call.target) {
            return None;
        }
        let left = replay.left - u16::from(call.instructions);
        let start = Jumps::none(replay, self.counts.path_term);
        let (mut jumps, last) = start.go_on(&machine.symbolizer, function, first, left);
        let last = last.filter(|last| last.branch == Branch::Return)?;
        jumps.instructions += u16::from(last.instructions);
        // After the run's last return, the next run tells where it led.
        if jumps.instructions == left {
            return None;
        }
        if let Some(counts) = self.add(&top, call.instructions.into()) {
            counts.calls += 1;
            counts.traced.returns += 1;
        }
        let leaf = Frame { node: machine.node_of(&top, function), ..top };
        self.called(&leaf);
        self.add_jumps(&leaf, &jumps);
        // The return has used a bit.
        (replay.left, replay.decisions) = (left - jumps.instructions, jumps.decisions << 1);
        replay.edge = Edge::from(call, false);
        Some(())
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
            let id = machine.symbolizer.find(replay.edge)?;
            let start = Jumps::none(replay, self.counts.path_term);
            let (jumps, next) = start.go_on(&machine.symbolizer, top.function, id, replay.left);
            self.add_jumps(top, &jumps);
            replay.left -= jumps.instructions;
            (replay.decisions, replay.edge) = (jumps.decisions, jumps.edge);
            let Some(&block) = next else {
                if jumps.instructions > 0 { continue } else { return None }
            };
            let instructions = u16::from(block.instructions);
            match block.branch {
                Branch::Return => {
                    if let Some(counts) = self.add(top, instructions) {
                        counts.traced.returns += 1;
                    }
                    state.pending = PendingBranch::Return;
                }
                Branch::Call if block.pushes() && instructions < replay.left => {
                    if self.pass_leaf(machine, state.frame, &block, replay).is_some() {
                        continue;
                    }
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

/// What some blocks add that only jump within one function, or through a thunk.
struct Jumps {
    instructions: u16,
    conditional: u32,
    taken: u32,
    /// The transition's, if they are own work.
    path_term: u64,
    /// Those that the run has left.
    decisions: u32,
    /// To the block after them.
    edge: Edge,
}

impl Jumps {
    #[inline(always)]
    fn none(&Replay { decisions, edge, .. }: &Replay, path_term: u64) -> Self {
        Self { instructions: 0, conditional: 0, taken: 0, path_term, decisions, edge }
    }

    /// Passes such blocks from `id` on, within `room` instructions. Returns the next block too, if that
    /// is known to run wholly and in the same function.
    #[inline(always)]
    fn go_on(
        mut self,
        symbolizer: &Symbolizer,
        function: FunctionId,
        mut id: BlockId,
        room: u16,
    ) -> (Self, Option<&CodeBlock>) {
        let (mut left, mut last) = (room, None);
        let next = loop {
            let Some(KnownBlock { block, extra }) = symbolizer.blocks.get(id) else { break None };
            if !extra.runs_in(function) || u16::from(block.instructions) > left {
                break None;
            }
            let is_taken = match block.branch {
                Branch::Conditional => {
                    let bit = self.decisions >> (Run::MAX_DECISIONS - 1);
                    self.decisions <<= 1;
                    self.conditional += 1;
                    self.taken += bit;
                    self.path_term = extended(self.path_term, extra.end_hash ^ u64::from(bit));
                    bit != 0
                }
                Branch::Jump => true,
                _ => break Some(block),
            };
            left -= u16::from(block.instructions);
            (id, last) = (symbolizer.blocks.next(id, is_taken), Some((block, is_taken)));
        };
        self.instructions = room - left;
        self.edge = last.map_or(self.edge, |(block, is_taken)| Edge::from(block, is_taken));
        (self, next)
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
