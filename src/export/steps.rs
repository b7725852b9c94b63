//! Going through windows step by step, one at a time, so that memory doesn't grow with the trace.

use super::subject::Subject;
use anyhow::Result;
use ptslice_decoder::{Class, Classes, Step, Verdict, Visitor, Window};
use rustc_hash::FxHashSet;
use std::cmp::Reverse;

/// How many of the slowest and of the longest windows come before the rest.
const EXTREMES: usize = 10;

pub type Ids = FxHashSet<u64>;

/// The ids of the selected windows, those first that a reader is likeliest to look for: the
/// extremes, the commonest and the rarest paths in turn, the incomplete ones, and then all in order.
pub fn by_interest(subject: &Subject<'_>) -> Vec<u64> {
    let windows = &subject.decoded.windows;
    let greatest = |measure: fn(&Window) -> Option<u64>| {
        let mut ranked: Vec<_> = subject.counted().map(|w| (Reverse(measure(w)), w.id)).collect();
        ranked.sort_unstable();
        ranked.into_iter().take(EXTREMES).map(|(_, id)| id).collect::<Vec<_>>()
    };
    let extremes = [greatest(Window::duration_ns), greatest(|w| w.instructions.of(Class::Own))];
    let paths = subject.decoded.summary.paths();
    let examples = paths.iter().zip(paths.iter().rev()).flat_map(|(a, b)| [a.example, b.example]);
    let incomplete = windows.iter().filter(|window| !window.is_complete());
    let rest = incomplete.chain(windows).map(|window| window.id);
    let mut seen = Ids::default();
    extremes
        .concat()
        .into_iter()
        .chain(examples)
        .chain(rest)
        .filter(|&id| seen.insert(id))
        .collect()
}

/// The counted windows that fit into a number of instructions, by interest.
pub fn within_budget(subject: &Subject<'_>, budget: u64) -> Ids {
    fitting(subject, by_interest(subject), budget)
}

/// The same for some selected windows, in the order given.
pub fn fitting(subject: &Subject<'_>, ids: impl IntoIterator<Item = u64>, mut budget: u64) -> Ids {
    let (windows, mut chosen) = (&subject.decoded.windows, Ids::default());
    for id in ids {
        let window = &windows[windows.partition_point(|window| window.id < id)];
        let size = window.instructions.total;
        if subject.selection.counts(window) && size <= budget && chosen.insert(id) {
            budget -= size;
        }
    }
    chosen
}

pub type EachWindow<'a> = dyn FnMut(&Window, &[Step]) -> Result<()> + 'a;

/// Decodes these windows again, and gives each to `each` as it ends.
pub fn replay(subject: &Subject<'_>, ids: &Ids, each: &mut EachWindow<'_>) -> Result<()> {
    let mut sorted: Vec<_> = ids.iter().copied().collect();
    sorted.sort_unstable();
    let mut replay = Replay { ids, left: ids.len(), each, result: Ok(()) };
    if !ids.is_empty() {
        subject.input.decode_only(&sorted, &mut replay)?;
    }
    replay.result
}

struct Replay<'a, 'e> {
    ids: &'a Ids,
    left: usize,
    each: &'a mut EachWindow<'e>,
    result: Result<()>,
}

impl Visitor for Replay<'_, '_> {
    fn wants_steps(&mut self, id: u64) -> bool {
        self.ids.contains(&id)
    }

    fn window(&mut self, window: Window, steps: Option<Vec<Step>>) -> Verdict {
        if let Some(steps) = steps.filter(|_| self.result.is_ok()) {
            self.result = (self.each)(&window, &steps);
            self.left = self.left.saturating_sub(1);
        }
        if self.left == 0 || self.result.is_err() { Verdict::Stop } else { Verdict::Skip }
    }
}

/// Tells, for each step of a window in turn, whether it belongs to the included classes.
pub struct Sieve {
    included: Classes,
    open: Vec<bool>,
}

impl Sieve {
    pub fn new(included: Classes) -> Self {
        Self { included, open: Vec::new() }
    }

    pub fn passes(&mut self, step: &Step) -> bool {
        match step {
            Step::Enter { class, .. } => {
                self.open.push(self.included.contains(*class));
                self.included.contains(*class)
            }
            Step::Leave => self.open.pop().unwrap_or(false),
            Step::Block(block) => self.included.contains(block.class),
            _ => true,
        }
    }
}
