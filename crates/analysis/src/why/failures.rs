//! The failures of a whole run, the last first, and each told once.

use super::routine::{self, Lookup};
use super::{Answer, Explainer, has_crashed, may_carry_error};
use crate::select::Selection;
use crate::source::Sources;
use crate::{Recording, types};
use anyhow::Result;
use ptslice_decoder::{Report, Verdict, Window};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::path::Path;
use std::sync::Arc;

/// At most this many different calls are examined.
const MAX_EXAMINED: usize = 500;
const ENOENT: u32 = 2;
const ECHILD: u32 = 10;

/// What failed in a run.
#[non_exhaustive]
pub struct Failures {
    /// The last first.
    pub explained: Vec<Failure>,
    /// The windows in which the loader, the C library or a shell looked for a file that need not exist,
    /// or a process found that it had reaped its last child.
    pub routine: Vec<u64>,
    /// How many earlier calls failed, or may carry an error, and were not examined.
    pub unexamined: usize,
    /// Of the whole trace.
    pub report: Report,
}

/// The last of some calls that failed for the same reason.
#[non_exhaustive]
pub struct Failure {
    /// Why it failed.
    pub answer: Answer,
    /// The earlier windows, in order.
    pub repeats: Vec<u64>,
}

/// A call, with the strings that it was given.
struct Candidate {
    window: Window,
    strings: Vec<String>,
    /// Earlier calls that took the same path with the same strings.
    repeats: Vec<u64>,
}

/// Explains the selected calls that failed, crashed, or carried an error in a message or a completion.
pub fn failures(
    selection: &Selection<'_>,
    explainer: &Explainer<'_>,
    sources: &mut Sources<'_>,
) -> Result<Failures> {
    let recording = selection.recording;
    let (windows, report) = gather(recording, explainer)?;
    let mut candidates = with_strings(recording, windows);
    let mut routine = routine_misses(&candidates);
    routine.extend(last_waits(recording, &candidates));
    routine.sort_unstable();
    let is_selected = |candidate: &Candidate| {
        selection.matches(&candidate.window) && may_have_failed(&candidate.window, explainer)
    };
    candidates.retain(is_selected);
    routine.retain(|id| candidates.binary_search_by_key(id, |other| other.window.id).is_ok());
    candidates.retain(|candidate| routine.binary_search(&candidate.window.id).is_err());

    let mut candidates = last_of_each_path(candidates);
    let left_out = candidates.split_off(candidates.len().min(MAX_EXAMINED));
    let unexamined = left_out.iter().map(|candidate| 1 + candidate.repeats.len()).sum();
    let mut explained = explain(recording, explainer, sources, &candidates)?;
    for miss in explained.extract_if(.., |failure| routine::is_miss_of_name_cache(&failure.answer))
    {
        routine.extend(miss.repeats.iter().chain([&miss.answer.window.id]));
    }
    routine.sort_unstable();
    Ok(Failures { explained, routine, unexamined, report })
}

fn may_have_failed(window: &Window, explainer: &Explainer<'_>) -> bool {
    // Its result is that of the call which the signal interrupted.
    window.errno().is_some() && &*window.name != "rt_sigreturn"
        || has_crashed(window)
        || explainer.has_values() && may_carry_error(window)
}

/// The calls that may have failed, and those that may have ended a search for a file or reaped a child, in order.
fn gather(recording: &Recording, explainer: &Explainer<'_>) -> Result<(Vec<Window>, Report)> {
    // The loader may read its cache between a miss and its next try.
    const TRIES: u32 = 2;
    let (mut windows, mut tries_left) = (Vec::new(), FxHashMap::<_, u32>::default());
    let report = recording.scan(|window| {
        let mut follows_miss = false;
        let is_probe = routine::can_probe(&window.name);
        if is_probe || routine::can_search(&window.name) {
            let left = tries_left.entry((window.tid, is_probe)).or_default();
            follows_miss = *left > 0;
            *left = if window.errno() == Some(ENOENT) { TRIES } else { left.saturating_sub(1) };
        }
        if follows_miss || &*window.name == "wait4" || may_have_failed(&window, explainer) {
            windows.push(window);
        }
        Verdict::Skip
    })?;
    windows.sort_unstable_by_key(|window| window.id);
    Ok((windows, report))
}

fn with_strings(recording: &Recording, windows: Vec<Window>) -> Vec<Candidate> {
    // What a successful `write` was given says nothing about a failure.
    let is_wanted = |window: &&Window| {
        window.errno().is_some()
            || routine::can_search(&window.name)
            || routine::can_probe(&window.name)
    };
    let wanted: Vec<_> = windows.iter().filter(is_wanted).collect();
    let mut arguments = types::arguments_with_strings(recording, &wanted);
    let candidate = |window: Window| {
        let arguments = arguments.remove(&window.id).unwrap_or_default();
        let strings = arguments.into_iter().filter_map(|argument| argument.text).collect();
        Candidate { window, strings, repeats: Vec::new() }
    };
    windows.into_iter().map(candidate).collect()
}

fn routine_misses(candidates: &[Candidate]) -> Vec<u64> {
    let mut lookups = Vec::new();
    for Candidate { window, strings, .. } in candidates {
        if let Some(path) = strings.first() {
            lookups.push(Lookup {
                id: window.id,
                tid: window.tid,
                call: &window.name,
                path: Path::new(path),
                is_miss: window.errno() == Some(ENOENT),
            });
        }
    }
    routine::misses(&lookups)
}

/// A shell waits for any child until there is none.
fn last_waits(recording: &Recording, candidates: &[Candidate]) -> Vec<u64> {
    let (mut routine, mut reapers) = (Vec::new(), FxHashSet::default());
    for window in candidates.iter().map(|it| &it.window).filter(|it| &*it.name == "wait4") {
        let is_for_any = || {
            let arguments = recording.trace.arguments(window).unwrap_or_default();
            arguments.first().is_some_and(|pid| pid.value as i32 == -1)
        };
        if window.ret.is_some_and(|child| child > 0) {
            reapers.insert(window.tid);
        } else if window.errno() == Some(ECHILD) && reapers.contains(&window.tid) && is_for_any() {
            routine.push(window.id);
        }
    }
    routine
}

/// The last first. Calls that took the same path had the same cause, so only one needs examining.
fn last_of_each_path(candidates: Vec<Candidate>) -> Vec<Candidate> {
    let (mut kept, mut positions) = (Vec::<Candidate>::new(), FxHashMap::default());
    for candidate in candidates.into_iter().rev() {
        let Candidate { window, strings, .. } = &candidate;
        let key = (window.name.clone(), window.errno(), window.path, strings.clone());
        match positions.get(&key) {
            Some(&position) if window.path.is_some() => {
                let later: &mut Candidate = &mut kept[position];
                later.repeats.push(window.id);
            }
            _ => {
                positions.insert(key, kept.len());
                kept.push(candidate);
            }
        }
    }
    kept
}

fn explain(
    recording: &Recording,
    explainer: &Explainer<'_>,
    sources: &mut Sources<'_>,
    candidates: &[Candidate],
) -> Result<Vec<Failure>> {
    let by_id: FxHashMap<_, _> = candidates.iter().map(|each| (each.window.id, each)).collect();
    let mut answers = Vec::new();
    recording.replay(&by_id.keys().copied().collect::<Vec<_>>(), |window, steps| {
        answers.extend(explainer.all(sources, &window, &steps)?);
        Ok(())
    })?;
    answers.retain(|answer| answer.errno().is_some() || has_crashed(&answer.window));
    answers.sort_by_key(|answer| Reverse(answer.window.id));

    let (mut failures, mut positions) = (Vec::<Failure>::new(), FxHashMap::default());
    for answer in answers {
        let candidate = by_id[&answer.window.id];
        let position = *positions.entry(Cause::of(&answer, candidate)).or_insert(failures.len());
        match failures.get_mut(position) {
            Some(later) if later.answer.window.id != answer.window.id => {
                later.repeats.push(answer.window.id);
                later.repeats.extend(&candidate.repeats);
            }
            _ => failures.push(Failure { answer, repeats: candidate.repeats.clone() }),
        }
    }
    for failure in &mut failures {
        failure.repeats.sort_unstable();
        failure.repeats.dedup();
    }
    Ok(failures)
}

/// Equal for calls that failed for the same reason, though a cache or an allocator made their paths differ.
#[derive(PartialEq, Eq, Hash)]
struct Cause<'a> {
    call: Arc<str>,
    errno: Option<u32>,
    strings: &'a [String],
    addresses: Vec<u64>,
    /// A call whose cause is not known repeats no other.
    unexplained: Option<u64>,
}

impl<'a> Cause<'a> {
    fn of(answer: &Answer, candidate: &'a Candidate) -> Self {
        let mut sites = Vec::new();
        for origin in &answer.origins {
            sites.push(&origin.made);
            sites.extend(origin.decision.iter().map(|decision| &decision.site));
        }
        sites.extend(answer.because.iter().map(|reason| &reason.site));
        Self {
            call: answer.window.name.clone(),
            errno: answer.errno(),
            strings: &candidate.strings,
            addresses: sites.iter().map(|site| site.place.address).collect(),
            unexplained: sites.is_empty().then_some(answer.window.id),
        }
    }
}
