//! Windows from SYSCALL to SYSRET, in a trace that was never paused.
//!
//! At a SYSCALL nothing tells yet which call it is. So the window of the thread's next wanted call
//! is opened each time, and dropped again unless that call's entry sample follows.

use super::state::Merger;
use crate::model::{Cause, Cut, Problem, Verdict};
use crate::window::calls::CallStage;
use crate::window::cursor::StreamCursor;
use crate::window::open::{Body, OpenWindow, Reach};
use crate::window::stack::BodyStart;
use ptslice_kernel::roles::Role;

impl Merger<'_, '_> {
    pub(super) fn covers_entry(&self) -> bool {
        self.input.capture.setup.covers_entry && *self.cut == Cut::Triggers
    }

    /// Opens a window if tracing was turned on at `address` because the thread makes a system call.
    pub(super) fn open_at_entry(&mut self, cursor: &StreamCursor<'_, '_>, address: u64) {
        let symbol = self.transitions.machine.symbolizer.at(address).symbol;
        if address != symbol.start || !symbol.roles.has(Role::SyscallEntry) {
            return;
        }
        // The end of the thread's last call is missing.
        self.current = self.current.take().or_else(|| self.parked.remove(&cursor.key()));
        self.confirm_or_drop(cursor);
        self.close_current(cursor);
        if let Some(call) = self.pending.next_of(cursor.key()) {
            self.open_with(cursor, Some(call), "", BodyStart::Syscall, Reach::Tentative);
        }
    }

    /// By now, the entry sample of a tentative window is written if it is the right call's.
    pub(super) fn confirm_or_drop(&mut self, cursor: &StreamCursor<'_, '_>) {
        let Some(mut open) = self.current.take_if(|open| open.reach == Reach::Tentative) else {
            return;
        };
        match &open.call {
            Some(call) if call.start() > cursor.time => {
                call.stage.set(CallStage::Waiting);
                self.outside.state = self.transitions.outside();
                self.transitions.retire(&mut open.counters, Verdict::Skip);
            }
            _ => {
                open.reach = Reach::FromEntry;
                self.current = Some(open);
            }
        }
    }
}

/// Whether a window goes on after its exit sample, to the return to user space.
pub(super) fn outlasts_its_exit(open: &OpenWindow) -> bool {
    open.reach == Reach::FromEntry && open.body == Body::Returned && open.window.is_complete()
}

/// Of a window that should have begun at its SYSCALL.
pub(super) fn missed_entry() -> Problem {
    Problem { cause: Cause::Untraced, message: "the trace lacks the call's entry code".into() }
}
