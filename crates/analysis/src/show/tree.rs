//! The call tree, row by row, with repeats folded.

use super::notes::{Remark, Remarks};
use super::scope::{Label, Scope};
use crate::call::{Call, Invocation};
use ptslice_decoder::Class;
use rustc_hash::FxHashMap;
use std::io;

/// The most calls in one round of a repeat.
const MAX_PERIOD: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Folding {
    /// Repeats share their rows, and faults are closed.
    Folded,
    /// Each call has its row, and faults are closed.
    Unrolled,
    Expanded,
}

/// Where a row stands among its siblings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sibling {
    MoreFollow,
    Last,
}

pub enum Row<'a> {
    Function(FunctionRow<'a>),
    Remark(Remark<'a>),
}

/// Stands for one or more invocations that are alike.
pub struct FunctionRow<'a> {
    pub first: Invocation<'a>,
    /// How many, with those in its callers' repeats.
    pub count: u64,
    pub label: Option<Label>,
    pub repeat: Option<Repeat>,
    /// The invocations below all of them, if those get no rows.
    pub hidden_calls: Option<u64>,
    /// Of all together, in nanoseconds.
    pub time: Option<u64>,
}

/// A row's place in a sequence of calls that comes several times in a row.
#[derive(Clone, Copy)]
pub struct Repeat {
    pub rounds: usize,
    pub period: usize,
    /// From 0.
    pub member: usize,
}

/// Takes a row, after its place and that of each of its callers. The outermost functions have none.
pub type EachRow<'e, 'a> = dyn FnMut(&[Sibling], Row<'a>) -> io::Result<()> + 'e;

pub struct Tree<'s, 'a> {
    scope: &'s Scope<'a>,
    folding: Folding,
    /// By subtree: equal for those that would print the same.
    looks: Vec<usize>,
    pub(crate) has_times: bool,
}

/// Invocations that share a row. All are listed only if their times are needed, and else the first.
struct Alike<'a> {
    listed: Vec<Invocation<'a>>,
    count: u64,
}

struct Walk<'w, 'e, 'a> {
    remarks: Remarks<'a>,
    path: Vec<Sibling>,
    each: &'w mut EachRow<'e, 'a>,
}

impl<'s, 'a> Tree<'s, 'a> {
    pub fn new(scope: &'s Scope<'a>, folding: Folding) -> Self {
        let has_times = scope.call.window.own_ns.is_some() && scope.recording.has_real_times();
        Self { scope, folding, looks: looks_of(scope.call), has_times }
    }

    /// Gives `each` the rows from top to bottom.
    pub fn rows(&self, each: &mut EachRow<'_, 'a>) -> io::Result<()> {
        let mut walk = Walk { remarks: Remarks::new(self.scope), path: Vec::new(), each };
        self.add_siblings(&mut walk, std::slice::from_ref(&self.scope.tops), 1, 0)?;
        walk.add_remarks(u64::MAX)
    }

    /// Stops counting at the limit.
    pub fn has_more_rows_than(&self, limit: usize) -> bool {
        let mut room = 0..limit;
        self.rows(&mut |_, _| room.next().map(drop).ok_or(io::ErrorKind::QuotaExceeded.into()))
            .is_err()
    }

    /// The period and the rounds of the repeat that `siblings` start with.
    pub(crate) fn repeat_at(&self, siblings: &[Invocation<'_>]) -> Repeat {
        let look = |invocation: &Invocation<'_>| self.looks[invocation.subtree_id()];
        if self.folding == Folding::Folded {
            for period in 1..=MAX_PERIOD.min(siblings.len() / 2) {
                let pairs = siblings.iter().zip(&siblings[period..]);
                let rounds = 1 + pairs.take_while(|(a, b)| look(a) == look(b)).count() / period;
                if rounds > 1 {
                    return Repeat { rounds, period, member: 0 };
                }
            }
        }
        Repeat { rounds: 1, period: 1, member: 0 }
    }

    /// `lists` holds the children of each listed caller. The callers are alike, and `count` in all.
    fn add_siblings(
        &self,
        walk: &mut Walk<'_, '_, 'a>,
        lists: &[Vec<Invocation<'a>>],
        count: u64,
        depth: usize,
    ) -> io::Result<()> {
        let (mut at, length) = (0, lists[0].len());
        while at < length {
            let Repeat { rounds, period, .. } = self.repeat_at(&lists[0][at..]);
            let end = at + period * rounds;
            for member in 0..period {
                let all =
                    lists.iter().flat_map(|list| list[at + member..end].iter().step_by(period));
                let listed =
                    all.take(if self.has_times { usize::MAX } else { 1 }).copied().collect();
                let alike = Alike { listed, count: count * rounds as u64 };
                let is_last = end == length && member + 1 == period;
                if depth > 0 {
                    walk.path.push(if is_last { Sibling::Last } else { Sibling::MoreFollow });
                }
                let repeat = (rounds > 1).then_some(Repeat { rounds, period, member });
                self.add_function(walk, alike, repeat, depth)?;
                walk.path.truncate(depth.saturating_sub(1));
            }
            at = end;
        }
        Ok(())
    }

    fn add_function(
        &self,
        walk: &mut Walk<'_, '_, 'a>,
        Alike { listed, count }: Alike<'a>,
        repeat: Option<Repeat>,
        depth: usize,
    ) -> io::Result<()> {
        let first = listed[0];
        walk.add_remarks(first.start())?;
        let label = if depth > 0 { Label::of(first) } else { None };
        let is_closed_fault =
            label == Some(Label::Class(Class::Fault)) && self.folding != Folding::Expanded;
        let is_open = !is_closed_fault && depth + 1 < self.scope.depth;
        let hides_calls = !is_open && first.is_covered() && first.descendants > 0;
        let hidden_calls = hides_calls.then_some(first.descendants * count);
        let time =
            if self.has_times { listed.iter().map(|one| one.duration()).sum() } else { None };
        let row = FunctionRow { first, count, label, repeat, hidden_calls, time };
        (walk.each)(&walk.path, Row::Function(row))?;
        if !is_open {
            return Ok(());
        }
        let children = |one: Invocation<'a>| {
            if one.is_covered() { one.children().collect() } else { one.covered_children() }
        };
        let lists: Vec<_> = listed.into_iter().map(children).collect();
        self.add_siblings(walk, &lists, count, depth + 1)
    }
}

impl Walk<'_, '_, '_> {
    fn add_remarks(&mut self, position: u64) -> io::Result<()> {
        while let Some(remark) = self.remarks.next_before(position) {
            (self.each)(&self.path, Row::Remark(remark))?;
        }
        Ok(())
    }
}

fn looks_of(call: &Call) -> Vec<usize> {
    let (mut looks, mut known) = (Vec::new(), FxHashMap::default());
    for invocation in call.distinct() {
        let children: Vec<usize> =
            invocation.children().map(|child| looks[child.subtree_id()]).collect();
        let subtree = invocation.subtree();
        let look =
            (&subtree.function, subtree.entry, subtree.class, subtree.self_instructions, children);
        looks.push(*known.entry(look).or_insert(invocation.subtree_id()));
    }
    looks
}
