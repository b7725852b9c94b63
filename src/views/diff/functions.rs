//! Two calls compared by function name and call order, which holds across builds.

use super::signed;
use crate::table::{Table, styled};
use crate::terminal::{BAD, DIM, GOOD, NAME, grouped};
use crate::views::call::Call;
use ptslice_decoder::{Block, Branch};
use serde_json::{Value, json};
use similar::{Algorithm, DiffOp, capture_diff_slices_deadline};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::{Duration, Instant};

/// After this, long lists of calls are aligned roughly. No count depends on it.
const PATIENCE: Duration = Duration::from_secs(5);

/// A function's name without what the compiler appended, such as `.isra.0`, and with its module.
pub fn family(call: &Call, node: usize) -> String {
    let function = &call.nodes[node].function;
    let name = function.name.split('.').next().filter(|name| !name.is_empty());
    let name = name.unwrap_or(&function.name);
    function.module.as_ref().map_or(name.into(), |module| format!("{name} [{module}]"))
}

/// Against ITS the kernel sends a branch through a thunk only if it lies in the lower half of a
/// cache line. So these come and go when code merely shifts. Those for indirect branches have no name.
pub fn is_placed_by_address(block: &Block) -> bool {
    let name = &block.symbol.name;
    block.is_thunk
        && (name.starts_with("its_")
            || name.contains("_its_")
            || block.symbol.module.is_none() && name.starts_with('['))
}

pub struct Change {
    name: String,
    instructions: [u64; 2],
    calls: [u64; 2],
}

/// The functions that differ, the greatest change first. `counts` picks the blocks.
pub fn changes(calls: [&Call; 2], counts: impl Fn(&Block) -> bool) -> Vec<Change> {
    let mut sums = BTreeMap::<String, ([u64; 2], [u64; 2])>::new();
    for (side, call) in calls.into_iter().enumerate() {
        let mut by_node = vec![0; call.nodes.len()];
        for ran in call.blocks.iter().filter(|ran| counts(&ran.block)) {
            by_node[ran.node] += u64::from(ran.block.instructions);
        }
        for (node, count) in by_node.into_iter().enumerate().filter(|node| node.1 > 0) {
            let (instructions, calls) = sums.entry(family(call, node)).or_default();
            instructions[side] += count;
            calls[side] += 1;
        }
    }
    let all =
        sums.into_iter().map(|(name, (instructions, calls))| Change { name, instructions, calls });
    let differs = |c: &Change| c.instructions[0] != c.instructions[1] || c.calls[0] != c.calls[1];
    let mut changes: Vec<_> = all.filter(differs).collect();
    changes.sort_by_key(|change| Reverse(change.instructions[0].abs_diff(change.instructions[1])));
    changes
}

impl Change {
    fn status(&self) -> &'static str {
        match self.calls {
            [0, _] => "gained",
            [_, 0] => "lost",
            _ => "changed",
        }
    }

    pub fn json(&self) -> Value {
        json!({"name": self.name, "status": self.status(), "self": self.instructions, "calls": self.calls})
    }
}

/// The names of the functions that are `gained` or `lost`.
pub fn with_status<'a>(changes: &'a [Change], status: &str) -> Vec<&'a str> {
    changes.iter().filter(|change| change.status() == status).map(|change| &*change.name).collect()
}

pub fn write(
    changes: &[Change],
    labels: [&str; 2],
    top: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    let [first, second] = labels.map(|label| format!(">{label}"));
    let mut table = Table::new(&[">self", &first, &second, ">calls", "function", ""]);
    for change in changes.iter().take(top) {
        let ([a, b], [calls_a, calls_b]) = (change.instructions, change.calls);
        let calls = if calls_a == calls_b {
            grouped(calls_a)
        } else {
            format!("{} → {}", grouped(calls_a), grouped(calls_b))
        };
        table.add([
            styled(signed([a, b]), if b > a { BAD } else { GOOD }),
            grouped(a).into(),
            grouped(b).into(),
            calls.into(),
            styled(&change.name, NAME),
            styled(change.status().replace("changed", ""), DIM),
        ]);
    }
    if top > 0 {
        table.write(out, 2)?;
    }
    write_more(changes.len(), top, out)
}

pub fn write_more(all: usize, top: usize, out: &mut dyn Write) -> io::Result<()> {
    match all.saturating_sub(top) as u64 {
        0 => Ok(()),
        more => writeln!(out, "  {DIM}and {} more, see --top{DIM:#}", grouped(more)),
    }
}

/// A call that only one side makes.
pub struct Edit {
    pub side: usize,
    pub node: usize,
}

/// In the order of execution. `nodes` are the outermost functions, and `counts` picks their callees.
pub fn edits(
    calls: [&Call; 2],
    nodes: [Vec<usize>; 2],
    counts: &dyn Fn(&Call, usize) -> bool,
) -> Vec<Edit> {
    let mut aligner =
        Aligner { calls, counts, deadline: Instant::now() + PATIENCE, edits: Vec::new() };
    aligner.align(nodes);
    aligner.edits
}

struct Aligner<'a> {
    calls: [&'a Call; 2],
    counts: &'a dyn Fn(&Call, usize) -> bool,
    deadline: Instant,
    edits: Vec<Edit>,
}

impl Aligner<'_> {
    fn align(&mut self, nodes: [Vec<usize>; 2]) {
        let [a, b] = [0, 1].map(|side| {
            nodes[side].iter().map(|&node| family(self.calls[side], node)).collect::<Vec<_>>()
        });
        for op in capture_diff_slices_deadline(Algorithm::Myers, &a, &b, Some(self.deadline)) {
            let [old, new] = [&nodes[0][op.old_range()], &nodes[1][op.new_range()]];
            if let DiffOp::Equal { .. } = op {
                for (&old, &new) in old.iter().zip(new) {
                    self.align([self.callees(0, old), self.callees(1, new)]);
                }
            } else {
                self.edits.extend(old.iter().map(|&node| Edit { side: 0, node }));
                self.edits.extend(new.iter().map(|&node| Edit { side: 1, node }));
            }
        }
    }

    fn callees(&self, side: usize, node: usize) -> Vec<usize> {
        let call = self.calls[side];
        call.nodes[node]
            .children
            .iter()
            .copied()
            .filter(|&child| (self.counts)(call, child))
            .collect()
    }
}

/// Whether the conditional jumps in the blocks that `counts` picks went the same ways.
pub fn decide_alike(calls: [&Call; 2], counts: impl Fn(&Block) -> bool) -> bool {
    let [a, b] = calls.map(|call| {
        let blocks = call.blocks.iter().map(|ran| &ran.block);
        blocks
            .filter(|block| block.branch == Branch::Conditional && counts(block))
            .map(|block| block.taken)
    });
    a.eq(b)
}
