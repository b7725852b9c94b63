//! Call stacks as shared, immutable lists. Equal stacks have equal ids, so a thread's whole state
//! is one number, and what a run does to it can be looked up.

use super::Class;
use super::sites::FunctionId;
use crate::memo::Memo;
use crate::profile::NodeId;

pub(crate) type FrameId = u32;
pub(crate) type StateId = u32;
/// Below the outermost frame; as a state's frame, outside any window.
pub(crate) const NO_FRAME: FrameId = FrameId::MAX;

/// Anchors and functions take turns: a call pushes an anchor, and the function that it reaches
/// and those that this one jumps to stand on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    /// The bottom of a window's stack.
    Root,
    /// The bottom of an interrupt's or exception's stack.
    Handler,
    /// Where the trace starts again after a sleep, deep in perf.
    Wake,
    Call {
        returns_to: u64,
    },
    Retpoline,
    Function(Entry),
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

/// What starts a window's own work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Goal {
    /// It has started, or can't from here.
    None,
    Syscall,
    /// The function whose family has this hash.
    Function(u64),
    /// Whatever hit the trigger.
    Anything,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Frame {
    pub parent: FrameId,
    pub kind: Kind,
    pub depth: u32,
    /// A call's anchor keeps its caller's function, family and node.
    pub function: FunctionId,
    pub family: u64,
    pub node: NodeId,
    pub class: Class,
    pub goal: Goal,
    pub in_body: bool,
    pub in_handler: bool,
    pub in_schedule: bool,
    pub is_32_bit: bool,
}

impl Frame {
    pub fn bottom(kind: Kind, class: Class, goal: Goal, node: NodeId) -> Self {
        Self {
            parent: NO_FRAME,
            kind,
            depth: 0,
            function: FunctionId::MAX,
            family: 0,
            node,
            class,
            goal,
            in_body: kind == Kind::Root && class == Class::Own,
            in_handler: kind == Kind::Handler,
            in_schedule: class == Class::Sched,
            is_32_bit: false,
        }
    }

    pub fn is_function(&self) -> bool {
        matches!(self.kind, Kind::Function(_))
    }

    /// Whether returns stop here: what lies below was not called from above.
    pub fn is_floor(&self) -> bool {
        matches!(self.kind, Kind::Root | Kind::Handler | Kind::Wake)
    }
}

/// What the last branch left undone until its target is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Pending {
    Nothing,
    Direct,
    Indirect,
    Return,
    /// A return that matched no call.
    StrayReturn,
    /// An IRET that goes on at `after` is only a barrier.
    InterruptReturn {
        after: u64,
    },
    /// Code that isn't traced has run, and may have returned.
    Reentry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct State {
    pub frame: FrameId,
    pub pending: Pending,
}

pub(crate) type Frames = Memo<Frame>;

impl Frames {
    /// A frame and those below it.
    pub fn down_from(&self, top: FrameId) -> impl Iterator<Item = (FrameId, &Frame)> {
        let with_frame = |id| (id != NO_FRAME).then(|| (id, &self[id]));
        std::iter::successors(with_frame(top), move |(_, frame)| with_frame(frame.parent))
    }

    /// A frame on `parent` that inherits all but its kind.
    pub fn above(&self, parent: FrameId, kind: Kind) -> Frame {
        Frame { parent, kind, depth: self[parent].depth + 1, ..self[parent] }
    }

    /// Copies a stack from another store.
    pub fn adopt(&mut self, other: &Self, top: FrameId) -> FrameId {
        let frames: Vec<_> = other.down_from(top).collect();
        frames
            .iter()
            .rev()
            .fold(NO_FRAME, |parent, (_, frame)| self.id(Frame { parent, ..**frame }))
    }
}
