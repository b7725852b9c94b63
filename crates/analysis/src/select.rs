//! Choosing calls, the same way in every view. Choosing never changes an id.

use crate::Recording;
use anyhow::{Context, Result, bail};
use ptslice_decoder::{Class, Report, Verdict, Window};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::time::Duration;

const LISTING: &str = "`ptslice decode --windows` lists them all";

/// Which calls are wanted. An empty list allows all.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub picks: Vec<Pick>,
    pub only_failed: bool,
    pub errnos: Vec<u32>,
    pub tids: Vec<u32>,
    /// The first hexadecimal digits of paths' ids.
    pub path_prefixes: Vec<String>,
    pub slower_than: Option<Duration>,
    /// Whether incomplete windows go into statistics and profiles too.
    pub counts_incomplete: bool,
}

/// One window, by its id or by what it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pick {
    Id(u64),
    Slowest,
    Longest,
    Rarest,
}

/// A filter on one recording, with each pick turned into an id.
pub struct Selection<'a> {
    pub recording: &'a Recording,
    filter: Filter,
    /// In the order given; empty without picks.
    pub ids: Vec<u64>,
}

impl<'a> Selection<'a> {
    /// Decodes the trace once if a window is named by what it is.
    pub fn new(recording: &'a Recording, filter: Filter) -> Result<Self> {
        let mut selection = Self { recording, filter, ids: Vec::new() };
        let mut ranking = Ranking::default();
        if selection.filter.picks.iter().any(|pick| !matches!(pick, Pick::Id(_))) {
            recording.scan(|window| {
                if selection.matches(&window) && selection.counts(&window) {
                    ranking.add(&window);
                }
                Verdict::Skip
            })?;
        }
        let ids = selection.filter.picks.iter().map(|&pick| ranking.id_of(pick));
        selection.ids = ids
            .collect::<Option<_>>()
            .with_context(|| format!("no complete window is selected; {LISTING}"))?;
        Ok(selection)
    }

    /// Whether the window is among those asked for.
    pub fn matches(&self, window: &Window) -> bool {
        let Filter { only_failed, errnos, tids, path_prefixes, slower_than, .. } = &self.filter;
        let among = |list: &[u32], value: Option<u32>| {
            list.is_empty() || value.is_some_and(|value| list.contains(&value))
        };
        let is_on = |prefix: &String| {
            window.path.is_some_and(|id| format!("{id:016x}").starts_with(prefix))
        };
        let start = window.start_ns.unwrap_or(0);
        (self.ids.is_empty() || self.ids.contains(&window.id))
            && self.recording.syscalls.as_ref().is_none_or(|names| names.contains(&&*window.name))
            && (!only_failed || window.errno().is_some())
            && among(errnos, window.errno())
            && among(tids, window.tid)
            && (path_prefixes.is_empty() || path_prefixes.iter().any(is_on))
            && slower_than.is_none_or(|bound| {
                window.duration_ns().is_some_and(|ns| Duration::from_nanos(ns) > bound)
            })
            && self.recording.timeline.selects(start, window.end_ns.unwrap_or(start))
    }

    /// Whether a window that matches also goes into statistics and profiles.
    pub fn counts(&self, window: &Window) -> bool {
        self.filter.counts_incomplete || window.is_complete()
    }

    /// Whether anything in the filter but its picks narrows the selection.
    pub fn is_narrowed(&self) -> bool {
        let Filter { only_failed, errnos, tids, path_prefixes, slower_than, .. } = &self.filter;
        *only_failed
            || !errnos.is_empty()
            || !tids.is_empty()
            || !path_prefixes.is_empty()
            || slower_than.is_some()
    }

    /// Fails if an id that was asked for isn't in a trace that was decoded to its end.
    pub fn check_ids(&self, report: &Report) -> Result<()> {
        match (self.ids.iter().find(|&&id| id > report.totals.windows), report.totals.windows) {
            (None, _) => Ok(()),
            (Some(_), 0) => {
                bail!("the trace has no windows; to cut some from a plain trace, add -s NAME")
            }
            (Some(id), count) => {
                bail!("there is no window {id}: the ids go from 1 to {count}; {LISTING}")
            }
        }
    }
}

/// Of equal windows, the first is taken.
#[derive(Default)]
struct Ranking {
    slowest: Option<Ranked>,
    longest: Option<Ranked>,
    paths: FxHashMap<u64, PathRank>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Ranked {
    value: u64,
    id: Reverse<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PathRank {
    count: u64,
    first: u64,
}

impl Ranking {
    fn add(&mut self, window: &Window) {
        let ranked = |value| Ranked { value, id: Reverse(window.id) };
        self.slowest = self.slowest.max(window.duration_ns().map(ranked));
        self.longest = self.longest.max(window.instructions.of(Class::Own).map(ranked));
        if let Some(path) = window.path {
            let rank = self.paths.entry(path).or_insert(PathRank { count: 0, first: window.id });
            rank.count += 1;
            rank.first = rank.first.min(window.id);
        }
    }

    fn id_of(&self, pick: Pick) -> Option<u64> {
        match pick {
            Pick::Id(id) => Some(id),
            Pick::Slowest => Some(self.slowest?.id.0),
            Pick::Longest => Some(self.longest?.id.0),
            Pick::Rarest => Some(self.paths.values().min()?.first),
        }
    }
}
