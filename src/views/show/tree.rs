//! The call tree.

use super::notes::Notes;
use super::{Scope, label, left_out};
use crate::table::{Cell, Table, styled};
use crate::terminal::{CAUTION, DIM, duration, grouped};
use crate::wording::{self, counted};
use anstyle::Style;
use ptslice_decoder::{Class, Entry};
use rustc_hash::FxHashMap;
use std::io::{self, Write};

/// The most calls in one round of a repeat.
const MAX_PERIOD: usize = 8;
/// Deeper levels are numbered instead of indented further.
const MAX_INDENT: usize = 64;

struct Tree<'a> {
    scope: &'a Scope<'a>,
    is_expanded: bool,
    /// Equal for runs that would print the same.
    shapes: Vec<usize>,
    notes: Notes,
    table: Table,
    has_times: bool,
}

pub fn write(scope: &Scope<'_>, is_expanded: bool, out: &mut dyn Write) -> io::Result<()> {
    let (table, notes) =
        (Table::new(&[">self", ">inclusive", ">time", "function"]), Notes::new(scope));
    let has_times = scope.call.window.own_ns.is_some();
    let mut tree = Tree { scope, is_expanded, shapes: Vec::new(), notes, table, has_times };
    tree.find_shapes();
    tree.add_siblings(std::slice::from_ref(&scope.tops), "", 0);
    tree.add_notes(usize::MAX, "");
    tree.table.write(out, 0)
}

impl Tree<'_> {
    fn find_shapes(&mut self) {
        let nodes = &self.scope.call.nodes;
        let mut known = FxHashMap::default();
        self.shapes = vec![0; nodes.len()];
        for (id, node) in nodes.iter().enumerate().rev() {
            let children: Vec<_> = node.children.iter().map(|&child| self.shapes[child]).collect();
            let shape = (&node.function, node.entry, node.class, node.self_instructions, children);
            self.shapes[id] = *known.entry(shape).or_insert(id);
        }
    }

    /// The length of a round and how often it comes, for the repeat that `nodes` start with.
    fn repeat(&self, nodes: &[usize]) -> (usize, usize) {
        let rounds = |period: usize| {
            let pairs = nodes.iter().zip(&nodes[period..]);
            (
                period,
                1 + pairs.take_while(|&(&a, &b)| self.shapes[a] == self.shapes[b]).count() / period,
            )
        };
        let mut found = (1..=MAX_PERIOD.min(nodes.len() / 2)).map(rounds);
        found.find(|found| found.1 > 1 && !self.is_expanded).unwrap_or((1, 1))
    }

    /// Each of `lists` is the callees of one run; the runs are alike, and their counts add up.
    fn add_siblings(&mut self, lists: &[Vec<usize>], stem: &str, depth: usize) {
        let (mut at, length) = (0, lists[0].len());
        while at < length {
            let (period, rounds) = self.repeat(&lists[0][at..]);
            let end = at + period * rounds;
            for member in 0..period {
                let runs =
                    lists.iter().flat_map(|list| list[at + member..end].iter().step_by(period));
                let repeat = match (rounds, period) {
                    (1, _) => String::new(),
                    (_, 1) => format!("  ×{}", grouped(rounds as u64)),
                    _ => format!(
                        "  ×{} ({} of {period} in turn)",
                        grouped(rounds as u64),
                        member + 1
                    ),
                };
                let is_last = end == length && member + 1 == period;
                self.add_runs(&runs.copied().collect::<Vec<_>>(), &repeat, stem, is_last, depth);
            }
            at = end;
        }
    }

    fn add_runs(&mut self, runs: &[usize], repeat: &str, stem: &str, is_last: bool, depth: usize) {
        let call = self.scope.call;
        let (id, node) = (runs[0], &call.nodes[runs[0]]);
        let (twig, below) = match (depth, is_last) {
            (0, _) => (String::new(), ""),
            (MAX_INDENT.., _) => (format!("({depth}) "), ""),
            (_, false) => ("├ ".into(), "│ "),
            (_, true) => ("└ ".into(), "  "),
        };
        self.add_notes(node.blocks.start, &format!("{stem}{}", if depth > 0 { "│ " } else { "" }));
        let (label, is_covered) = (label(call, id).filter(|_| depth > 0), call.covers(id));
        let is_fault = label.is_some() && node.class == Class::Fault && !self.is_expanded;
        let callees = |&run: &usize| match is_covered {
            true => call.nodes[run].children.clone(),
            false => call.covered(&call.nodes[run].children),
        };
        let lists: Vec<_> = runs.iter().map(callees).collect();
        let is_open = !is_fault && depth + 1 < self.scope.depth;
        let mut text = format!("{stem}{twig}");
        text.extend(label.map(|label| format!("[{label}] ")));
        text += &wording::function(&node.function);
        text += match node.entry {
            Entry::Tail if depth > 0 => " (tail call)",
            Entry::Return => " (already running)",
            _ => "",
        };
        text += repeat;
        if !is_covered {
            text +=
                &format!("  ({}{})", left_out(call, id), if runs.len() > 1 { " each" } else { "" });
        } else if !is_open && !lists[0].is_empty() {
            let last = call.nodes.partition_point(|other| other.blocks.start < node.blocks.end);
            text += &format!(
                "  (+{})",
                counted((last.saturating_sub(id + 1) * runs.len()) as u64, "call")
            );
        }
        let sum =
            |count: u64| if count > 0 { grouped(count * runs.len() as u64) } else { String::new() };
        let time = runs
            .iter()
            .map(|&run| call.duration(run))
            .sum::<Option<u64>>()
            .filter(|_| self.has_times);
        let style = match (is_covered, label) {
            (false, _) => DIM,
            (_, Some(_)) => CAUTION,
            _ => Style::new(),
        };
        self.table.add([
            sum(if is_covered { node.self_instructions } else { 0 }).into(),
            sum(node.inclusive).into(),
            styled(time.map(duration).unwrap_or_default(), DIM),
            styled(text, style),
        ]);
        if is_open {
            self.add_siblings(&lists, &format!("{stem}{below}"), depth + 1);
        }
    }

    fn add_notes(&mut self, block: usize, stem: &str) {
        for (text, style) in self.notes.before(block) {
            self.table.add(
                [""; 3].map(Cell::from).into_iter().chain([styled(format!("{stem}{text}"), style)]),
            );
        }
    }
}
