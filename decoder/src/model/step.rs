//! One window in full: every block, in its function, in order.

use super::branch::Branch;
use super::gap::Cause;
use super::view::View;
use ptslice_kernel::Class;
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

/// A function of the kernel, a module or a user file.
#[derive(Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Function {
    /// Its symbol, or `[unknown]`.
    pub name: String,
    /// The module, or the last part of the file's name; `None` for the core kernel.
    pub module: Option<String>,
}

/// How a function came to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Entry {
    /// It was called.
    Call,
    /// Its parent jumped to it.
    Tail,
    /// It handles an interrupt or an exception.
    Interrupt,
    /// It was already running: the trace started in it or returned into it.
    Return,
}
