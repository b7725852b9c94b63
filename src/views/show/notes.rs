//! What stands between a call's steps: gaps, PTWRITE values and the program's marks.

use super::Scope;
use crate::terminal::{CAUTION, GOOD};
use crate::views::call::Note;
use anstyle::Style;

pub struct Notes {
    /// The next is the last. Each has the index of the block that follows it.
    pending: Vec<(usize, String, Style)>,
}

impl Notes {
    pub fn new(Scope { input, call, .. }: &Scope<'_>) -> Self {
        let traced = call.notes.iter().map(|(at, note)| match note {
            Note::Gap(cause) => (*at, format!("[gap] {}", cause.explanation()), CAUTION),
            Note::Ptwrite(value) => (*at, format!("[ptwrite] {value:#x}"), GOOD),
        });
        let end = call.window.end_ns.or(call.time_at(call.blocks.len()));
        let is_inside = |time| {
            call.window.start_ns.zip(end).is_some_and(|(start, end)| (start..=end).contains(&time))
        };
        let marks = input.timeline.marks.iter().filter(|mark| is_inside(mark.perf));
        let marks = marks.map(|mark| {
            let text = format!("[mark] {} at {}", mark.label, input.timeline.format(mark.perf));
            (call.block_at(mark.perf), text, GOOD)
        });
        let mut pending: Vec<_> = traced.chain(marks).collect();
        pending.sort_by_key(|note| note.0);
        pending.reverse();
        Self { pending }
    }

    /// Those not yet told that come before a block.
    pub fn before(&mut self, block: usize) -> impl Iterator<Item = (String, Style)> {
        std::iter::from_fn(move || {
            self.pending.pop_if(|note| note.0 <= block).map(|note| (note.1, note.2))
        })
    }
}
