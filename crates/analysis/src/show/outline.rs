//! A short tree: all calls of a function from one chain of callers in one row, and the cheap rows folded.

use super::notes::Remarks;
use super::scope::{Scope, is_named};
use super::tree::{Sibling, Tree};
use crate::fetch::nothing_selected;
use crate::profile::contexts::{ContextTree, Node};
use anyhow::{Result, ensure};
use ptslice_decoder::{Class, Report};
use ptslice_kernel::nature::Nature;
use std::cmp::Reverse;

/// With a call's head and foot, that is two small screens.
const BRIEF_ROWS: usize = 64;
/// Nobody reads more, and printing them would take many times as long as decoding the call.
const MAX_ROWS: usize = 1_000_000;
/// A helper or a fault is opened if it has this part of all instructions.
const WEIGHTY: f64 = 0.1;

/// How much of a tree is shown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    Full,
    /// Full, unless it has over a million rows.
    Readable,
    /// Full, if that fits two screens.
    Brief,
    /// An outline of the rows with at least this part of all instructions, from 0 to 1.
    Above(f64),
}

/// Which rows are kept.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Pruning {
    /// The greatest [`BRIEF_ROWS`], without the insides of routine helpers and of faults.
    Brief,
    Below(f64),
}

pub struct Outline<'a> {
    /// Each is followed by all that are below it.
    pub rows: Vec<OutlineRow<'a>>,
    /// The instructions of all rows, kept or not.
    pub total: u64,
    pub folded_rows: usize,
    /// The instructions in those.
    pub folded_instructions: u64,
    /// The gaps, marks and PTWRITE values, which have no place in it.
    pub remarks: usize,
}

pub struct OutlineRow<'a> {
    /// Its `hidden` is what the folded rows below it hold.
    pub node: Node<'a>,
    /// Its class, if that is not its caller's.
    pub new_class: Option<Class>,
    pub sibling: Sibling,
}

impl<'a> Outline<'a> {
    /// `None` if the tree itself has the size that is asked for.
    pub fn instead_of(tree: &Tree<'_, 'a>, scope: &Scope<'a>, size: Size) -> Option<Self> {
        let pruning = match size {
            Size::Readable if tree.has_more_rows_than(MAX_ROWS) => Pruning::Brief,
            Size::Brief if tree.has_more_rows_than(BRIEF_ROWS) => Pruning::Brief,
            Size::Above(share) => Pruning::Below(share),
            Size::Full | Size::Readable | Size::Brief => return None,
        };
        let contexts = ContextTree::of_invocations(scope.tops.iter().copied(), usize::MAX);
        let remarks = Remarks::new(scope).count();
        Some(Self { remarks, ..Self::new(contexts, scope.depth, pruning) })
    }

    /// All the windows that a report counts, together. Fails if `function` ran in none of them.
    pub fn of_report(
        report: &'a Report,
        function: Option<&str>,
        depth: usize,
        size: Size,
    ) -> Result<Self> {
        let tree = ContextTree::from_tops(&report.profile, |found| {
            function.is_none_or(|name| is_named(found, name))
        });
        ensure!(!report.profile.contexts.is_empty(), nothing_selected(report, "complete window"));
        if let Some(name) = function {
            ensure!(
                !tree.nodes.is_empty(),
                "{name} did not run in the included classes of these windows; it may have been inlined"
            );
        }
        let pruning = match size {
            Size::Above(share) => Pruning::Below(share),
            Size::Brief if tree.nodes.len() > BRIEF_ROWS => Pruning::Brief,
            Size::Full | Size::Readable | Size::Brief => Pruning::Below(0.0),
        };
        Ok(Self::new(tree, depth, pruning))
    }

    fn new(ContextTree { nodes, hidden }: ContextTree<'a>, depth: usize, pruning: Pruning) -> Self {
        let contexts = Contexts::new(nodes);
        let kept = contexts.kept(depth, pruning);
        let Contexts { mut nodes, parents, total } = contexts;
        let mut last_children = vec![None; nodes.len()];
        for (at, parent) in parents.iter().enumerate() {
            match *parent {
                Some(parent) if kept[at] => last_children[parent] = Some(at),
                Some(parent) => nodes[parent].hidden += nodes[at].inclusive,
                None => {}
            }
        }
        let row = |at: usize| {
            let (node, parent) = (nodes[at], parents[at]);
            let starts_class = parent.is_some_and(|parent| nodes[parent].class != node.class);
            let is_last = parent.is_none_or(|parent| last_children[parent] == Some(at));
            let sibling = if is_last { Sibling::Last } else { Sibling::MoreFollow };
            OutlineRow { node, new_class: starts_class.then_some(node.class), sibling }
        };
        let rows: Vec<_> = (0..nodes.len()).filter(|&at| kept[at]).map(row).collect();
        let shown: u64 = rows.iter().map(|row| row.node.self_instructions).sum();
        let folded_rows = hidden + nodes.len() - rows.len();
        Self { rows, total, folded_rows, folded_instructions: total - shown, remarks: 0 }
    }
}

struct Contexts<'a> {
    /// Each after its parent.
    nodes: Vec<Node<'a>>,
    parents: Vec<Option<usize>>,
    total: u64,
}

impl<'a> Contexts<'a> {
    fn new(nodes: Vec<Node<'a>>) -> Self {
        let (mut parents, mut callers) = (Vec::new(), Vec::new());
        for (at, node) in nodes.iter().enumerate() {
            callers.truncate(node.depth);
            parents.push(callers.last().copied());
            callers.push(at);
        }
        let total = nodes.iter().filter(|node| node.depth == 0).map(|node| node.inclusive).sum();
        Self { nodes, parents, total }
    }

    /// By node. A parent is no smaller than its child and comes first, so it is judged first.
    fn kept(&self, depth: usize, pruning: Pruning) -> Vec<bool> {
        let mut ranked: Vec<_> = (0..self.nodes.len()).collect();
        ranked.sort_by_key(|&at| Reverse(self.nodes[at].inclusive));
        let (mut kept, mut count) = (vec![false; self.nodes.len()], 0);
        for at in ranked {
            let is_wanted = match (self.parents[at], pruning) {
                (Some(parent), _) if !kept[parent] || self.nodes[at].depth >= depth => false,
                (parent, Pruning::Brief) => {
                    count < BRIEF_ROWS && !parent.is_some_and(|parent| self.is_routine(parent))
                }
                (_, Pruning::Below(share)) => self.share(at) >= share,
            };
            kept[at] = is_wanted;
            count += usize::from(is_wanted);
        }
        kept
    }

    /// Whether a reader can do without what lies below it.
    fn is_routine(&self, at: usize) -> bool {
        let Node { class, function, .. } = self.nodes[at];
        let is_fault = class == Class::Fault
            && self.parents[at].is_some_and(|parent| self.nodes[parent].class != class);
        let is_helper = matches!(Nature::of(&function.name), Nature::Utility | Nature::Incidental);
        self.share(at) < WEIGHTY && (is_fault || is_helper)
    }

    fn share(&self, at: usize) -> f64 {
        self.nodes[at].inclusive as f64 / self.total as f64
    }
}
