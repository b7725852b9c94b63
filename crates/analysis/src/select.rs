//! Choosing calls, the same way in every view. Choosing never changes an id.

use crate::{Recording, named};
use anyhow::{Context, Result, bail};
use ptslice_decoder::{Class, Report, Step, Verdict, Visitor, Window};
use ptslice_kernel::roles::without_suffixes;
use ptslice_text::suggestion;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

pub(crate) const LISTING: &str = "`ptslice decode --windows` lists them all";

/// Which calls are wanted. An empty list allows all.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub picks: Vec<Pick>,
    pub only_failed: bool,
    pub errnos: Vec<u32>,
    pub tids: Vec<u32>,
    /// The first hexadecimal digits of paths' ids.
    pub path_prefixes: Vec<String>,
    /// Likewise for shapes.
    pub shape_prefixes: Vec<String>,
    /// A function that must have run, in an included class.
    pub reaches: Option<String>,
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
    LastFailed,
}

/// A filter on one recording, with each pick turned into an id.
pub struct Selection<'a> {
    pub recording: &'a Recording,
    filter: Filter,
    /// In the order given; empty without picks.
    pub ids: Vec<u64>,
    /// The windows that reach the filter's function, if it has one.
    reaching: Option<FxHashSet<u64>>,
}

impl<'a> Selection<'a> {
    /// Decodes the trace once if a window is named by what it is, and once if by a function.
    pub fn new(recording: &'a Recording, filter: Filter) -> Result<Self> {
        let reaching =
            filter.reaches.as_deref().map(|name| reaching(recording, name)).transpose()?;
        let mut selection = Self { recording, filter, ids: Vec::new(), reaching };
        let mut ranking = Ranking::default();
        if selection.filter.picks.iter().any(|pick| !matches!(pick, Pick::Id(_))) {
            recording.list(|window| {
                if selection.matches(&window) && selection.counts(&window) {
                    ranking.add(&window);
                }
            })?;
        }
        let ids = selection.filter.picks.iter().map(|&pick| ranking.id_of(pick));
        let what = if ranking.longest.is_some() { "call that failed" } else { "window" };
        selection.ids = ids
            .collect::<Option<_>>()
            .with_context(|| format!("no complete {what} is selected; {LISTING}"))?;
        Ok(selection)
    }

    /// Whether the window is among those asked for.
    pub fn matches(&self, window: &Window) -> bool {
        let Filter { only_failed, errnos, tids, path_prefixes, slower_than, .. } = &self.filter;
        let among = |list: &[u32], value: Option<u32>| {
            list.is_empty() || value.is_some_and(|value| list.contains(&value))
        };
        let starts_like = |prefixes: &[String], id: Option<u64>| {
            let fits = |prefix| id.is_some_and(|id| format!("{id:016x}").starts_with(prefix));
            prefixes.is_empty() || prefixes.iter().any(fits)
        };
        let start = window.start_ns.unwrap_or(0);
        (self.ids.is_empty() || self.ids.contains(&window.id))
            && self.recording.syscalls.as_ref().is_none_or(|names| names.contains(&&*window.name))
            && (!only_failed || window.errno().is_some())
            && among(errnos, window.errno())
            && among(tids, window.tid)
            && starts_like(path_prefixes, window.path)
            && starts_like(&self.filter.shape_prefixes, window.shape)
            && self.reaching.as_ref().is_none_or(|ids| ids.contains(&window.id))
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
            || !self.filter.shape_prefixes.is_empty()
            || self.reaching.is_some()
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

/// The ids of the windows in which a function ran.
fn reaching(recording: &Recording, function: &str) -> Result<FxHashSet<u64>> {
    struct Ids(FxHashSet<u64>);
    impl Visitor for Ids {
        fn window(&mut self, window: Window, _: Option<Vec<Step>>) -> Verdict {
            if window.has_reached {
                self.0.insert(window.id);
            }
            Verdict::Count
        }
    }
    let (mut options, mut ids) = (recording.options.clone(), Ids(FxHashSet::default()));
    options.reaches = Some(function.into());
    let report = named(recording.trace.decode(&options, &mut ids), &recording.path)?;
    if ids.0.is_empty() {
        let names = report.profile.contexts.iter().map(|one| without_suffixes(&one.function.name));
        let similar = suggestion(function, names.collect::<BTreeSet<_>>());
        bail!("no function {function} ran in the included classes of any window{similar}");
    }
    Ok(ids.0)
}

/// Of equal windows, the first is taken.
#[derive(Default)]
struct Ranking {
    slowest: Option<Ranked>,
    longest: Option<Ranked>,
    last_failed: Option<u64>,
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
        if window.errno().is_some() {
            self.last_failed = self.last_failed.max(Some(window.id));
        }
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
            Pick::LastFailed => self.last_failed,
            Pick::Rarest => Some(self.paths.values().min()?.first),
        }
    }
}
