//! Finding the windows that a view is about, and decoding them in full.

use crate::call::Call;
use crate::select::{LISTING, Selection};
use anyhow::{Result, bail, ensure};
use ptslice_decoder::{Classes, FoldedSteps, Report, Window};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Without `-w`, at most this many ways of failing are explained.
const MAX_FAILURES: usize = 20;

pub struct Fetched {
    /// In the order of the ids that were asked for.
    pub calls: Vec<Arc<Call>>,
    pub report: Report,
}

/// The call trees of some windows, covering `classes`.
pub fn calls(selection: &Selection<'_>, ids: &[u64], classes: Classes) -> Result<Fetched> {
    let tree = |window, steps| Ok(Arc::new(Call::new(window, &steps, classes)));
    let (calls, report) = each(selection, ids, tree)?;
    Ok(Fetched { calls, report })
}

/// What `examine` makes of some windows and their steps, in the order of the ids.
pub fn each<T: Clone>(
    selection: &Selection<'_>,
    ids: &[u64],
    mut examine: impl FnMut(Window, FoldedSteps) -> Result<T>,
) -> Result<(Vec<T>, Report)> {
    let mut found = FxHashMap::default();
    let report = selection.recording.replay(ids, |window, steps| {
        ensure!(
            !selection.ids.contains(&window.id) || selection.matches(&window),
            "window {} is a call of {} that the other flags leave out",
            window.id,
            window.name
        );
        found.insert(window.id, examine(window, steps)?);
        Ok(())
    })?;
    let mut results = Vec::new();
    for id in ids {
        let Some(result) = found.get(id) else {
            selection.check_ids(&report)?;
            bail!("there is no window {id}; {LISTING}");
        };
        results.push(result.clone());
    }
    Ok((results, report))
}

pub struct First {
    pub id: u64,
    /// How many windows are selected.
    pub among: u64,
}

/// The first selected window; a complete one, if there is any.
pub fn first(selection: &Selection<'_>) -> Result<First> {
    let (mut first_counted, mut first_of_all, mut among) = (None, None, 0);
    let lower = |known: Option<u64>, id: u64| Some(known.map_or(id, |known| known.min(id)));
    let report = selection.recording.list(|window| {
        if selection.matches(&window) {
            among += 1;
            first_of_all = lower(first_of_all, window.id);
            if selection.counts(&window) {
                first_counted = lower(first_counted, window.id);
            }
        }
    })?;
    let id = first_counted.or(first_of_all).ok_or_else(|| nothing_selected(&report, "window"))?;
    Ok(First { id, among })
}

pub struct Failures {
    /// The first window of each of the first few paths.
    pub examples: Vec<u64>,
    pub calls: u64,
    pub paths: u64,
}

/// The ways in which the selected calls failed.
pub fn failures(selection: &Selection<'_>) -> Result<Failures> {
    let (mut firsts, mut calls) = (FxHashMap::default(), 0);
    let report = selection.recording.list(|window| {
        if let Some(errno) = window.errno()
            && selection.matches(&window)
        {
            let first = firsts.entry((window.name, errno, window.path)).or_insert(window.id);
            *first = window.id.min(*first);
            calls += 1;
        }
    })?;
    if firsts.is_empty() {
        return Err(nothing_selected(&report, "failed call"));
    }
    let paths = firsts.len() as u64;
    let mut examples: Vec<_> = firsts.into_values().collect();
    examples.sort_unstable();
    examples.truncate(MAX_FAILURES);
    Ok(Failures { examples, calls, paths })
}

/// Why a scan found nothing.
pub(crate) fn nothing_selected(report: &Report, what: &str) -> anyhow::Error {
    match report.totals.windows {
        0 => {
            anyhow::anyhow!("the trace has no windows; to cut some from a plain trace, add -s NAME")
        }
        _ => anyhow::anyhow!("no {what} is selected; {LISTING}"),
    }
}
