//! Decodes a long trace in slices of time, each through both stages on any thread.
//!
//! A slice folds the calls that start in it and are over soon after it. The others are *deferred*,
//! and are decoded together at the end, as a view of a few windows is. The slices don't depend on the
//! number of threads, so no result does.

mod plan;
mod worker;

use crate::decoding::settle_cut;
use crate::error::Error;
use crate::in_order;
use crate::model::{Gap, Options, Report, Verdict, Visitor};
use crate::trace::Trace;
use crate::window::calls::triggers::Triggers;
use crate::window::sieve::{Recipients, Sieve};
use plan::Slices;
use rustc_hash::FxHashMap;
use std::ops::ControlFlow;
use worker::{Folded, Task, Worker};

impl Trace {
    /// As [`Trace::decode`], for a visitor that wants no steps. The windows of a long trace are then
    /// folded and sifted on all threads. Returns each thread's sieve.
    #[doc(hidden)]
    pub fn decode_without_steps<S: Sieve>(
        &self,
        options: &Options,
        new_sieve: impl Fn() -> S + Sync,
        visitor: &mut dyn Visitor,
    ) -> Result<(Report, Vec<S>), Error> {
        let input = self.input()?;
        let triggers = Triggers::new(&self.capture, &options.cut)?;
        let cut = settle_cut(&options.cut, &triggers, input.config)?;
        let Some(slices) = Slices::new(&input, &triggers, cut, options) else {
            let mut sieve = new_sieve();
            let report =
                self.decode_for(options, Recipients { sieve: Some(&mut sieve), visitor })?;
            return Ok((report, vec![sieve]));
        };
        let task = Task { input: &input, triggers: &triggers, cut, options };
        let mut collector = Collector::new(visitor);
        let mut threads = in_order::map(
            slices,
            options.threads,
            || (Worker::new(&task), new_sieve()),
            |(worker, sieve), slice| worker.fold(slice, sieve),
            |folded| collector.take(folded),
        );
        if let Some((worker, sieve)) = threads.last_mut().filter(|_| !collector.is_stopped) {
            let folded = worker.fold_deferred(&collector.deferred, sieve);
            _ = collector.take(folded);
        }
        let (workers, sieves) = threads.into_iter().unzip();
        let mut report = collector.finish();
        self.keep_caches(worker::finish(workers, &mut report), options);
        report.totals.windows = report.totals.windows.max(triggers.start_samples());
        self.complete(&mut report, &triggers);
        Ok((report, sieves))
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
