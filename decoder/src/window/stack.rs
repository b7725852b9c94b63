//! Call stacks as shared, immutable lists. Equal stacks have equal ids, so a thread's whole state
//! is one number, and what a run does to it can be looked up.

use super::context_tree::NodeId;
use super::forest::{Child, Forest};
use super::symbolizer::FunctionId;
use crate::memo::Memo;
use crate::model::{Class, Entry};
use std::hash::{Hash, Hasher};

pub(crate) type FrameId = u32;
pub(crate) type StateId = u32;
/// Below the outermost frame; as a state's frame, outside any window.
pub(crate) const NO_FRAME: FrameId = FrameId::MAX;

/// A call pushes a `Call` frame. On that go a `Function` frame for the callee, and one more for each
/// function that is then reached by a tail call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FrameKind {
    /// The bottom of a window's stack.
    Root,
    /// The bottom of an interrupt's or exception's stack.
    Handler,
    /// The bottom of perf's functions in which the trace starts again when a thread is switched in.
    SwitchIn,
    Call {
        returns_to: u64,
    },
    /// A retpoline's call, whose return is an indirect jump.
    Retpoline,
    Function(Entry),
}

/// What starts a window's own work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum BodyStart {
    /// Nothing: it has started already, or can't start under this frame.
    None,
    /// A system call's body, such as `__x64_sys_read`.
    Syscall,
    /// The function with this hash of its base name.
    Function(u64),
    /// The first function that is not the tracer's.
    Anything,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Frame {
    pub parent: FrameId,
    pub kind: FrameKind,
    pub depth: u32,
    /// A `Call` frame repeats its caller's function and node.
    pub function: FunctionId,
    pub node: NodeId,
    pub class: Class,
    pub body_start: BodyStart,
    pub in_body: bool,
    /// Whether this is on the way from SYSCALL to the body, or from there to SYSRET.
    pub in_entry: bool,
    pub in_handler: bool,
    pub in_schedule: bool,
    pub is_32_bit: bool,
}

/// The other fields nearly always follow from these.
impl Hash for Frame {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.parent, self.kind, self.function, self.node).hash(hasher);
    }
}

impl Frame {
    pub fn bottom(kind: FrameKind, class: Class, body_start: BodyStart, node: NodeId) -> Self {
        Self {
            parent: NO_FRAME,
            kind,
            depth: 0,
            function: FunctionId::MAX,
            node,
            class,
            body_start,
            in_body: kind == FrameKind::Root && class == Class::Own,
            in_entry: class == Class::Entry,
            in_handler: kind == FrameKind::Handler,
            in_schedule: class == Class::Sched,
            is_32_bit: false,
        }
    }

    pub fn is_function(&self) -> bool {
        matches!(self.kind, FrameKind::Function(_))
    }

    /// Whether returns stop here: what lies below was not called from above.
    pub fn is_floor(&self) -> bool {
        matches!(self.kind, FrameKind::Root | FrameKind::Handler | FrameKind::SwitchIn)
    }
}

/// What the last branch left undone until its target is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PendingBranch {
    /// The target has been reached.
    Nothing,
    Direct,
    Indirect,
    Return,
    /// A return that matched no call, or a gap: the stack is a guess.
    StrayReturn,
    /// An IRET that goes on at `after` only serializes the CPU.
    InterruptReturn {
        after: u64,
    },
    /// Code that isn't traced has run, and may have returned.
    Reentry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StackState {
    pub frame: FrameId,
    pub pending: PendingBranch,
}

/// Gives equal states equal ids. Nearly all fit into their id, so they need no lookup.
#[derive(Default)]
pub(crate) struct States {
    interrupt_returns: Memo<StackState>,
}

/// The low bits of a state's id are an index into these. With any other value, the rest is an index too.
const PLAIN_PENDING: [PendingBranch; 6] = {
    use PendingBranch::*;
    [Nothing, Direct, Indirect, Return, StrayReturn, Reentry]
};
const PENDING_BITS: u32 = 3;

impl States {
    #[inline]
    pub fn id(&mut self, state: StackState) -> StateId {
        match PLAIN_PENDING.iter().position(|&pending| pending == state.pending) {
            Some(index) => state.frame << PENDING_BITS | index as u32,
            None => self.interrupt_returns.id(state) << PENDING_BITS | PLAIN_PENDING.len() as u32,
        }
    }

    #[inline]
    pub fn get(&self, id: StateId) -> StackState {
        // The shift keeps the sign, which brings back NO_FRAME.
        let rest = (id.cast_signed() >> PENDING_BITS).cast_unsigned();
        match PLAIN_PENDING.get((id % (1 << PENDING_BITS)) as usize) {
            Some(&pending) => StackState { frame: rest, pending },
            None => self.interrupt_returns[rest],
        }
    }
}

pub(crate) type Frames = Forest<Frame>;

impl Child for Frame {
    fn parent(&self) -> FrameId {
        self.parent
    }
}

impl Frames {
    /// A frame and those below it.
    pub fn down_from(&self, top: FrameId) -> impl Iterator<Item = (FrameId, &Frame)> {
        let with_frame = |id| if id == NO_FRAME { None } else { Some((id, &self[id])) };
        std::iter::successors(with_frame(top), move |(_, frame)| with_frame(frame.parent))
    }

    /// A frame on `parent` that inherits all but its kind.
    pub fn above(&self, parent: FrameId, kind: FrameKind) -> Frame {
        Frame { parent, kind, depth: self[parent].depth + 1, ..self[parent] }
    }

    /// Copies a stack from another store.
    pub fn copy_stack(&mut self, other: &Self, top: FrameId) -> FrameId {
        let frames: Vec<_> = other.down_from(top).collect();
        frames
            .iter()
            .rev()
            .fold(NO_FRAME, |parent, (_, frame)| self.id(Frame { parent, ..**frame }))
    }
}
