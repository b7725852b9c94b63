//! One window in full: every block, in its function, in order.

use super::Class;
use super::machine::{Machine, Passed, Sink};
use super::sites::Function;
use super::stack::{Entry, Frame, FrameId, Kind, NO_FRAME};
use crate::Cause;
use crate::code::View;
use crate::flow::block::Branch;
use ptslice_kernel::roles::Role;
use std::sync::Arc;

/// One thing that happened in a window. Every class is present. Each `Enter` has its `Leave`, and
/// every block lies between such a pair.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Step {
    /// A function starts to run under the one that is running. Thunks and `.cold` parts don't.
    #[non_exhaustive]
    Enter {
        /// Which.
        function: Arc<Function>,
        /// How.
        entry: Entry,
        /// The class of its instructions.
        class: Class,
    },
    /// The innermost function is over.
    Leave,
    /// Instructions ran.
    Block(Block),
    /// The time, on perf's clock, at which what follows began at the earliest.
    Time(u64),
    /// The thread left the CPU, or tracing stopped. The next `Time` tells for how long.
    Pause,
    /// An unknown number of instructions is missing, and the stack after it is a guess.
    Gap(Cause),
    /// The value of a PTWRITE instruction.
    Ptwrite(u64),
}

/// Instructions that ran one after another, with at most one branch, at the end. An interrupt cuts a
/// block in two, so only those that end in a branch compare between calls.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Block {
    /// Of the first instruction.
    pub address: u64,
    /// Of the last instruction.
    pub last: u64,
    /// How many.
    pub instructions: u8,
    /// Their length together.
    pub bytes: u16,
    /// What the last one means: a retpoline's return is an indirect jump, and the other jumps and
    /// calls inside thunks are none.
    pub branch: Branch,
    /// Whether a conditional jump was taken.
    pub taken: bool,
    /// Their class.
    pub class: Class,
    /// The symbol that they lie in. For a thunk or a `.cold` part it is not the running function.
    pub symbol: Arc<Function>,
    /// Where that symbol starts.
    pub symbol_start: u64,
    /// Whether that symbol is a thunk.
    pub is_thunk: bool,
    /// The state of the code, for [`Trace::code`](crate::Trace::code).
    pub view: View,
}

impl Sink for Vec<Step> {
    fn block(&mut self, machine: &Machine, frame: &Frame, passed: &Passed<'_>) {
        let Passed { block, place, taken, meaning } = passed;
        self.push(Step::Block(Block {
            address: block.address,
            last: machine.sites.blocks.addresses(block).last().unwrap_or(block.address),
            instructions: block.instructions,
            bytes: block.bytes,
            branch: *meaning,
            taken: *taken,
            class: frame.class,
            symbol: machine.sites.functions[place.function as usize].clone(),
            symbol_start: place.start,
            is_thunk: place.roles.has(Role::Thunk),
            view: machine.sites.blocks.view(),
        }));
    }

    fn moved(&mut self, machine: &Machine, mut from: FrameId, mut to: FrameId) {
        let depth = |id| (id != NO_FRAME).then(|| machine.frames[id].depth);
        let mut entered = Vec::new();
        while from != to {
            if depth(from) >= depth(to) {
                let left = &machine.frames[from];
                self.extend(left.is_function().then_some(Step::Leave));
                from = left.parent;
            } else {
                entered.push(&machine.frames[to]);
                to = machine.frames[to].parent;
            }
        }
        for frame in entered.into_iter().rev() {
            if let Kind::Function(entry) = frame.kind {
                let function = machine.sites.functions[frame.function as usize].clone();
                self.push(Step::Enter { function, entry, class: frame.class });
            }
        }
    }
}
