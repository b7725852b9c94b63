//! The calls of functions that only one side makes, found by name and call order.

use super::functions::family;
use super::listed::{Found, Listed, TwinWalk};
use crate::call::{Call, Invocation};
use ptslice_decoder::{Class, Entry};
use rustc_hash::FxHashMap;
use similar::{Algorithm, DiffOp, capture_diff_slices_deadline};
use std::time::{Duration, Instant};

/// After this, long lists of calls are aligned roughly. No count of instructions depends on it.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Edit {
    pub kind: EditKind,
    pub function: String,
    pub caller: Option<String>,
    /// The own instructions in it and below it.
    pub own: u64,
}

#[derive(Clone, Copy)]
pub enum EditKind {
    Lost,
    Gained,
}

/// Of the calls' own work, in the order of execution.
pub(super) fn find(calls: [&Call; 2]) -> Listed<Edit> {
    let mut numbers = FxHashMap::default();
    let families = calls.map(|call| {
        let number = |subtree: Invocation<'_>| {
            let next = numbers.len();
            *numbers.entry(family(&subtree.function)).or_insert(next)
        };
        call.distinct().map(number).collect()
    });
    let deadline = Instant::now() + PATIENCE;
    let mut aligner = Aligner { families, deadline, edits: Found::default() };
    aligner.align(calls.map(|call| call.roots().flat_map(outermost_own).collect()));
    aligner.edits.list
}

fn is_own(invocation: &Invocation<'_>) -> bool {
    invocation.class == Class::Own && invocation.entry != Entry::Interrupt
}

fn outermost_own(invocation: Invocation<'_>) -> Vec<Invocation<'_>> {
    match invocation.own {
        0 => Vec::new(),
        _ if is_own(&invocation) => vec![invocation],
        _ => invocation.children().flat_map(outermost_own).collect(),
    }
}

struct Aligner {
    /// For each side's subtrees, a number that stands for the function's family.
    families: [Vec<usize>; 2],
    deadline: Instant,
    edits: Found<Edit>,
}

impl<'a> TwinWalk<'a> for Aligner {
    type Difference = Edit;

    fn found(&mut self) -> &mut Found<Edit> {
        &mut self.edits
    }

    fn align_twins(&mut self, twins: [Invocation<'a>; 2]) {
        self.align(twins.map(|twin| twin.children().filter(is_own).collect()));
    }
}

impl Aligner {
    fn align(&mut self, sides: [Vec<Invocation<'_>>; 2]) {
        let [before, after] = [0, 1].map(|side| {
            let family = |invocation: &Invocation<'_>| self.families[side][invocation.subtree_id()];
            sides[side].iter().map(family).collect::<Vec<_>>()
        });
        for op in
            capture_diff_slices_deadline(Algorithm::Myers, &before, &after, Some(self.deadline))
        {
            let (old, new) = (&sides[0][op.old_range()], &sides[1][op.new_range()]);
            if let DiffOp::Equal { .. } = op {
                old.iter().zip(new).for_each(|(&old, &new)| self.align_inside([old, new]));
            } else {
                old.iter().for_each(|&lost| self.add(EditKind::Lost, lost));
                new.iter().for_each(|&gained| self.add(EditKind::Gained, gained));
            }
        }
    }

    fn add(&mut self, kind: EditKind, invocation: Invocation<'_>) {
        self.edits.list.push(|| Edit {
            kind,
            function: family(&invocation.function),
            caller: invocation.caller().map(|caller| family(&caller.function)),
            own: invocation.own,
        });
    }
}
