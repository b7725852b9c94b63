//! The path that most calls of each name take, and a call on it in each of two recordings.

use super::edits::{self, Edit};
use super::functions::{self, Change, is_placed_by_address};
use super::listed::Listed;
use super::overall::Observed;
use super::scope::Scope;
use crate::Recording;
use crate::call::Call;
use crate::summary::ShapeSummary;
use anyhow::Result;
use ptslice_decoder::{Block, Class, Report, Window};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The windows of one name.
#[derive(Default)]
pub struct Paths {
    pub calls: u64,
    pub incomplete: u64,
    /// By id.
    pub shapes: BTreeMap<u64, ShapeSummary>,
    pub(super) complete: Vec<Observed>,
    /// By id and own count: a fault's restart or a patched site may lengthen a path.
    paths: FxHashMap<(u64, u64), Usual>,
}

#[derive(Clone, Copy)]
pub struct Usual {
    pub count: u64,
    pub own: u64,
    /// The first of the windows with the fewest instructions in faults and entry code.
    pub example: u64,
    extras: u64,
}

impl Paths {
    /// Of equally common paths the shortest, since the others tend to be a cold start's.
    pub fn usual(&self) -> Option<Usual> {
        self.paths
            .values()
            .copied()
            .min_by_key(|path| (Reverse(path.count), path.own, path.example))
    }

    fn add(&mut self, window: &Window, scope: Scope) {
        self.calls += 1;
        let Some((id, call)) = window.path.zip(Observed::of(window, scope)) else {
            self.incomplete += 1;
            return;
        };
        self.complete.push(call);
        let empty = || ShapeSummary::empty(call.shape, window);
        self.shapes.entry(call.shape).or_insert_with(empty).add(window);
        let count = |class| window.instructions.of(class).unwrap_or(0);
        let (own, extras) = (count(Class::Own), count(Class::Fault) + count(Class::Entry));
        let path = self.paths.entry((id, own)).or_insert(Usual {
            count: 0,
            own,
            example: window.id,
            extras,
        });
        path.count += 1;
        (path.extras, path.example) = (path.extras, path.example).min((extras, window.id));
    }
}

pub(super) fn by_name(
    recording: &Recording,
    scope: Scope,
    mut is_wanted: impl FnMut(&Window) -> bool,
) -> Result<(BTreeMap<Arc<str>, Paths>, Report)> {
    let mut names = BTreeMap::<_, Paths>::new();
    let report = recording.list(|window| {
        if is_wanted(&window) {
            names.entry(window.name.clone()).or_default().add(&window, scope);
        }
    })?;
    Ok((names, report))
}

/// A call on each recording's usual path.
pub struct Compared {
    pub windows: [Window; 2],
    pub own: [u64; 2],
    /// The own counts, as they would be if no thunk had come or gone.
    pub judged: [u64; 2],
    pub changes: Vec<Change>,
    pub edits: Listed<Edit>,
    pub is_different: bool,
}

impl Compared {
    pub(super) fn new(calls: [&Call; 2], scope: Scope) -> Self {
        let both_place_thunks =
            calls.iter().all(|call| call.count_instructions(is_placed_by_address) > 0);
        let counts = |block: &Block| {
            scope.has(block.class) && !(both_place_thunks && is_placed_by_address(block))
        };
        let own = calls.map(|call| call.window.instructions.of(Class::Own).unwrap_or(0));
        let counts_as_own = |block: &Block| block.class == Class::Own && counts(block);
        let counted = calls.map(|call| call.count_instructions(counts_as_own));
        let (changes, edits) = (functions::changes(calls, counts), edits::find(calls));
        Self {
            windows: calls.map(|call| call.window.clone()),
            own,
            judged: [own[0], own[0] - counted[0] + counted[1]],
            is_different: !changes.is_empty()
                || !edits.is_empty()
                || !functions::decide_alike(calls, counts),
            changes,
            edits,
        }
    }
}
