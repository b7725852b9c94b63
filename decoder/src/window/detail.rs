//! Writes down a window's steps as the stack machine passes them.

use super::machine::{ExecutedBlock, Observer, StackMachine};
use super::stack::{Frame, FrameId, FrameKind, NO_FRAME};
use crate::model::{Block, Step};
use ptslice_kernel::roles::Role;

impl Observer for Vec<Step> {
    fn block(&mut self, machine: &StackMachine, frame: &Frame, passed: &ExecutedBlock<'_>) {
        let ExecutedBlock { block, symbol, taken, meaning } = passed;
        self.push(Step::Block(Block {
            address: block.address,
            last: machine.symbolizer.blocks.addresses(block).last().unwrap_or(block.address),
            instructions: block.instructions,
            bytes: block.bytes,
            branch: *meaning,
            taken: *taken,
            class: frame.class,
            symbol: machine.symbolizer.functions[symbol.function as usize].clone(),
            symbol_start: symbol.start,
            is_thunk: symbol.roles.has(Role::Thunk),
            view: machine.symbolizer.blocks.view(),
        }));
    }

    fn stack_changed(&mut self, machine: &StackMachine, mut from: FrameId, mut to: FrameId) {
        let depth = |id| if id == NO_FRAME { None } else { Some(machine.frames[id].depth) };
        let mut entered = Vec::new();
        while from != to {
            if depth(from) >= depth(to) {
                let left = &machine.frames[from];
                if left.is_function() {
                    self.push(Step::Leave);
                }
                from = left.parent;
            } else {
                entered.push(&machine.frames[to]);
                to = machine.frames[to].parent;
            }
        }
        for frame in entered.into_iter().rev() {
            if let FrameKind::Function(entry) = frame.kind {
                let function = machine.symbolizer.functions[frame.function as usize].clone();
                self.push(Step::Enter { function, entry, class: frame.class });
            }
        }
    }
}
