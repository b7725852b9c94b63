//! Follows windows as their samples arrive, for `--count` and the flight recorder's conditions.

use super::sample::Origin;
use super::settings::{KeepSettings, WindowSettings};
use ptslice_kernel::syscall::{errno_name, errno_of};
use ptslice_perf::pairing::{OpenCalls, ThreadKey};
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
pub struct CallMonitor {
    settings: KeepSettings,
    may_nest: bool,
    open: OpenCalls<OpenCall>,
    kept: u64,
    kept_and_ended: u64,
    ended: u64,
    enough_since: Option<Instant>,
    /// What set the flight recorder off.
    pub incident: Option<String>,
}

struct OpenCall {
    since: u64,
    is_kept: bool,
}

impl CallMonitor {
    /// `None` if the settings ask for nothing that depends on single calls.
    pub fn new(settings: &KeepSettings, windows: &WindowSettings) -> Option<Self> {
        if settings.count.is_none() && !settings.has_condition() {
            return None;
        }
        Some(Self { settings: settings.clone(), may_nest: windows.may_nest(), ..Self::default() })
    }

    /// Takes edges in the order of time. Returns false for a start that is past the count.
    pub fn observe(&mut self, edge: Edge, origin: Origin) -> bool {
        let thread = ThreadKey::new(origin.tid, Some(origin.cpu));
        match edge {
            Edge::Start => return self.start(thread, origin.time),
            Edge::Stop(result) => {
                if let Some(call) = self.open.exit(thread) {
                    self.count_end(&call);
                    if self.incident.is_none()
                        && let Some(what) =
                            self.judge(result, origin.time.saturating_sub(call.since))
                    {
                        self.incident = Some(format!("a call of thread {} {what}", origin.tid));
                    }
                }
            }
            Edge::ThreadExit => {
                if let Some(call) = self.open.abandon(thread) {
                    self.count_end(&call);
                }
            }
        }
        true
    }

    /// Returns whether the window is kept.
    fn start(&mut self, thread: ThreadKey, time: u64) -> bool {
        if self.may_nest
            && let Some(outer) = self.open.nest(thread)
        {
            return outer.is_kept;
        }
        let is_kept = self.settings.count.is_none_or(|count| self.kept < count);
        self.kept += u64::from(is_kept);
        if let Some(unfinished) = self.open.enter(thread, OpenCall { since: time, is_kept }) {
            self.count_end(&unfinished);
        }
        is_kept
    }

    fn count_end(&mut self, call: &OpenCall) {
        self.ended += 1;
        self.kept_and_ended += u64::from(call.is_kept);
    }

    /// Says what the call did, if that sets the flight recorder off.
    fn judge(&self, result: Option<i64>, nanoseconds: u64) -> Option<String> {
        // The kernel restarts a call that ends with one of its own errors, so those are no failures.
        const FIRST_INTERNAL: u32 = 512;
        if let Some(errno) = result.and_then(errno_of)
            && let Some(wanted) = &self.settings.snapshot_error
            && (wanted.contains(&errno) || wanted.is_empty() && errno < FIRST_INTERNAL)
        {
            let name = errno_name(errno).map_or(errno.to_string(), Into::into);
            return Some(format!("failed with {name}"));
        }
        if Duration::from_nanos(nanoseconds) > self.settings.snapshot_slower? {
            return Some(format!("took {}", ptslice_text::duration(nanoseconds)));
        }
        None
    }

    pub fn is_done(&mut self) -> bool {
        self.incident.is_some() || self.has_enough()
    }

    fn has_enough(&mut self) -> bool {
        let Some(count) = self.settings.count else { return false };
        if self.kept_and_ended >= count {
            return true;
        }
        self.ended >= count && self.enough_since.get_or_insert_with(Instant::now).elapsed() > GRACE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn monitor(settings: KeepSettings) -> CallMonitor {
        CallMonitor { settings, ..CallMonitor::default() }
    }

    fn at(tid: u32, time: u64) -> Origin {
        let mut origin = Origin::default();
        (origin.tid, origin.time) = (tid, time);
        origin
    }

    #[test]
    fn the_count_keeps_the_first_calls_and_waits_for_their_ends() {
        let mut calls = monitor(KeepSettings { count: Some(2), ..Default::default() });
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
        let mut calls = monitor(KeepSettings { count: Some(1), ..Default::default() });
        calls.may_nest = true;
        for edge in [Edge::Start, Edge::Start, Edge::Stop(None), Edge::Stop(None)] {
            assert!(!calls.is_done() && calls.observe(edge, at(1, 0)));
        }
        assert!(calls.is_done());
    }

    #[test]
    fn only_a_matching_call_sets_the_flight_recorder_off() {
        let incident = |settings: &KeepSettings, result, time: u64| {
            let mut calls = monitor(settings.clone());
            calls.observe(Edge::Stop(Some(-5)), at(7, 0));
            calls.observe(Edge::Start, at(7, 1000));
            calls.observe(Edge::Stop(Some(result)), at(7, 1000 + time));
            calls.incident
        };
        let any = KeepSettings { snapshot_error: Some(Vec::new()), ..Default::default() };
        assert_eq!(incident(&any, -2, 0).unwrap(), "a call of thread 7 failed with ENOENT");
        assert_eq!([0, -512].map(|result| incident(&any, result, 0)), [None, None]);
        let eio = KeepSettings { snapshot_error: Some(vec![5]), ..Default::default() };
        assert_eq!([-2, -5].map(|result| incident(&eio, result, 0).is_some()), [false, true]);
        let slow =
            KeepSettings { snapshot_slower: Some(Duration::from_nanos(50)), ..Default::default() };
        assert_eq!([50, 51].map(|time| incident(&slow, 0, time).is_some()), [false, true]);
    }
}
