//! The calls of one name in both recordings, each in a group of like calls.
//!
//! Each shape of the first recording is a group. A new shape joins the one that is most like it, so
//! that a patch which adds a function to every call still compares like with like.

use super::profile::Profile;
use super::sample::{Observed, Sample};
use super::statistics::{PerCall, Series};
use ptslice_decoder::Shape;
use ptslice_kernel::roles::without_suffixes;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;

/// What one recording brings.
pub(super) struct Side<'a> {
    pub sample: &'a Sample,
    pub profiles: &'a FxHashMap<u64, Profile>,
    pub shapes: &'a BTreeMap<u64, Shape>,
}

pub(super) struct Matching<'a> {
    /// Each call's example, and that window's profile.
    calls: PerCall<(u64, &'a Profile)>,
    groups: PerCall<usize>,
}

/// How the first recording's calls count towards a mean.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Weighing {
    Equal,
    /// Each group as much as it counts in the second recording.
    LikeForLike,
}

impl<'a> Side<'a> {
    fn functions_of(&self, call: &Observed) -> FxHashSet<&'a str> {
        let members = self.shapes[&call.shape].members.iter();
        members.map(|member| without_suffixes(&member.function.name)).collect()
    }
}

impl<'a> Matching<'a> {
    pub fn new(sides: [Side<'a>; 2]) -> Self {
        let (mut group_of_shape, mut models) = (FxHashMap::default(), Vec::new());
        for call in &sides[0].sample.calls {
            group_of_shape.entry(call.shape).or_insert_with(|| {
                models.push((call, sides[0].functions_of(call)));
                models.len() - 1
            });
        }
        for call in &sides[1].sample.calls {
            group_of_shape.entry(call.shape).or_insert_with(|| {
                let functions = sides[1].functions_of(call);
                // Of two that are equally like it, the dearer makes it look less of a change.
                let unlikeness = |&group: &usize| {
                    let (model, theirs) = &models[group];
                    let distance = functions.symmetric_difference(theirs).count();
                    (model.errno != call.errno, distance, Reverse(model.instructions))
                };
                (0..models.len()).min_by_key(unlikeness).unwrap_or(0)
            });
        }
        Self {
            groups: sides.each_ref().map(|side| {
                side.sample.calls.iter().map(|call| group_of_shape[&call.shape]).collect()
            }),
            calls: sides.map(|side| {
                side.sample.examples.iter().map(|&id| (id, &side.profiles[&id])).collect()
            }),
        }
    }

    pub fn counts(&self) -> [usize; 2] {
        self.calls.each_ref().map(Vec::len)
    }

    pub fn profiles(&self) -> impl Iterator<Item = &'a Profile> {
        self.calls.iter().flatten().map(|&(_, profile)| profile)
    }

    /// Whether each recording has such a call.
    pub fn both_have(&self, is_such: impl Fn(&Profile) -> bool) -> bool {
        self.calls.iter().all(|calls| calls.iter().any(|&(_, profile)| is_such(profile)))
    }

    pub fn series(&self, measure: impl Fn(&Profile) -> f64) -> Series<'_> {
        let values = |calls: &Vec<(u64, &Profile)>| calls.iter().map(|c| measure(c.1)).collect();
        Series::new(self.calls.each_ref().map(values), &self.groups)
    }

    /// Each recording's mean of each number in a table that the profiles have.
    pub fn means<K: Copy + Ord + Hash>(
        &self,
        weighing: Weighing,
        table: impl Fn(&Profile) -> &FxHashMap<K, f64>,
    ) -> BTreeMap<K, [f64; 2]> {
        let mut means = BTreeMap::<K, [f64; 2]>::new();
        for side in 0..2 {
            for (profile, weight) in self.weights(side, weighing).into_values() {
                for (&key, value) in table(profile) {
                    means.entry(key).or_default()[side] += weight * value;
                }
            }
        }
        means
    }

    /// By example.
    fn weights(&self, side: usize, weighing: Weighing) -> BTreeMap<u64, (&'a Profile, f64)> {
        let mut sizes = FxHashMap::<usize, [f64; 2]>::default();
        for (side, groups) in self.groups.iter().enumerate() {
            groups.iter().for_each(|&group| sizes.entry(group).or_default()[side] += 1.0);
        }
        let mut weights = BTreeMap::new();
        for (&(id, profile), group) in self.calls[side].iter().zip(&self.groups[side]) {
            weights.entry(id).or_insert((profile, 0.0)).1 += match weighing {
                Weighing::Equal => 1.0 / self.calls[side].len() as f64,
                Weighing::LikeForLike => {
                    sizes[group][1] / sizes[group][side] / self.calls[1].len() as f64
                }
            };
        }
        weights
    }

    /// A window of each recording in which the growth of a measure shows: the one that adds most
    /// to it, and a middling one of its group.
    pub fn witnesses(&self, measure: impl Fn(&Profile) -> f64) -> [u64; 2] {
        let series = self.series(&measure);
        let mut gains = BTreeMap::<(u64, usize), f64>::new();
        for (index, gain) in series.excess_after().iter().enumerate() {
            *gains.entry((self.calls[1][index].0, self.groups[1][index])).or_default() += gain;
        }
        let greatest = gains.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
        let (after, group) = greatest.expect("each recording has a call").0;
        let calls = self.calls[0].iter().zip(&self.groups[0]);
        let mut models: Vec<_> = calls.filter(|call| *call.1 == group).map(|call| call.0).collect();
        models.sort_by(|a, b| measure(a.1).total_cmp(&measure(b.1)));
        [models[(models.len() - 1) / 2].0, after]
    }
}
