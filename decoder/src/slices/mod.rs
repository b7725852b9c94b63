//! Decodes a long trace in slices of time, each through both stages on any thread.
//!
//! A slice folds the calls that start in it and are over soon after it. The others are *deferred*,
//! and are decoded together at the end, as a view of a few windows is. The slices don't depend on the
//! number of threads, so no result does.

mod in_order;
mod plan;
mod worker;

use crate::decoding::settle_cut;
use crate::error::Error;
use crate::model::{Gap, Options, Report, Verdict, Visitor, Window};
use crate::trace::Trace;
use crate::window::calls::triggers::Triggers;
use plan::Slices;
use rustc_hash::FxHashMap;
use std::ops::ControlFlow;
use worker::{Folded, Task, Worker};

/// Whether a window goes into the profile.
pub(crate) type IsCounted<'a> = &'a (dyn Fn(&Window) -> bool + Sync);

impl Trace {
    /// As [`Trace::decode`], for a visitor that wants no steps, and that counts just the windows
    /// which `is_counted` accepts. Then the windows of a long trace are folded on all threads.
    #[doc(hidden)]
    pub fn decode_without_steps(
        &self,
        options: &Options,
        is_counted: IsCounted<'_>,
        visitor: &mut dyn Visitor,
    ) -> Result<Report, Error> {
        let input = self.input()?;
        let triggers = Triggers::new(&self.capture, &options.cut)?;
        let cut = settle_cut(&options.cut, &triggers, input.config)?;
        let Some(slices) = Slices::new(&input, &triggers, cut, options) else {
            return self.decode(options, visitor);
        };
        let task = Task { input: &input, triggers: &triggers, cut, options, is_counted };
        let mut collector = Collector::new(visitor);
        let mut workers = in_order::map(
            slices,
            options.threads,
            || Worker::new(&task),
            Worker::fold,
            |folded| collector.take(folded),
        );
        if let Some(last) = workers.last_mut().filter(|_| !collector.is_stopped) {
            let folded = last.fold_deferred(&collector.deferred);
            _ = collector.take(folded);
        }
        let mut report = collector.finish();
        let caches = worker::finish(workers, &mut report);
        *self.warm_caches() = caches.filter(|_| options.caches);
        report.totals.windows = report.totals.windows.max(triggers.start_samples());
        self.complete(&mut report, &triggers);
        Ok(report)
    }
}

/// Takes what the slices found, in their order.
struct Collector<'v> {
    visitor: &'v mut dyn Visitor,
    report: Report,
    /// The ids of the calls that no slice has folded.
    deferred: Vec<u64>,
    /// The window at each gap that a slice other than the gap's own has met.
    windows_at_gaps: FxHashMap<GapKey, u64>,
    bytes: u64,
    is_stopped: bool,
}

type GapKey = (Option<u32>, u64, Option<u64>);

fn key_of(gap: &Gap) -> GapKey {
    (gap.cpu, gap.offset, gap.address)
}

impl<'v> Collector<'v> {
    fn new(visitor: &'v mut dyn Visitor) -> Self {
        Self {
            visitor,
            report: Report::default(),
            deferred: Vec::new(),
            windows_at_gaps: FxHashMap::default(),
            bytes: 0,
            is_stopped: false,
        }
    }

    fn take(&mut self, folded: Folded) -> ControlFlow<()> {
        let Folded { windows, report, borrowed_gaps, deferred, bytes } = folded;
        self.report.append(report);
        self.deferred.extend(deferred);
        let with_window = |gap: &Gap| Some((key_of(gap), gap.window?));
        self.windows_at_gaps.extend(borrowed_gaps.iter().filter_map(with_window));
        for window in windows {
            self.report.add_window(&window);
            if self.visitor.folded_window(window, None) == Verdict::Stop {
                self.is_stopped = true;
                return ControlFlow::Break(());
            }
        }
        self.bytes += bytes;
        self.visitor.progress(self.bytes);
        ControlFlow::Continue(())
    }

    fn finish(mut self) -> Report {
        for gap in &mut self.report.gaps {
            gap.window = gap.window.or(self.windows_at_gaps.get(&key_of(gap)).copied());
        }
        self.report
    }
}
