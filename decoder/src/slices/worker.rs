//! One thread's part: it folds slices, and keeps its caches and its profile from one to the next.

use super::plan::Slice;
use crate::decoding::narrow;
use crate::flow::input::Input;
use crate::flow::jobs::Jobs;
use crate::flow::ranges;
use crate::flow::tnt_path::TntPathCache;
use crate::flow::workers::with_batches;
use crate::model::{Cut, Gap, Options, Report, Window};
use crate::window::calls::triggers::Triggers;
use crate::window::calls::{Feed, PendingCalls, SliceCalls, Survey};
use crate::window::folding::Folding;
use crate::window::merger::{Merged, Merger};
use crate::window::sieve::{Recipients, Sieve};
use crate::window::symbolizer::Symbolizer;
use std::cell::RefCell;

/// What all slices of one decoding share.
pub(super) struct Task<'a> {
    pub input: &'a Input<'a>,
    pub triggers: &'a Triggers<'a>,
    pub cut: &'a Cut,
    pub options: &'a Options,
}

pub(super) struct Folded {
    /// Those that the sieve kept.
    pub windows: Vec<Window>,
    /// With the totals of its windows, the gaps and instructions of its own packets, and the shapes that are new to its thread.
    pub report: Report,
    /// Those in the packets of other slices.
    pub borrowed_gaps: Vec<Gap>,
    /// The ids of the calls that it has left for later.
    pub deferred: Vec<u64>,
    /// Of its own packets.
    pub bytes: u64,
}

pub(super) struct Worker<'a> {
    task: &'a Task<'a>,
    paths: Option<TntPathCache>,
    folding: Option<Folding>,
}

impl<'a> Worker<'a> {
    pub fn new(task: &'a Task<'a>) -> Self {
        Self { task, paths: None, folding: None }
    }

    pub fn fold(
        &mut self,
        Slice { epochs, earliest, own }: Slice,
        sieve: &mut dyn Sieve,
    ) -> Folded {
        let Task { input, triggers, options, .. } = *self.task;
        let (capture, config) = (input.capture, input.config);
        let start = capture.epochs.start_of(epochs.start).unwrap_or(0);
        let lead_in = |(stream, own)| ranges::lead_in(stream, config, own, earliest);
        let leads: Vec<_> = capture.streams.iter().zip(&own).map(lead_in).collect();
        let traced_from: Vec<_> = leads.iter().map(|lead| lead.time).collect();
        let found = SliceCalls::new(capture, input.code, triggers, epochs, &traced_from);

        let reach = |((stream, own), lead): ((_, &std::ops::Range<u64>), &ranges::LeadIn)| {
            lead.offset..ranges::until(stream, config, own.end, found.last_time).max(own.end)
        };
        let reached = capture.streams.iter().zip(&own).zip(&leads).map(reach);
        let bytes = own.iter().map(|own| own.end - own.start).sum();
        let jobs = Jobs::of_slice(input, options.engine, reached.collect(), own);
        let mut feed = Feed::with_calls(capture, found.calls);
        feed.narrow_to(vec![traced_from.into_iter().fold(start, u64::min)..=found.last_time]);
        Folded { deferred: found.deferred, bytes, ..self.merge(&jobs, feed, sieve) }
    }

    pub fn fold_deferred(&mut self, ids: &[u64], sieve: &mut dyn Sieve) -> Folded {
        let Task { input, triggers, options, .. } = *self.task;
        let none = vec![0..0; input.capture.streams.len()];
        let mut jobs = Jobs::of_slice(input, options.engine, none.clone(), none);
        let feed = narrow(Survey::new(input.capture, input.code, triggers, ids), &mut jobs);
        self.merge(&jobs, feed, sieve)
    }

    fn merge(&mut self, jobs: &Jobs<'a>, feed: Feed<'a>, sieve: &mut dyn Sieve) -> Folded {
        let Task { input, triggers, cut, options } = *self.task;
        let paths = self.paths.take();
        let paths = paths.unwrap_or_else(|| TntPathCache::new(input.code, options.caching()));
        let folding = self.folding.take();
        let folding =
            folding.unwrap_or_else(|| Folding::new(Symbolizer::new(input.code), cut, options));
        let (feed, mut windows) = (RefCell::new(feed), Vec::new());
        let recipients = Recipients { sieve: Some(sieve), visitor: &mut windows };
        let finished = with_batches(jobs, 1, paths, |batches| {
            let pending = PendingCalls::new(&feed);
            Merger::new(input, triggers, pending, folding, cut, options, recipients).run(batches)
        });
        let Merged { mut report, folding, borrowed_gaps, .. } = finished.result;
        report.legs = finished.counts;
        (self.paths, self.folding) = (finished.fullest_cache, Some(folding));
        Folded { windows, report, borrowed_gaps, deferred: Vec::new(), bytes: 0 }
    }
}

/// Gives the report the sum of the workers' profiles, and returns one worker's caches.
pub(super) fn finish(
    workers: Vec<Worker<'_>>,
    report: &mut Report,
) -> Option<(TntPathCache, Folding)> {
    let mut used = workers.into_iter().filter_map(|worker| worker.paths.zip(worker.folding));
    let (paths, mut folding) = used.next()?;
    folding.finish_together(used.map(|(_, other)| other).collect(), report);
    Some((paths, folding))
}
