//! Where a cursor's trace starts, stops, or is lost and found again.

use super::lifetime::Arrival;
use super::state::{Merger, TimedGap};
use crate::flow::workers::Batches;
use crate::model::{Cause, Gap, Problem, is_kernel};
use crate::window::cursor::{StreamCursor, TraceStatus};
use crate::window::open::{Body, Reach};
use crate::window::stack::BodyStart;
use ptslice_kernel::roles::Roles;

/// Where tracing went off.
#[derive(Clone, Copy)]
pub(super) enum Disable {
    /// Before the instruction at this address.
    Before(u64),
    /// By a branch to this address, which is 0 if it isn't known.
    ByBranchTo(u64),
}

impl Merger<'_, '_> {
    pub(super) fn enable(
        &mut self,
        cursor: &mut StreamCursor<'_, '_>,
        address: u64,
        batches: &mut Batches<'_, '_>,
    ) {
        self.end_gap(cursor);
        cursor.find_enabled_thread(batches, &mut self.transitions.machine.symbolizer);
        if self.covers_entry() {
            self.open_at_entry(cursor, address);
        }
        let came_from_user =
            self.parked.get(&cursor.key()).is_some_and(|open| open.left_by_branch());
        self.attach(cursor, Arrival::Enabled(address));
        if came_from_user && let Some(open) = &mut self.current {
            let class = cursor.find_in_next_blocks(
                batches,
                &mut self.transitions.machine.symbolizer,
                1,
                Roles::handler_class,
            );
            if let Some(class) = class {
                open.interrupt(&mut self.transitions, 0, class);
            }
        }
    }

    /// The flow is known again, in the middle of whatever was running.
    pub(super) fn resync(
        &mut self,
        cursor: &mut StreamCursor<'_, '_>,
        batches: &mut Batches<'_, '_>,
    ) {
        let problem = self.end_gap(cursor);
        cursor.follows_samples = false;
        cursor.find_thread();
        self.attach(cursor, Arrival::Resumed);
        if problem.is_some() && self.input.config.mtc_period.is_some() {
            cursor.skip_doubtful_samples(batches);
        }
        if let Some(open) = self
            .current
            .as_mut()
            .filter(|open| problem.is_some() || open.body_start != BodyStart::None)
        {
            open.lose(&mut self.transitions, problem.unwrap_or(Cause::Untraced.into()));
        }
    }

    fn end_gap(&mut self, cursor: &mut StreamCursor<'_, '_>) -> Option<Problem> {
        if let Some(TimedGap { until, .. }) = &mut self.last_gaps[cursor.index] {
            *until = cursor.time.min(*until);
        }
        match std::mem::replace(&mut cursor.status, TraceStatus::On) {
            TraceStatus::Lost(problem) => Some(problem),
            _ => None,
        }
    }

    pub(super) fn disable(&mut self, cursor: &mut StreamCursor<'_, '_>, disable: Disable) {
        let (Disable::Before(address) | Disable::ByBranchTo(address)) = disable;
        let is_async = matches!(disable, Disable::Before(_));
        if address != 0 {
            self.arrive(cursor, address);
        }
        if !is_async {
            self.confirm_or_drop(cursor);
        }
        let config = self.input.config;
        // Only the driver stops a trace of the kernel, and it does so in the kernel.
        let by_driver = is_async && is_kernel(address) && config.filter.is_none();
        match &mut self.current {
            Some(open) if by_driver => open.stop(&mut self.transitions),
            Some(open)
                if open.body_start == BodyStart::Syscall
                    && !is_async
                    && config.filter.is_none() =>
            {
                if open.reach == Reach::FromEntry {
                    open.reach = Reach::Whole;
                }
                self.close_current(cursor)
            }
            Some(open) => open.leave(&mut self.transitions, is_async.then_some(address)),
            None => {}
        }
        self.park(cursor);
        self.end_gap(cursor);
        cursor.status = TraceStatus::Off;
    }

    /// The flow knows only that the packets end or make no sense. The records may tell why.
    fn find_true_cause(
        &self,
        cursor: &mut StreamCursor<'_, '_>,
        gap: &mut Gap,
        batches: &mut Batches<'_, '_>,
    ) {
        let capture = self.input.capture;
        let ends_early = gap.cause == Cause::Truncated && capture.data.cut_at.is_none();
        if ends_early && let Some(problem) = self.final_crash() {
            (gap.cause, gap.message) = (problem.cause, problem.message);
        } else if (ends_early || gap.cause == Cause::Mismatch)
            && capture.losses.in_ring(
                cursor.stream.ring(),
                cursor.previous_time,
                cursor.next_time(batches),
            )
        {
            // Among the lost records was the one that tells of a full AUX buffer, or of changed code.
            (gap.cause, gap.message) = (Cause::Lost, Cause::Lost.explanation().into());
        }
    }

    pub(super) fn lose(
        &mut self,
        cursor: &mut StreamCursor<'_, '_>,
        mut gap: Gap,
        batches: &mut Batches<'_, '_>,
    ) {
        self.find_true_cause(cursor, &mut gap, batches);
        let problem = Problem { cause: gap.cause, message: gap.message.clone() };
        let missing_code = if gap.cause == Cause::NoCode { gap.address } else { None };
        if let Some(address) = missing_code {
            self.arrive(cursor, address);
        }
        self.confirm_or_drop(cursor);
        gap.window = self.current.as_ref().map(|open| open.window.id);
        match &mut self.current {
            // The body returned into a return probe's trampoline, whose code is never recorded.
            Some(open)
                if missing_code.is_some()
                    && open.body == Body::Returned
                    && open.reach == Reach::Samples =>
            {
                self.close_current(cursor)
            }
            Some(open) => {
                open.lose(&mut self.transitions, problem.clone());
                // Only a sample can tell when a window ends whose stack is lost.
                if open.call.is_none() && open.body_start != BodyStart::None {
                    self.close_current(cursor);
                }
            }
            None => {}
        }
        self.park(cursor);
        if cursor.batch.is_borrowed {
            self.borrowed_gaps.push(gap);
        } else {
            self.report.add_gap(gap);
        }
        self.last_gaps[cursor.index] =
            Some(TimedGap { problem: problem.clone(), from: cursor.time, until: u64::MAX });
        cursor.status = TraceStatus::Lost(problem);
    }
}
