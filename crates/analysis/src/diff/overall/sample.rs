//! The complete calls of one name, and the few windows that stand for them all.

use crate::diff::scope::Scope;
use crate::parts::Wanted;
use ptslice_decoder::Window;
use rustc_hash::{FxHashMap, FxHashSet};

/// Of more calls, or of calls on more paths, a random sample of this size is taken.
const MAX_CALLS: usize = 50_000;
const MAX_PATHS: usize = 2_000;
/// The code is compared in one call of each of this many shapes.
const MAX_SURVEYED: usize = 200;

#[derive(Clone, Copy)]
pub(in crate::diff) struct Observed {
    pub id: u64,
    pub shape: u64,
    pub errno: Option<u32>,
    /// In the classes that are compared.
    pub instructions: u64,
    path: u64,
}

impl Observed {
    /// `None` unless the window is complete.
    pub fn of(window: &Window, scope: Scope) -> Option<Self> {
        Some(Self {
            id: window.id,
            shape: window.shape?,
            errno: window.errno(),
            instructions: scope.instructions_of(window)?,
            path: window.path?,
        })
    }

    /// Equal for calls that ran the same instructions.
    fn course(&self) -> (u64, u64) {
        (self.path, self.instructions)
    }
}

pub(super) struct Sample {
    /// In order of start.
    pub calls: Vec<Observed>,
    /// For each of them, the id of a window that is like it.
    pub examples: Vec<u64>,
}

/// Which calls are alike.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Likeness {
    SamePath,
    /// Calls on one path differ in the data that they touch.
    Never,
}

impl Sample {
    pub fn of(all: &[Observed], likeness: Likeness) -> Self {
        let paths: FxHashSet<_> = all.iter().map(Observed::course).collect();
        let are_many = paths.len() > MAX_PATHS || likeness == Likeness::Never;
        let size = if are_many { MAX_PATHS } else { MAX_CALLS };
        let mut calls = fastrand::Rng::with_seed(0).choose_multiple(all.iter().copied(), size);
        calls.sort_unstable_by_key(|call| call.id);
        let mut firsts = FxHashMap::default();
        let example = |call: &Observed| match likeness {
            Likeness::SamePath => *firsts.entry(call.course()).or_insert(call.id),
            Likeness::Never => call.id,
        };
        Self { examples: calls.iter().map(example).collect(), calls }
    }

    /// The calls that are examples.
    pub fn wanted(&self) -> impl Iterator<Item = Wanted> {
        let examples = self.calls.iter().zip(&self.examples).filter(|&(call, &id)| call.id == id);
        examples.map(|(&Observed { id, instructions, .. }, _)| Wanted { id, instructions })
    }

    /// The ids of the first call of each shape.
    pub fn one_of_each_shape(&self) -> impl Iterator<Item = u64> {
        let mut seen = FxHashSet::default();
        let firsts = self.calls.iter().filter(move |call| seen.insert(call.shape));
        firsts.take(MAX_SURVEYED).map(|call| call.id)
    }
}
