//! Decodes a trace: sets up the two stages, and gives them what the wanted windows need.

use crate::capture::pt_config::PtConfig;
use crate::error::Error;
use crate::flow::contents;
use crate::flow::jobs::Jobs;
use crate::flow::tnt_path::TntPathCache;
use crate::flow::workers::with_batches;
use crate::model::{Cause, Cut, FoldedSteps, Gap, Options, Report, Visitor};
use crate::trace::Trace;
use crate::window::calls::triggers::Triggers;
use crate::window::calls::{Feed, PendingCalls, Survey};
use crate::window::folding::Folding;
use crate::window::merger::{Merged, Merger};
use crate::window::sieve::Recipients;
use crate::window::symbolizer::Symbolizer;
use ptslice_perf::layout::aux_action;
use ptslice_perf::notes::Role;
use std::cell::RefCell;

/// What one decoding leaves for the next.
pub(crate) struct Caches {
    pub paths: TntPathCache,
    pub folding: Folding,
    /// What its windows were cut at.
    pub cut: Cut,
}

impl Trace {
    /// Decodes everything, and gives each window to `visitor` as it ends.
    pub fn decode(&self, options: &Options, visitor: &mut dyn Visitor) -> Result<Report, Error> {
        self.decode_for(options, Recipients { sieve: None, visitor })
    }

    pub(crate) fn decode_for(
        &self,
        options: &Options,
        recipients: Recipients<'_>,
    ) -> Result<Report, Error> {
        let input = self.input()?;
        let triggers = Triggers::new(&self.capture, &options.cut)?;
        let cut = settle_cut(&options.cut, &triggers, input.config)?;
        let (capture, code) = (&self.capture, &*self.code);
        let has_calls = cut.uses_samples() && triggers.start_samples() > 0;
        // Without samples, ids are known only by decoding all that comes before.
        let only = options.only.as_deref().filter(|_| has_calls);
        let (mut jobs, mut call_count) = (Jobs::new(&input, options.engine), None);
        let feed = RefCell::new(match only {
            Some(ids) => {
                let survey = Survey::new(capture, code, &triggers, ids);
                call_count = Some(survey.total);
                narrow(survey, &mut jobs)
            }
            None if has_calls => Feed::with_all_calls(capture, code, &triggers),
            None => Feed::with_calls(capture, Vec::new()),
        });
        // Other threads would have to fill caches of their own.
        let (paths, symbolizer, threads) =
            match self.warm_caches().take().filter(|_| only.is_some() && options.caches) {
                Some(Caches { paths, folding, .. }) => (paths, folding.into_symbolizer(), 1),
                None => {
                    let paths = TntPathCache::new(&self.code, options.caching());
                    (paths, Symbolizer::new(&self.code), options.threads)
                }
            };
        let finished = with_batches(&jobs, threads, paths, |batches| {
            let pending = PendingCalls::new(&feed);
            let folding = Folding::new(symbolizer, cut, options);
            Merger::new(&input, &triggers, pending, folding, cut, options, recipients).run(batches)
        });
        let Merged { mut report, mut folding, is_stopped, .. } = finished.result;
        folding.finish(&mut report);
        if is_stopped && has_calls && call_count.is_none() {
            call_count = Some(Survey::new(capture, code, &triggers, &[]).total);
        }
        self.keep_caches(finished.fullest_cache.map(|paths| (paths, folding)), options);
        report.legs = finished.counts;
        report.totals.windows = report.totals.windows.max(call_count.unwrap_or(0));
        self.complete(&mut report, &triggers);
        if only.is_none() {
            self.explain_if_empty(&mut report)?;
        }
        Ok(report)
    }

    pub(crate) fn keep_caches(&self, caches: Option<(TntPathCache, Folding)>, options: &Options) {
        let caches = caches.filter(|_| options.caches);
        *self.warm_caches() =
            caches.map(|(paths, folding)| Caches { paths, folding, cut: options.cut.clone() });
    }

    /// The own branches of two windows in up to `runs` runs, from a place up to which they went alike.
    /// The last decoding mostly leaves them for the first window on each path.
    #[doc(hidden)]
    pub fn branches_from_difference(
        &self,
        windows: [u64; 2],
        runs: usize,
        options: &Options,
    ) -> Option<[FoldedSteps; 2]> {
        let mut caches = self.warm_caches();
        let caches = caches.as_mut().filter(|caches| caches.cut == options.cut)?;
        caches.folding.transitions.branches_from_difference(windows, runs)
    }

    /// Adds what is known of the recording beside its trace.
    pub(crate) fn complete(&self, report: &mut Report, triggers: &Triggers<'_>) {
        if let Some(offset) = self.capture.data.cut_at
            && !report.gaps.iter().any(|gap| gap.cause == Cause::Truncated)
        {
            report.add_gap(Gap::new(Cause::Truncated, offset));
        }
        report
            .warnings
            .splice(..0, self.warnings().into_iter().chain(triggers.warning.map(Into::into)));
    }

    /// An empty report must not pass for the whole truth about a trace.
    pub(crate) fn explain_if_empty(&self, report: &mut Report) -> Result<(), Error> {
        let totals = report.totals;
        if totals.windows + totals.instructions + totals.gaps > 0 {
            return Ok(());
        }
        if let Some(contents) = contents::other_than_flow(&self.capture.streams) {
            let cure = "`ptslice dump --packets` lists them; for windows, record with branches";
            return Err(Error::Cut(format!("the trace holds {contents} but no branches: {cure}")));
        }
        // Where triggers resume the trace, it is empty just because none was hit.
        if !self
            .capture
            .data
            .events
            .iter()
            .any(|event| event.attr.aux_action & aux_action::RESUME != 0)
        {
            let causes = "tracing was never on, or a filter let nothing through";
            report.warnings.push(format!("the trace holds no instruction: {causes}"));
        }
        Ok(())
    }
}

/// Leaves out the packets and the records that the surveyed calls don't need.
pub(crate) fn narrow<'a>(survey: Survey, jobs: &mut Jobs<'a>) -> Feed<'a> {
    let (capture, Survey { calls, times, .. }) = (jobs.input.capture, survey);
    let mut feed = Feed::with_calls(capture, calls);
    // Entry code runs, and may sleep, outside the times of a call's samples.
    if !capture.setup.covers_entry {
        let mut needed = jobs.narrow_to(|stream| times.on(stream));
        needed.extend(times.all());
        if capture.can_skip_epochs() {
            feed.narrow_to(needed);
        }
    }
    feed
}

/// Decides whether the samples or the trace's own structure mark the windows.
pub(crate) fn settle_cut<'a>(
    cut: &'a Cut,
    triggers: &Triggers<'_>,
    config: &PtConfig,
) -> Result<&'a Cut, Error> {
    if triggers.with_role(Role::Start).next().is_none() {
        return Ok(cut);
    }
    match cut {
        Cut::Syscalls(calls) if config.has_time() && triggers.can_cut_at(calls) => {
            Ok(&Cut::Triggers)
        }
        Cut::Triggers | Cut::Events(..) if !config.has_time() => {
            let cause = "the trace has no time, so samples can't be placed in it";
            Err(Error::Cut(format!("{cause}; cut it with -s NAME or -f FUNCTION")))
        }
        _ => Ok(cut),
    }
}
