//! Follows windows as their samples arrive, for `--count` and the flight recorder's conditions.

use super::args::KeepArgs;
use super::sample::Origin;
use crate::terminal;
use ptslice_decoder::syscall::{errno_name, errno_of};
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

/// When enough calls have ended, this is how long those that are being kept get to end too.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    Start,
    /// With the result, if the trigger has one.
    Stop(Option<i64>),
    ThreadExit,
}

#[derive(Default)]
pub struct Calls {
    args: KeepArgs,
    nests: bool,
    /// By thread, and for the idle tasks, which share an id, by CPU.
    open: FxHashMap<(u32, u32), Open>,
    kept: u64,
    kept_and_ended: u64,
    ended: u64,
    enough_since: Option<Instant>,
    /// What set the flight recorder off.
    pub incident: Option<String>,
}

struct Open {
    since: u64,
    kept: bool,
    /// Windows inside it, which only extend it.
    inner: u32,
}

impl Calls {
    /// `None` if the flags ask for nothing that depends on single calls.
    pub fn new(args: &KeepArgs, nests: bool) -> Option<Self> {
        let needed =
            args.count.is_some() || args.snapshot_error.is_some() || args.snapshot_slower.is_some();
        needed.then(|| Self { args: args.clone(), nests, ..Self::default() })
    }

    /// Takes edges in the order of time. Returns false for a start that is past the count.
    pub fn observe(&mut self, edge: Edge, origin: Origin) -> bool {
        let thread = (origin.tid, if origin.tid == 0 { origin.cpu } else { 0 });
        match (edge, self.open.get_mut(&thread).filter(|_| self.nests)) {
            (Edge::Start, Some(open)) => {
                open.inner += 1;
                return open.kept;
            }
            (Edge::Stop(_), Some(open)) if open.inner > 0 => {
                open.inner -= 1;
                return true;
            }
            _ => {}
        }
        // Otherwise a second start ends the first: its stop was lost, or will never come.
        if let Some(open) = self.open.remove(&thread) {
            self.ended += 1;
            self.kept_and_ended += u64::from(open.kept);
            if let Edge::Stop(result) = edge
                && self.incident.is_none()
            {
                let incident = self.judge(result, origin.time.saturating_sub(open.since));
                self.incident =
                    incident.map(|what| format!("a call of thread {} {what}", origin.tid));
            }
        }
        if edge != Edge::Start {
            return true;
        }
        let kept = self.args.count.is_none_or(|count| self.kept < count);
        self.kept += u64::from(kept);
        self.open.insert(thread, Open { since: origin.time, kept, inner: 0 });
        kept
    }

    fn judge(&self, result: Option<i64>, nanoseconds: u64) -> Option<String> {
        // The kernel restarts a call that ends with one of its own errors, so those are no failures.
        const FIRST_INTERNAL: u32 = 512;
        if let Some((errno, wanted)) =
            result.and_then(errno_of).zip(self.args.snapshot_error.as_ref())
            && (wanted.contains(&errno) || wanted.is_empty() && errno < FIRST_INTERNAL)
        {
            return Some(format!(
                "failed with {}",
                errno_name(errno).map_or(errno.to_string(), Into::into)
            ));
        }
        let slow = self
            .args
            .snapshot_slower
            .is_some_and(|bound| Duration::from_nanos(nanoseconds) > bound);
        slow.then(|| format!("took {}", terminal::duration(nanoseconds)))
    }

    pub fn is_done(&mut self) -> bool {
        let has_enough = self.args.count.is_some_and(|count| {
            self.kept_and_ended >= count
                || self.ended >= count
                    && self.enough_since.get_or_insert_with(Instant::now).elapsed() > GRACE
        });
        has_enough || self.incident.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(tid: u32, time: u64) -> Origin {
        let mut origin = Origin::default();
        (origin.tid, origin.time) = (tid, time);
        origin
    }

    #[test]
    fn the_count_keeps_the_first_calls_and_waits_for_their_ends() {
        let mut calls =
            Calls::new(&KeepArgs { count: Some(2), ..Default::default() }, false).unwrap();
        assert_eq!(
            [1, 2, 3].map(|tid| calls.observe(Edge::Start, at(tid, 0))),
            [true, true, false]
        );
        for tid in [1, 3, 4] {
            calls.observe(Edge::Stop(None), at(tid, 1));
            assert!(!calls.is_done());
        }
        calls.observe(Edge::ThreadExit, at(2, 2));
        assert!(calls.is_done());
    }

    #[test]
    fn an_inner_window_does_not_count() {
        let mut calls =
            Calls::new(&KeepArgs { count: Some(1), ..Default::default() }, true).unwrap();
        for edge in [Edge::Start, Edge::Start, Edge::Stop(None), Edge::Stop(None)] {
            assert!(!calls.is_done() && calls.observe(edge, at(1, 0)));
        }
        assert!(calls.is_done());
    }

    #[test]
    fn only_a_matching_call_sets_the_flight_recorder_off() {
        let incident = |args: &KeepArgs, result, time: u64| {
            let mut calls = Calls::new(args, false).unwrap();
            calls.observe(Edge::Stop(Some(-5)), at(7, 0));
            calls.observe(Edge::Start, at(7, 1000));
            calls.observe(Edge::Stop(Some(result)), at(7, 1000 + time));
            calls.incident
        };
        let any = KeepArgs { snapshot_error: Some(Vec::new()), ..Default::default() };
        assert_eq!(incident(&any, -2, 0).unwrap(), "a call of thread 7 failed with ENOENT");
        assert_eq!([0, -512].map(|result| incident(&any, result, 0)), [None, None]);
        let eio = KeepArgs { snapshot_error: Some(vec![5]), ..Default::default() };
        assert_eq!([-2, -5].map(|result| incident(&eio, result, 0).is_some()), [false, true]);
        let slow =
            KeepArgs { snapshot_slower: Some(Duration::from_nanos(50)), ..Default::default() };
        assert_eq!([50, 51].map(|time| incident(&slow, 0, time).is_some()), [false, true]);
    }
}
