//! Where a lane's trace starts, stops, or is lost and found again.

use super::Merger;
use crate::flow::jobs::Batches;
use crate::window::Problem;
use crate::window::lane::{Lane, Status};
use crate::window::open::Body;
use crate::window::stack::Goal;
use crate::{Cause, Gap};
use ptslice_kernel::roles::Roles;

impl Merger<'_, '_> {
    pub(super) fn enable(
        &mut self,
        lane: &mut Lane<'_>,
        address: u64,
        batches: &mut Batches<'_, '_>,
    ) {
        self.end_gap(lane);
        lane.find_enabled_thread(batches, &mut self.moves.machine.sites);
        let came_from_user = self.parked.get(&lane.key()).is_some_and(|open| open.left_by_branch());
        self.attach(lane, Some(address), true);
        if let Some(open) = self.current.as_mut().filter(|_| came_from_user) {
            let class =
                lane.coming(batches, &mut self.moves.machine.sites, 1, Roles::handler_class);
            class.into_iter().for_each(|class| open.interrupt(&mut self.moves, 0, class));
        }
    }

    /// The flow is known again, in the middle of whatever was running.
    pub(super) fn resync(&mut self, lane: &mut Lane<'_>, batches: &mut Batches<'_, '_>) {
        let problem = self.end_gap(lane);
        lane.find_thread();
        self.attach(lane, None, true);
        if problem.is_some() && self.source.settings.mtc_period.is_some() {
            lane.skip_doubtful_samples(batches);
        }
        if let Some(open) =
            self.current.as_mut().filter(|open| problem.is_some() || open.goal != Goal::None)
        {
            open.lose(&mut self.moves, problem.unwrap_or(Cause::Untraced.into()));
        }
    }

    fn end_gap(&mut self, lane: &mut Lane<'_>) -> Option<Problem> {
        if let Some((.., until)) = &mut self.last_gaps[lane.index] {
            *until = lane.time.min(*until);
        }
        match std::mem::replace(&mut lane.status, Status::On) {
            Status::Lost(problem) => Some(problem),
            _ => None,
        }
    }

    /// Tracing goes off before the instruction at `address`, or by a branch to it.
    pub(super) fn disable(&mut self, lane: &mut Lane<'_>, address: u64, is_async: bool) {
        if address != 0 {
            self.arrive(lane, address);
        }
        let settings = self.source.settings;
        // Only the driver stops a trace of the kernel, and it does so in the kernel.
        let by_driver = is_async && crate::code::is_kernel(address) && settings.filter.is_none();
        match &mut self.current {
            Some(open) if by_driver => open.stop(&mut self.moves),
            Some(open) if open.goal == Goal::Syscall && !is_async && settings.filter.is_none() => {
                self.close_current(lane)
            }
            Some(open) => open.leave(&mut self.moves, is_async.then_some(address)),
            None => {}
        }
        self.park(lane);
        self.end_gap(lane);
        lane.status = Status::Off;
    }

    pub(super) fn lose(&mut self, lane: &mut Lane<'_>, mut gap: Gap) {
        let problem = Problem { cause: gap.cause, message: gap.message.clone() };
        let missing_code = gap.address.filter(|_| gap.cause == Cause::NoCode);
        missing_code.into_iter().for_each(|address| self.arrive(lane, address));
        gap.window = self.current.as_ref().map(|open| open.window.id);
        match &mut self.current {
            // A return probe's trampoline.
            Some(open) if missing_code.is_some() && open.body == Body::Returned => {
                self.close_current(lane)
            }
            Some(open) => {
                open.lose(&mut self.moves, problem.clone());
                // Only a sample can tell when a window ends whose stack is lost.
                if open.call.is_none() && open.goal != Goal::None {
                    self.close_current(lane);
                }
            }
            None => {}
        }
        self.park(lane);
        self.report.add_gap(gap);
        self.last_gaps[lane.index] = Some((problem.clone(), lane.time, u64::MAX));
        lane.status = Status::Lost(problem);
    }
}
