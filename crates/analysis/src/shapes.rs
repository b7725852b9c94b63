//! What sets each shape of a call apart from the others.

use crate::summary::ShapeSummary;
use ptslice_decoder::{Report, Shape, ShapeMember};
use ptslice_kernel::roles::without_suffixes;
use rustc_hash::FxHashSet;
use std::cmp::Reverse;

/// A shape is described by one of this many most common ones.
const MODELS: usize = 8;

/// How a shape differs from the most similar of those that are more common. The most common one
/// is told from the next.
#[derive(Default)]
pub struct Label<'a> {
    /// The id of that other shape, unless it is the most common.
    pub like: Option<u64>,
    /// The outermost of the functions that only this shape has, those with the most under them first.
    pub with: Vec<&'a str>,
    /// Likewise for those that only the other has.
    pub without: Vec<&'a str>,
}

/// `shapes` are those of one call, the most common first.
pub fn labels<'a>(shapes: &[&ShapeSummary], report: &'a Report) -> Vec<Label<'a>> {
    let all: Vec<_> = shapes.iter().map(|shape| Functions::of(&report.shapes[&shape.id])).collect();
    let label = |(index, shape): (usize, &Functions<'a>)| {
        let models = all[..index.min(MODELS)].iter().enumerate();
        match models.min_by_key(|(_, model)| shape.distance(model)) {
            Some((rank, model)) => Label {
                like: if rank > 0 { Some(shapes[rank].id) } else { None },
                with: shape.beyond(model),
                without: model.beyond(shape),
            },
            None => match all.get(1) {
                Some(next) if shape.names.is_subset(&next.names) => {
                    Label { without: next.beyond(shape), ..Label::default() }
                }
                Some(next) => Label { with: shape.beyond(next), ..Label::default() },
                None => Label::default(),
            },
        }
    };
    all.iter().enumerate().map(label).collect()
}

struct Functions<'a> {
    members: &'a [ShapeMember],
    names: FxHashSet<&'a str>,
}

fn name_of(member: &ShapeMember) -> &str {
    without_suffixes(&member.function.name)
}

impl<'a> Functions<'a> {
    fn of(shape: &'a Shape) -> Self {
        Self { members: &shape.members, names: shape.members.iter().map(name_of).collect() }
    }

    fn distance(&self, other: &Self) -> usize {
        self.names.symmetric_difference(&other.names).count()
    }

    /// The outermost of the functions that `other` lacks.
    fn beyond(&self, other: &Self) -> Vec<&'a str> {
        // By member: how many such functions are in and under it.
        let mut weights = vec![0; self.members.len()];
        let is_beyond = |index: usize| !other.names.contains(name_of(&self.members[index]));
        let mut outermost = Vec::new();
        for index in (0..self.members.len()).rev().filter(|&index| is_beyond(index)) {
            weights[index] += 1;
            match self.members[index].caller {
                Some(caller) if is_beyond(caller) => weights[caller] += weights[index],
                _ => outermost.push(index),
            }
        }
        outermost.sort_by_key(|&index| (Reverse(weights[index]), index));
        outermost.into_iter().map(|index| name_of(&self.members[index])).collect()
    }
}
