//! One call, as its samples tell of it.

use crate::capture::timed::Sample;
use crate::model::{Cause, Problem, Window};
use crate::window::stack::BodyStart;
use ptslice_perf::pairing::ThreadKey;
use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

#[derive(Clone)]
pub(crate) struct Call {
    /// Counts from 0, in order of start.
    pub index: u64,
    pub entry: Sample,
    /// Its thread's, at the entry.
    pub timeslice: u32,
    /// The sample at the deadline, if that is the call's exit.
    pub exit: Option<Exit>,
    /// Nothing of the call runs after this.
    pub deadline: u64,
    pub doubt: Option<Doubt>,
    pub(super) kind: Rc<CallKind>,
    /// Whether its stop is a probe on another function than its start.
    pub(super) stops_elsewhere: bool,
    pub stage: Cell<CallStage>,
}

#[derive(Clone, Copy)]
pub(crate) struct Exit {
    pub result: Option<i64>,
    /// How often the thread was switched in since the entry.
    pub timeslices: u32,
}

pub(super) struct CallKind {
    pub name: Arc<str>,
    pub body_start: BodyStart,
}

/// How far its window has got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallStage {
    Waiting,
    Open,
    Closed,
}

/// Why the thread's next exit may be another call's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Doubt {
    LostRecords,
    /// Threads outside the recorder's PID namespace all have the id 0, and one of them was switched.
    NamelessThread,
}

impl From<Doubt> for Problem {
    fn from(doubt: Doubt) -> Self {
        match doubt {
            Doubt::LostRecords => Cause::Lost.into(),
            Doubt::NamelessThread => Self {
                cause: Cause::Untraced,
                message: "the thread is outside the recorder's PID namespace, and has no id to follow it \
                    by through a switch; record from the outermost namespace".into(),
            },
        }
    }
}

impl Call {
    /// Its window's.
    pub fn id(&self) -> u64 {
        self.index + 1
    }

    pub fn name(&self) -> &str {
        &self.kind.name
    }

    pub fn body_start(&self) -> BodyStart {
        if self.stops_elsewhere { BodyStart::Anything } else { self.kind.body_start }
    }

    pub fn start(&self) -> u64 {
        self.entry.stamp.time
    }

    pub fn thread(&self) -> ThreadKey {
        ThreadKey::new(self.entry.stamp.identity, self.entry.stamp.cpu)
    }

    /// Its thread's timeslice at the exit, if it has one.
    pub fn exit_timeslice(&self) -> Option<u32> {
        Some(self.timeslice + self.exit?.timeslices)
    }

    /// What the samples say of it.
    #[inline(always)]
    pub fn window(&self) -> Window {
        let stamp = self.entry.stamp;
        Window {
            problems: self.doubt.map_or_else(Vec::new, |doubt| vec![doubt.into()]),
            pid: Some(stamp.pid),
            tid: Some(stamp.tid),
            cpu: stamp.cpu,
            ret: self.exit.and_then(|exit| exit.result),
            start_ns: Some(stamp.time),
            end_ns: self.exit.map(|_| self.deadline),
            entry: Some(self.entry.offset),
            ..Window::blank(self.id(), self.kind.name.clone())
        }
    }
}
