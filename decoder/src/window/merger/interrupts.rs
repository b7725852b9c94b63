//! What comes between two instructions: interrupts, exceptions, and those that never return.

use super::state::Merger;
use crate::flow::run::Run;
use crate::flow::workers::Batches;
use crate::model::{Cause, Class, Problem, is_kernel};
use crate::window::cursor::StreamCursor;
use crate::window::open::OpenWindow;
use crate::window::stack::BodyStart;
use crate::window::symbolizer::best_name;
use ptslice_kernel::roles::{Role, Roles};

/// How many blocks may lie between an interrupt and the function that tells its class. With an IDT
/// that is the first function; with FRED it comes after a few that all events share.
const HANDLER_REACH: u32 = 64;

impl Merger<'_, '_> {
    /// An interrupt or an exception comes before the instruction at `from`.
    pub(super) fn interrupt(
        &mut self,
        cursor: &mut StreamCursor<'_, '_>,
        from: u64,
        batches: &mut Batches<'_, '_>,
    ) {
        self.arrive(cursor, from);
        let may_crash = self.current.as_deref().is_some_and(|open| self.may_end_in_crash(open));
        let Some(open) = &mut self.current else { return };
        let symbolizer = &mut self.transitions.machine.symbolizer;
        let class =
            cursor.find_in_next_blocks(batches, symbolizer, HANDLER_REACH, Roles::handler_class);
        if may_crash && class == Some(Class::Fault) && cursor.handler_crashes(batches, symbolizer) {
            // The instruction did not complete, but it is the one that the user looks for.
            open.apply(&mut self.transitions, Run { instructions: 1, ..Run::empty(from) }, 0);
            let place = match self.input.code.symbol(cursor.view, from) {
                Some(symbol) => {
                    format!("{}+{:#x}", best_name(&symbol.names), from - symbol.range.start)
                }
                None => format!("{from:#x}"),
            };
            let message = format!("the kernel crashed at {place}, the window's last instruction");
            open.add_problem(Problem { cause: Cause::Crash, message });
            self.close_current(cursor);
        } else {
            open.interrupt(&mut self.transitions, from, class.unwrap_or(Class::Irq));
        }
    }

    /// Looking ahead from every page fault would be slow, and a call with an exit has not crashed.
    fn may_end_in_crash(&self, open: &OpenWindow) -> bool {
        match &open.call {
            _ if open.body_start == BodyStart::None => false,
            Some(call) => call.exit.is_none(),
            None => self.input.capture.crash.is_some(),
        }
    }

    /// Returns whether tracing goes off before `at` only for a system management interrupt, after
    /// which the window goes on. The driver can stop and start at one address too, but only in its own code.
    pub(super) fn pass_smi(
        &mut self,
        cursor: &mut StreamCursor<'_, '_>,
        at: u64,
        batches: &mut Batches<'_, '_>,
    ) -> bool {
        let Some(open) = &mut self.current else { return false };
        // A hole in an interrupt's handler is judged when the handler returns.
        if open.top(&self.transitions).class == Class::Irq {
            return false;
        }
        let symbolizer = &mut self.transitions.machine.symbolizer;
        cursor.is_in_smm = is_kernel(at)
            && self.input.config.filter.is_none()
            && cursor.next_enable(batches) == Some(at)
            && !symbolizer.at(at).symbol.roles.has(Role::TriggerPath);
        if cursor.is_in_smm {
            open.pause();
        }
        cursor.is_in_smm
    }
}
