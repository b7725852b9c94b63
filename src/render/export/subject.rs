//! What is exported, and what the reader must be told about it.

use crate::render::terminal::{self};
use crate::render::wording::{self};
use anyhow::Result;
use ptslice_analysis::Recording;
use ptslice_analysis::select::Selection;
use ptslice_analysis::summary::Decoded;
use ptslice_decoder::{Class, Window};
use ptslice_text::{counted, grouped, printable};

/// The selected windows of a trace, and their profile.
pub struct Subject<'a> {
    pub recording: &'a Recording,
    pub selection: Selection<'a>,
    pub decoded: Decoded,
    notes: Vec<String>,
    warnings: Vec<String>,
}

impl<'a> Subject<'a> {
    pub fn new(selection: Selection<'a>) -> Result<Self> {
        let recording = selection.recording;
        let decoded = Decoded::with_windows(&selection)?;
        let warnings = recording.warnings(&decoded.report).cloned().collect();
        let mut subject = Self { recording, selection, decoded, notes: Vec::new(), warnings };
        subject.note_extent();
        subject.note_losses();
        Ok(subject)
    }

    /// The windows that the profile is made of, by id.
    pub fn counted(&self) -> impl Iterator<Item = &Window> {
        self.decoded.counted(&self.selection)
    }

    /// Those of the included classes in the counted windows.
    pub fn instructions(&self) -> u64 {
        self.decoded.report.profile.contexts.iter().map(|context| context.self_instructions).sum()
    }

    /// The place, among the selected windows, of the first that starts at a time or later.
    pub fn first_after(&self, perf: u64) -> usize {
        self.decoded.windows.partition_point(|window| window.start_ns < Some(perf))
    }

    /// `openat, read in ptslice.data`.
    pub fn title(&self) -> String {
        let names: Vec<_> =
            self.decoded.summary.calls().into_iter().map(|call| &*call.name).collect();
        let names = match names.len() {
            0 => "nothing".into(),
            1..=4 => names.join(", "),
            count => format!("{} and {} more", names[..3].join(", "), count - 3),
        };
        printable(&format!("{names} in {}", self.recording.path.display())).into_owned()
    }

    /// Empty if they aren't known.
    pub fn arguments(&self, window: &Window) -> String {
        printable(&wording::arguments(&self.recording.trace, window).unwrap_or_default())
            .into_owned()
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.push(warning.into());
    }

    /// Where the trace is from, and what the export covers.
    pub fn notes(&self) -> Vec<String> {
        let machine = wording::machine(&self.recording.trace.origin());
        machine.into_iter().chain(self.notes.iter().cloned()).collect()
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The notes and the warnings, each one printable line.
    pub fn remarks(&self) -> Vec<String> {
        self.notes().iter().chain(&self.warnings).map(|line| printable(line).into_owned()).collect()
    }

    /// Says the same on stderr, since not every format has a place for it.
    pub fn tell(&self) {
        self.notes.iter().for_each(terminal::note);
        self.warnings.iter().for_each(terminal::warn);
    }

    fn note_extent(&mut self) {
        if self.recording.trace.origin().emulated {
            self.note(wording::EMULATED);
        }
        let (included, totals) = (self.recording.options.included, self.decoded.report.totals);
        let windows = match self.counted().count() as u64 {
            all if all == totals.windows => counted(all, "window"),
            some => format!("{} of {}", grouped(some), counted(totals.windows, "window")),
        };
        let instructions = counted(self.instructions(), "instruction");
        self.note(format!("{instructions} ({}) in {windows}", wording::classes(included)));

        let excluded = Class::ALL.iter().filter(|&&class| !included.contains(class));
        let sums = excluded.map(|&class| {
            (class, self.counted().filter_map(|window| window.instructions.of(class)).sum::<u64>())
        });
        let named = |(class, sum): (Class, u64)| format!("{} {}", class.name(), grouped(sum));
        let sums: Vec<_> = sums.filter(|&(_, sum)| sum > 0).map(named).collect();
        if !sums.is_empty() {
            self.note(format!("left out: {}; --include all adds them", sums.join(", ")));
        }
        if totals.outside_windows > 0 {
            let outside = counted(totals.outside_windows, "instruction");
            self.note(format!("left out: {outside} outside windows"));
        }
    }

    fn note_losses(&mut self) {
        let (summary, totals) = (&self.decoded.summary, self.decoded.report.totals);
        if totals.windows == 0 {
            self.warnings.push(
                "the trace has no windows; to cut some from a plain trace, add -s NAME".into(),
            );
        } else if summary.selected == 0 {
            self.warnings.push("no window is selected".into());
        }
        if summary.complete < summary.selected {
            let causes = summary.problems.iter();
            let causes: Vec<_> = causes
                .map(|(cause, problem)| format!("{} {}", cause.name(), grouped(problem.count)))
                .collect();
            let fate = if self.counted().count() as u64 == summary.selected {
                "counted as far as the trace goes"
            } else {
                "left out of the functions; --incomplete counts them"
            };
            let windows = counted(summary.selected - summary.complete, "incomplete window");
            self.warnings.push(format!("{windows} ({}): {fate}", causes.join(", ")));
        }
        if totals.gaps > 0 {
            let gaps = counted(totals.gaps, "gap");
            self.warnings.push(format!("the trace has {gaps}; `ptslice decode` tells why"));
        }
    }
}
