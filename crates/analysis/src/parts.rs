//! Replays many windows on several threads. Each takes a part of the trace through all stages.

use crate::Recording;
use anyhow::Result;
use ptslice_decoder::{FoldedSteps, Window, in_order};
use std::ops::ControlFlow;

/// Each thread learns the kernel's paths anew, which pays only for so many instructions.
const MIN_INSTRUCTIONS: u64 = 4_000_000;

/// A window that is to be replayed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Wanted {
    pub id: u64,
    pub instructions: u64,
}

/// The windows of one thread.
pub(crate) struct Part<'a> {
    recording: &'a Recording,
    ids: Vec<u64>,
    threads: usize,
}

impl Part<'_> {
    /// Gives each window to `each` as it ends.
    pub fn replay(&self, each: impl FnMut(Window, FoldedSteps) -> Result<()>) -> Result<()> {
        let mut options = self.recording.options.clone();
        options.threads = self.threads;
        self.recording.replay_with(options, &self.ids, each).map(drop)
    }
}

/// What `work` makes of each part, in the order of the ids. How many parts there are depends on the
/// threads, so what is made of them all must not depend on the cuts.
pub(crate) fn map<Output: Send>(
    recording: &Recording,
    mut wanted: Vec<Wanted>,
    threads: usize,
    work: impl Fn(&Part<'_>) -> Result<Output> + Sync,
) -> Result<Vec<Output>> {
    wanted.sort_unstable();
    let lists = split(&wanted, threads);
    let count = lists.len();
    let parts = lists.into_iter().map(|list| Part {
        recording,
        ids: list.iter().map(|window| window.id).collect(),
        threads: (threads / count).max(1),
    });
    let mut outputs = Vec::new();
    let take = |output| {
        outputs.push(output);
        ControlFlow::Continue(())
    };
    in_order::map(parts, count, || (), |(), part| work(&part), take);
    outputs.into_iter().collect()
}

/// Into one list or more, but at most so many, of about as many instructions each.
fn split(wanted: &[Wanted], most: usize) -> Vec<&[Wanted]> {
    let total: u64 = wanted.iter().map(|window| window.instructions).sum();
    let share = total / (total / MIN_INSTRUCTIONS).clamp(1, most.max(1) as u64) + 1;
    let mut passed = 0;
    let have_one_share = |last: &Wanted, _: &Wanted| {
        let before = passed;
        passed += last.instructions;
        before / share == passed / share
    };
    let lists: Vec<_> = wanted.chunk_by(have_one_share).collect();
    if lists.is_empty() { vec![wanted] } else { lists }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_thread_gets_a_share_unless_there_is_little_to_do() {
        let lengths = |sizes: &[u64], threads| -> Vec<_> {
            let window = |(id, size)| Wanted { id, instructions: size * MIN_INSTRUCTIONS / 10 };
            let wanted: Vec<_> = (0..).zip(sizes).map(window).collect();
            split(&wanted, threads).iter().map(|list| list.len()).collect()
        };
        assert_eq!(lengths(&[1; 90], 3), [31, 30, 29]);
        assert_eq!(lengths(&[1; 19], 8), [19]);
        assert_eq!(lengths(&[500, 1, 1], 8), [1, 2]);
        assert_eq!(lengths(&[], 8), [0]);
    }
}
