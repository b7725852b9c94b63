//! Where a call's gaps belong among its contexts.

use crate::call::{Call, Invocation, Note};
use crate::profile::contexts::ContextTree;
use ptslice_decoder::Cause;
use std::collections::BTreeMap;

/// The gaps of one cause at one place.
pub(super) struct Gap {
    pub holder: Holder,
    pub cause: Cause,
    pub count: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Holder {
    /// No covered function had begun.
    Before,
    /// The index of the innermost context that held the last instruction before the gap.
    Node(usize),
    /// No covered function was running any more.
    After,
}

pub(super) fn locate(call: &Call, tree: &ContextTree<'_>) -> Vec<Gap> {
    let mut counts = BTreeMap::<(Holder, Cause), u64>::new();
    for (position, cause) in positions(call) {
        *counts.entry((holder_at(call, tree, position), cause)).or_default() += 1;
    }
    counts.into_iter().map(|((holder, cause), count)| Gap { holder, cause, count }).collect()
}

/// The gaps in a call's steps, and a start or an end that was cut off, which is no step.
fn positions(call: &Call) -> Vec<(u64, Cause)> {
    let mut gaps = Vec::new();
    for &(position, note) in call.notes() {
        if let Note::Gap(cause) = note {
            gaps.push((position, cause));
        }
    }
    for cause in call.window.problems.iter().map(|problem| problem.cause) {
        match cause {
            _ if gaps.iter().any(|&(_, known)| known == cause) => {}
            Cause::Overwritten => gaps.push((0, cause)),
            Cause::NoReturn | Cause::Crash | Cause::Truncated => gaps.push((call.end(), cause)),
            _ => {}
        }
    }
    gaps
}

fn holder_at(call: &Call, tree: &ContextTree<'_>, position: u64) -> Holder {
    let holds = |one: &Invocation<'_>| one.start() < position && position <= one.end();
    let running = std::iter::successors(call.roots().find(holds), |one| one.children().find(holds));
    let mut holder = None;
    for (depth, invocation) in running.filter(|one| one.is_covered()).enumerate() {
        let first = holder.map_or(0, |index| index + 1);
        let mut below = tree.nodes[first..].iter().take_while(|node| node.depth >= depth);
        let found = below.position(|node| {
            node.depth == depth
                && node.class == invocation.class
                && *node.function == *invocation.function
        });
        let Some(offset) = found else { break };
        holder = Some(first + offset);
    }
    match holder {
        Some(index) => Holder::Node(index),
        None if call.bodies().iter().any(|body| body.start() < position) => Holder::After,
        None => Holder::Before,
    }
}
