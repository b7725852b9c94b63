//! The selected windows, summed by name, by shape and by path.

mod decoded;
mod streaming;

pub use decoded::Decoded;

use ptslice_decoder::{Branches, Cause, Class, Problem, Window};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::sync::Arc;

#[derive(Default)]
pub struct Summary {
    pub selected: u64,
    pub complete: u64,
    calls: FxHashMap<Arc<str>, CallSummary>,
    shapes: FxHashMap<u64, ShapeSummary>,
    paths: FxHashMap<u64, PathSummary>,
    pub problems: BTreeMap<Cause, ProblemSummary>,
}

/// All windows of one name. Only `calls`, `incomplete` and `errors` take in those that aren't counted.
#[derive(Default)]
pub struct CallSummary {
    pub name: Arc<str>,
    pub calls: u64,
    pub incomplete: u64,
    pub errors: BTreeMap<u32, u64>,
    /// These three lists are in no order.
    pub own: Vec<u64>,
    pub durations: Vec<u64>,
    pub own_times: Vec<u64>,
    /// In the order of [`Class::ALL`].
    pub classes: [u64; Class::ALL.len()],
    pub branches: Branches,
}

pub struct ShapeSummary {
    pub id: u64,
    pub name: Arc<str>,
    pub count: u64,
    /// The sum over its calls.
    own: u64,
    pub least_own: u64,
    pub greatest_own: u64,
    /// The first window of it.
    pub example: u64,
    pub errno: Option<u32>,
}

impl ShapeSummary {
    pub(crate) fn empty(id: u64, window: &Window) -> Self {
        Self {
            id,
            name: window.name.clone(),
            count: 0,
            own: 0,
            least_own: u64::MAX,
            greatest_own: 0,
            example: window.id,
            errno: window.errno(),
        }
    }

    pub(crate) fn add(&mut self, window: &Window) {
        let own = window.instructions.of(Class::Own).unwrap_or(0);
        self.count += 1;
        self.own += own;
        self.least_own = self.least_own.min(own);
        self.greatest_own = self.greatest_own.max(own);
        self.example = self.example.min(window.id);
    }

    fn absorb(&mut self, other: Self) {
        self.count += other.count;
        self.own += other.own;
        self.least_own = self.least_own.min(other.least_own);
        self.greatest_own = self.greatest_own.max(other.greatest_own);
        self.example = self.example.min(other.example);
    }

    pub fn mean_own(&self) -> u64 {
        (self.own + self.count / 2) / self.count
    }
}

pub struct PathSummary {
    pub id: u64,
    pub name: Arc<str>,
    pub count: u64,
    pub own: u64,
    /// The first window on it.
    pub example: u64,
    pub errno: Option<u32>,
}

/// The windows that have one kind of problem.
#[derive(Default)]
pub struct ProblemSummary {
    pub count: u64,
    /// The first window with it.
    pub example: u64,
    /// The example's.
    pub message: String,
}

impl PathSummary {
    fn absorb(&mut self, other: Self) {
        let count = self.count + other.count;
        if other.example < self.example {
            *self = other;
        }
        self.count = count;
    }
}

impl ProblemSummary {
    fn add(&mut self, count: u64, example: u64, message: &str) {
        if self.count == 0 || example < self.example {
            (self.example, self.message) = (example, message.into());
        }
        self.count += count;
    }
}

impl CallSummary {
    fn add_to_spreads(&mut self, window: &Window) {
        let Some(own) = window.instructions.of(Class::Own) else { return };
        self.own.push(own);
        self.durations.extend(window.duration_ns());
        self.own_times.extend(window.own_ns);
    }

    fn add_to_sums(&mut self, window: &Window) {
        let Some(branches) = window.branches else { return };
        for (sum, &class) in self.classes.iter_mut().zip(Class::ALL) {
            *sum += window.instructions.of(class).unwrap_or(0);
        }
        self.add_branches(branches);
    }

    fn add_branches(&mut self, branches: Branches) {
        self.branches.conditional += branches.conditional;
        self.branches.taken += branches.taken;
        self.branches.calls += branches.calls;
        self.branches.returns += branches.returns;
        self.branches.indirect += branches.indirect;
    }

    fn absorb(&mut self, other: Self) {
        self.calls += other.calls;
        self.incomplete += other.incomplete;
        for (errno, count) in other.errors {
            *self.errors.entry(errno).or_default() += count;
        }
        self.own.extend(other.own);
        self.durations.extend(other.durations);
        self.own_times.extend(other.own_times);
        self.classes.iter_mut().zip(other.classes).for_each(|(sum, count)| *sum += count);
        self.add_branches(other.branches);
    }
}

impl Summary {
    /// Returns the sums for the window's name.
    fn add(&mut self, window: &Window) -> &mut CallSummary {
        self.selected += 1;
        self.complete += u64::from(window.is_complete());
        for Problem { cause, message, .. } in &window.problems {
            self.problems.entry(*cause).or_default().add(1, window.id, message);
        }
        let empty = || CallSummary { name: window.name.clone(), ..CallSummary::default() };
        let call = self.calls.entry(window.name.clone()).or_insert_with(empty);
        call.calls += 1;
        call.incomplete += u64::from(!window.is_complete());
        if let Some(errno) = window.errno() {
            *call.errors.entry(errno).or_default() += 1;
        }
        if let Some(id) = window.shape {
            self.shapes.entry(id).or_insert_with(|| ShapeSummary::empty(id, window)).add(window);
        }
        if let Some((id, own)) = window.path.zip(window.instructions.of(Class::Own)) {
            let (example, errno) = (window.id, window.errno());
            let first =
                || PathSummary { id, name: window.name.clone(), count: 0, own, example, errno };
            let path = self.paths.entry(id).or_insert_with(first);
            path.count += 1;
            if example < path.example {
                *path = PathSummary { count: path.count, ..first() };
            }
        }
        call
    }

    /// The summary of the windows of both, whichever came first.
    fn merged(mut self, other: Self) -> Self {
        self.selected += other.selected;
        self.complete += other.complete;
        absorb_all(&mut self.calls, other.calls, CallSummary::absorb);
        absorb_all(&mut self.shapes, other.shapes, ShapeSummary::absorb);
        absorb_all(&mut self.paths, other.paths, PathSummary::absorb);
        for (cause, ProblemSummary { count, example, message }) in other.problems {
            self.problems.entry(cause).or_default().add(count, example, &message);
        }
        self
    }

    /// Those with the most own work first.
    pub fn calls(&self) -> Vec<&CallSummary> {
        let mut calls: Vec<_> = self.calls.values().collect();
        calls.sort_by_key(|call| (Reverse(call.classes[Class::Own as usize]), &call.name));
        calls
    }

    /// Those of one call, the most common first.
    pub fn shapes_of(&self, name: &str) -> Vec<&ShapeSummary> {
        let mut shapes: Vec<_> =
            self.shapes.values().filter(|shape| *shape.name == *name).collect();
        shapes.sort_unstable_by_key(|shape| (Reverse(shape.count), shape.example));
        shapes
    }

    /// The most common first.
    pub fn paths(&self) -> Vec<&PathSummary> {
        let mut paths: Vec<_> = self.paths.values().collect();
        paths.sort_unstable_by_key(|path| (Reverse(path.count), path.example));
        paths
    }

    /// Orders windows by how rare their paths are, those without one last.
    pub fn rarity(&self, window: &Window) -> impl Ord + use<> {
        let path = window.path.and_then(|id| self.paths.get(&id));
        path.map_or((u64::MAX, 0), |path| (path.count, path.example))
    }
}

fn absorb_all<Key: Eq + Hash, Sum>(
    sums: &mut FxHashMap<Key, Sum>,
    others: FxHashMap<Key, Sum>,
    absorb: fn(&mut Sum, Sum),
) {
    for (key, other) in others {
        match sums.entry(key) {
            Entry::Occupied(sum) => absorb(sum.into_mut(), other),
            Entry::Vacant(place) => _ = place.insert(other),
        }
    }
}

pub struct Spread {
    pub least: u64,
    /// Of two middle values the lower, so that it is one that occurred.
    pub median: u64,
    pub greatest: u64,
}

impl Spread {
    pub fn of(values: &[u64]) -> Option<Self> {
        let (&least, &greatest) = values.iter().min().zip(values.iter().max())?;
        let median = *values.to_vec().select_nth_unstable((values.len() - 1) / 2).1;
        Some(Self { least, median, greatest })
    }
}
