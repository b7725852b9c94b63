//! All selected windows in a few dozen bytes each, to be sorted, filtered and searched.

use super::find::Direction;
use crate::fetch::nothing_selected;
use crate::select::Selection;
use crate::types;
use anyhow::Result;
use ptslice_decoder::{Class, Instructions, Report, Trace, Window, syscall};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

pub struct WindowList<'t> {
    trace: &'t Trace,
    /// By id.
    entries: Vec<Entry>,
    kinds: Vec<Kind>,
    /// The entries that pass the filter, in order.
    shown: Vec<u32>,
    order: Order,
    filter: String,
    pub failed: u64,
    pub incomplete: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Id,
    Longest,
    Slowest,
    Rarest,
}

/// One row of the list.
pub struct ListedWindow {
    /// Without its counts, shape and CPU, and with only the causes of its problems.
    pub window: Window,
    pub own: Option<u64>,
    /// As strace spells them; empty if they aren't known.
    pub arguments: String,
}

/// What sets a window apart from the others of its kind.
struct Entry {
    id: u64,
    ret: i64,
    start_ns: Packed,
    end_ns: Packed,
    own: Packed,
    path: Packed,
    sample: u64,
    kind: u32,
}

impl Entry {
    fn duration_ns(&self) -> Option<u64> {
        self.end_ns.get()?.checked_sub(self.start_ns.get()?)
    }
}

/// An `Option<u64>` in half the room.
#[derive(Clone, Copy)]
struct Packed(u64);

impl Packed {
    fn new(value: Option<u64>) -> Self {
        Self(value.unwrap_or(u64::MAX))
    }

    fn get(self) -> Option<u64> {
        (self.0 != u64::MAX).then_some(self.0)
    }
}

/// What the calls of one name, thread and outcome share.
struct Kind {
    template: Window,
    /// In lower case. A word matches any part of the name, and the whole of a tag.
    name: String,
    tags: Vec<String>,
}

impl Kind {
    fn of(trace: &Trace, window: &Window) -> Self {
        let mut tags = Vec::new();
        tags.extend(trace.thread_name(window).map(str::to_lowercase));
        tags.extend(window.tid.map(|tid| tid.to_string()));
        if let Some(errno) = window.errno() {
            tags.push("failed".into());
            tags.extend(syscall::errno_name(errno).map(str::to_lowercase));
        }
        let mut template = window.clone();
        for problem in &mut template.problems {
            tags.extend(["incomplete".into(), problem.cause.name().into()]);
            *problem = problem.cause.into();
        }
        template.instructions = Instructions::default();
        (template.cpu, template.own_ns) = (None, None);
        (template.branches, template.shape) = (None, None);
        Self { template, name: window.name.to_lowercase(), tags }
    }

    fn matches(&self, word: &str) -> bool {
        self.name.contains(word) || self.tags.iter().any(|tag| tag == word)
    }
}

/// One word of a filter or a search.
struct Term {
    test: Test,
    is_negated: bool,
}

enum Test {
    Id(u64),
    /// The first digits of a path, and how many bits follow them.
    Path {
        prefix: u64,
        shift: u32,
    },
    /// By kind.
    Kinds(Vec<bool>),
    /// In lower case.
    InArguments(String),
}

impl Term {
    fn parse(word: &str, kinds: &[Kind]) -> Self {
        let is_negated = word.starts_with('!');
        let word = word.trim_start_matches('!').to_lowercase();
        let test = if let Some(Ok(id)) = word.strip_prefix('#').map(str::parse) {
            Test::Id(id)
        } else if let Some(digits) = word.strip_prefix("path:")
            && digits.len() <= 16
            && let Ok(prefix) = u64::from_str_radix(digits, 16)
        {
            Test::Path { prefix, shift: 64 - 4 * digits.len() as u32 }
        } else if let Some(text) = word.strip_prefix("arg:") {
            Test::InArguments(text.into())
        } else {
            Test::Kinds(kinds.iter().map(|kind| kind.matches(&word)).collect())
        };
        Self { test, is_negated }
    }

    fn allows(&self, entry: &Entry, list: &WindowList<'_>) -> bool {
        let is_match = match &self.test {
            Test::Id(id) => entry.id == *id,
            Test::Path { prefix, shift } => {
                entry.path.get().is_some_and(|path| path >> shift == *prefix)
            }
            Test::Kinds(matches) => matches[entry.kind as usize],
            Test::InArguments(text) => list.listed(entry).arguments.to_lowercase().contains(text),
        };
        is_match != self.is_negated
    }
}

impl<'t> WindowList<'t> {
    /// Decodes the trace once. Fails if no window is selected.
    pub fn of(selection: &Selection<'t>) -> Result<(Self, Report)> {
        let trace = &selection.recording.trace;
        let (mut entries, mut kinds, mut known) = (Vec::new(), Vec::new(), FxHashMap::default());
        let (mut failed, mut incomplete) = (0, 0);
        let report = selection.recording.list(|window| {
            if !selection.matches(&window) {
                return;
            }
            failed += u64::from(window.errno().is_some());
            incomplete += u64::from(!window.is_complete());
            let causes: Vec<_> = window.problems.iter().map(|problem| problem.cause).collect();
            let thread = (window.pid, window.tid, trace.thread_name(&window), window.is_32_bit);
            let outcome = (window.ret.is_some(), window.errno(), causes);
            let key = (window.name.clone(), window.entry.is_some(), thread, outcome);
            let kind = *known.entry(key).or_insert_with(|| {
                kinds.push(Kind::of(trace, &window));
                kinds.len() as u32 - 1
            });
            entries.push(Entry {
                id: window.id,
                ret: window.ret.unwrap_or(0),
                start_ns: Packed::new(window.start_ns),
                end_ns: Packed::new(window.end_ns),
                own: Packed::new(window.instructions.of(Class::Own)),
                path: Packed::new(window.path),
                sample: window.entry.unwrap_or(0),
                kind,
            });
        })?;
        selection.check_ids(&report)?;
        if entries.is_empty() {
            return Err(nothing_selected(&report, "window"));
        }
        entries.sort_unstable_by_key(|entry| entry.id);
        let (shown, filter) = ((0..entries.len() as u32).collect(), String::new());
        let order = Order::Id;
        Ok((Self { trace, entries, kinds, shown, order, filter, failed, incomplete }, report))
    }

    /// With those that the filter hides.
    pub fn total(&self) -> usize {
        self.entries.len()
    }

    pub fn shown(&self) -> usize {
        self.shown.len()
    }

    pub fn order(&self) -> Order {
        self.order
    }

    pub fn filter(&self) -> &str {
        &self.filter
    }

    pub fn get(&self, row: usize) -> Option<ListedWindow> {
        Some(self.listed(&self.entries[*self.shown.get(row)? as usize]))
    }

    fn listed(&self, entry: &Entry) -> ListedWindow {
        let mut window = self.kinds[entry.kind as usize].template.clone();
        (window.id, window.path) = (entry.id, entry.path.get());
        (window.start_ns, window.end_ns) = (entry.start_ns.get(), entry.end_ns.get());
        window.ret = window.ret.and(Some(entry.ret));
        window.entry = window.entry.and(Some(entry.sample));
        let known = types::arguments(self.trace, &window).unwrap_or_default();
        let arguments = types::spell_arguments(&window, &known).join(", ");
        ListedWindow { window, own: entry.own.get(), arguments }
    }

    pub fn row_of(&self, id: u64) -> Option<usize> {
        self.shown.iter().position(|&index| self.entries[index as usize].id == id)
    }

    /// Shows the windows that match all of some words. Equal ones stay in order of id.
    pub fn arrange(&mut self, filter: String, order: Order) {
        let terms = self.terms(&filter);
        let entry = |index: u32| &self.entries[index as usize];
        let is_wanted = |&index: &u32| terms.iter().all(|term| term.allows(entry(index), self));
        let mut shown: Vec<_> = (0..self.entries.len() as u32).filter(is_wanted).collect();
        match order {
            Order::Id => {}
            Order::Longest => shown.sort_by_cached_key(|&index| Reverse(entry(index).own.get())),
            Order::Slowest => {
                shown.sort_by_cached_key(|&index| Reverse(entry(index).duration_ns()))
            }
            Order::Rarest => {
                let mut counts = FxHashMap::<_, u64>::default();
                for path in self.entries.iter().filter_map(|entry| entry.path.get()) {
                    *counts.entry(path).or_default() += 1;
                }
                let count = |path| counts[&path];
                shown.sort_by_cached_key(|&index| entry(index).path.get().map_or(u64::MAX, count));
            }
        }
        (self.shown, self.filter, self.order) = (shown, filter, order);
    }

    /// The nearest row past `from` that matches all of some words. It goes round at the end.
    pub fn search(&self, words: &str, from: usize, direction: Direction) -> Option<usize> {
        let (terms, count) = (self.terms(words), self.shown.len());
        let mut rows = (1..=count).map(|distance| match direction {
            Direction::Forward => (from + distance) % count,
            Direction::Backward => (from + count - distance) % count,
        });
        rows.find(|&row| {
            terms.iter().all(|term| term.allows(&self.entries[self.shown[row] as usize], self))
        })
    }

    /// Arguments must be read from the trace, so they are tested last.
    fn terms(&self, words: &str) -> Vec<Term> {
        let parse = |word| Term::parse(word, &self.kinds);
        let mut terms: Vec<_> = words.split_whitespace().map(parse).collect();
        terms.sort_by_key(|term| matches!(term.test, Test::InArguments(_)));
        terms
    }
}
