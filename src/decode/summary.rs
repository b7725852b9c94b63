//! The selected windows, summed by call and by path.

use ptslice_decoder::{Cause, Class, Window};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Default)]
pub struct Summary {
    pub selected: u64,
    pub complete: u64,
    calls: FxHashMap<Arc<str>, Call>,
    paths: FxHashMap<u64, Path>,
    /// How many windows have each problem, and the first of them with its message.
    pub problems: BTreeMap<Cause, (u64, u64, String)>,
}

/// All windows of one name. Only `calls` and `errors` take in those that aren't counted.
#[derive(Default)]
pub struct Call {
    pub calls: u64,
    pub incomplete: u64,
    pub errors: BTreeMap<u32, u64>,
    pub own: Vec<u64>,
    pub durations: Vec<u64>,
    pub own_times: Vec<u64>,
    /// In the order of [`Class::ALL`].
    pub classes: [u64; Class::ALL.len()],
    /// Conditional, taken, calls, returns and indirect.
    pub branches: [u64; 5],
}

pub struct Path {
    pub id: u64,
    pub name: Arc<str>,
    pub count: u64,
    pub own: u64,
    /// The first window on it.
    pub example: u64,
    pub errno: Option<u32>,
}

impl Summary {
    pub fn add(&mut self, window: &Window, is_counted: bool) {
        self.selected += 1;
        self.complete += u64::from(window.is_complete());
        for problem in &window.problems {
            let first = || (0, window.id, problem.message.clone());
            self.problems.entry(problem.cause).or_insert_with(first).0 += 1;
        }
        let call = self.calls.entry(window.name.clone()).or_default();
        call.calls += 1;
        call.incomplete += u64::from(!window.is_complete());
        if let Some(errno) = window.errno() {
            *call.errors.entry(errno).or_default() += 1;
        }
        let Some((own, branches)) = window.instructions.of(Class::Own).zip(window.branches) else {
            return;
        };
        if is_counted {
            call.own.push(own);
            call.durations.extend(window.duration_ns());
            call.own_times.extend(window.own_ns);
            for (sum, &class) in call.classes.iter_mut().zip(Class::ALL) {
                *sum += window.instructions.of(class).unwrap_or(0);
            }
            let counts = [
                branches.conditional,
                branches.taken,
                branches.calls,
                branches.returns,
                branches.indirect,
            ];
            call.branches.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
        }
        if let Some(id) = window.path {
            let (example, errno) = (window.id, window.errno());
            let first = || Path { id, name: window.name.clone(), count: 0, own, example, errno };
            let path = self.paths.entry(id).or_insert_with(first);
            path.count += 1;
            if example < path.example {
                (path.example, path.own, path.errno) = (example, own, errno);
            }
        }
    }

    /// Those with the most own work first.
    pub fn calls(&self) -> Vec<(&str, &Call)> {
        let mut calls: Vec<_> = self.calls.iter().map(|(name, call)| (&**name, call)).collect();
        calls.sort_by_key(|&(name, call)| (Reverse(call.classes[0]), name));
        calls
    }

    /// The most common first.
    pub fn paths(&self) -> Vec<&Path> {
        let mut paths: Vec<_> = self.paths.values().collect();
        paths.sort_unstable_by_key(|path| (Reverse(path.count), path.example));
        paths
    }
}

/// The least, the median and the greatest. Of two middle values the lower is taken, so that it is
/// one that occurred.
pub fn spread(values: &[u64]) -> Option<[u64; 3]> {
    let (&least, &greatest) = values.iter().min().zip(values.iter().max())?;
    let median = *values.to_vec().select_nth_unstable((values.len() - 1) / 2).1;
    Some([least, median, greatest])
}
