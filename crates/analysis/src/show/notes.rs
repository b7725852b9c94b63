//! What stands between a call's steps: gaps, PTWRITE values and the program's marks.

use super::scope::Scope;
use crate::call::Note;
use crate::timeline::Mark;
use ptslice_decoder::Cause;

#[derive(Clone, Copy)]
pub enum Remark<'a> {
    Gap(Cause),
    Ptwrite(u64),
    Mark(&'a Mark),
}

/// A call's remarks in order, each with its position.
pub fn placed_remarks<'a>(Scope { recording, call, .. }: &Scope<'a>) -> Vec<(u64, Remark<'a>)> {
    let traced = call.notes().iter().map(|&(position, note)| match note {
        Note::Gap(cause) => (position, Remark::Gap(cause)),
        Note::Ptwrite(value) => (position, Remark::Ptwrite(value)),
    });
    let span = call.window.start_ns.zip(call.window.end_ns.or(call.time_at(call.end())));
    let is_inside =
        |mark: &&Mark| span.is_some_and(|(start, end)| (start..=end).contains(&mark.perf));
    let marks = recording.timeline.marks.iter().filter(is_inside);
    let marks = marks.map(|mark| (call.position_after(mark.perf), Remark::Mark(mark)));
    let mut all: Vec<_> = traced.chain(marks).collect();
    all.sort_by_key(|&(position, _)| position);
    all
}

/// The remarks that are still to come, each with its position. The next is the last.
pub(super) struct Remarks<'a>(Vec<(u64, Remark<'a>)>);

impl<'a> Remarks<'a> {
    pub fn new(scope: &Scope<'a>) -> Self {
        Self(placed_remarks(scope).into_iter().rev().collect())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The next one, if it comes before the instruction at a position.
    pub fn next_before(&mut self, position: u64) -> Option<Remark<'a>> {
        self.0.pop_if(|&mut (at, _)| at <= position).map(|(_, remark)| remark)
    }
}
