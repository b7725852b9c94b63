//! Finding the windows that a view is about, and decoding them in full.

use super::call::Call;
use crate::input::Input;
use crate::input::select::Selection;
use anyhow::{Result, bail, ensure};
use ptslice_decoder::{Classes, Report, Step, Verdict, Visitor, Window};
use rustc_hash::FxHashMap;

/// The calls, in the order of `ids`.
pub fn fetch(
    input: &Input,
    selection: &Selection<'_>,
    ids: &[u64],
    classes: Classes,
) -> Result<(Vec<Call>, Report)> {
    let mut fetcher = Fetcher { ids, found: FxHashMap::default() };
    let report = input.decode_only(ids, &mut fetcher)?;
    let mut calls = Vec::new();
    for (index, id) in ids.iter().enumerate() {
        let found = match ids[index + 1..].contains(id) {
            true => fetcher.found.get(id).cloned(),
            false => fetcher.found.remove(id),
        };
        let Some((window, steps)) = found else {
            selection.check_ids(&report)?;
            bail!("there is no window {id}; `ptslice decode --windows` lists them all");
        };
        ensure!(
            selection.ids.is_empty() || !selection.ids.contains(id) || selection.matches(&window),
            "window {id} is a call of {} that the other flags leave out",
            window.name
        );
        calls.push(Call::new(window, steps, classes));
    }
    Ok((calls, report))
}

struct Fetcher<'a> {
    ids: &'a [u64],
    found: FxHashMap<u64, (Window, Vec<Step>)>,
}

impl Visitor for Fetcher<'_> {
    fn wants_steps(&mut self, id: u64) -> bool {
        self.ids.contains(&id)
    }

    fn window(&mut self, window: Window, steps: Option<Vec<Step>>) -> Verdict {
        if !self.ids.contains(&window.id) {
            return Verdict::Skip;
        }
        self.found.insert(window.id, (window, steps.unwrap_or_default()));
        let has_all = self.ids.iter().all(|id| self.found.contains_key(id));
        if has_all { Verdict::Stop } else { Verdict::Skip }
    }
}

/// Decodes the whole trace and hands over every window.
pub fn scan(input: &Input, each: impl FnMut(Window)) -> Result<Report> {
    struct Scanner<F>(F);
    impl<F: FnMut(Window)> Visitor for Scanner<F> {
        fn window(&mut self, window: Window, _: Option<Vec<Step>>) -> Verdict {
            self.0(window);
            Verdict::Skip
        }
    }
    input.decode(&mut Scanner(each))
}

/// Why a scan found nothing.
pub fn nothing_selected(report: &Report, what: &str) -> anyhow::Error {
    match report.totals.windows {
        0 => {
            anyhow::anyhow!("the trace has no windows; to cut some from a plain trace, add -s NAME")
        }
        _ => anyhow::anyhow!("no {what} is selected; `ptslice decode --windows` lists them all"),
    }
}
