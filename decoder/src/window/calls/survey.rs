//! Finds a few calls by their ids, and where and when they ran, reading as few records as it can.

use super::call::Call;
use super::pairing::Pairing;
use super::triggers::Triggers;
use crate::capture::Capture;
use crate::capture::epochs::Epoch;
use crate::capture::schedule::{RecordKind, Schedule, Scheduled};
use crate::code::Code;
use ptslice_perf::pairing::ThreadKey;
use rustc_hash::FxHashMap;
use std::ops::RangeInclusive;

pub(crate) struct Survey {
    /// In order of start.
    pub calls: Vec<Call>,
    pub times: Times,
    /// How many calls the recording has.
    pub total: u64,
}

/// When and where some calls may have run.
pub(crate) struct Times {
    on_any_stream: Vec<RangeInclusive<u64>>,
    by_stream: Vec<Vec<RangeInclusive<u64>>>,
}

impl Times {
    /// In order of start.
    pub fn on(&self, stream: usize) -> Vec<RangeInclusive<u64>> {
        let mut times = [&self.on_any_stream[..], &self.by_stream[stream]].concat();
        times.sort_by_key(|time| *time.start());
        times
    }

    pub fn all(self) -> impl Iterator<Item = RangeInclusive<u64>> {
        self.by_stream.into_iter().flatten().chain(self.on_any_stream)
    }
}

/// A call's thread was on a stream: from the record before its first there to the one after its last.
struct Stay {
    call: u64,
    stream: usize,
    from: u64,
    until: u64,
}

/// Watches the threads of the wanted calls while those are open.
struct Watcher {
    /// The call's index, by thread.
    watched: FxHashMap<ThreadKey, u64>,
    stays: Vec<Stay>,
    /// By stream: the time of its last record, and the stay that goes on there.
    streams: Vec<(u64, Option<usize>)>,
    /// Whether a record of a watched thread was on no stream.
    has_lost_track: bool,
}

impl Survey {
    /// Ids that no call has are passed over.
    pub fn new(capture: &Capture, code: &Code, triggers: &Triggers<'_>, ids: &[u64]) -> Self {
        let mut wanted: Vec<_> = ids.iter().filter_map(|id| id.checked_sub(1)).collect();
        wanted.sort_unstable_by(|a, b| b.cmp(a));
        wanted.dedup();
        let counted = triggers.count_without_pairing().filter(|_| capture.can_skip_epochs());
        let (mut schedule, mut pairing) =
            (Schedule::new(capture), Pairing::new(capture, code, triggers));
        let (mut watcher, mut calls) = (Watcher::new(capture), Vec::new());
        let (mut next, mut epoch) = (0, Epoch::default());
        while next < capture.epochs.len() {
            let mut number = next;
            if counted.is_some() && watcher.watched.is_empty() {
                let Some(&index) = wanted.last() else { break };
                number = number.max(capture.epochs.after_entries(index));
            }
            capture.epochs.read(&capture.data, number, &mut epoch);
            if number > next {
                pairing.skip_to(epoch.entries_before);
            }
            next = number + 1;
            schedule.pass(&epoch, |scheduled| {
                let index = pairing.started;
                let over = pairing.pass(scheduled);
                watcher.pass(scheduled);
                calls.extend(over.filter(|call| watcher.release(call)));
                if pairing.started > index && wanted.pop_if(|wanted| *wanted == index).is_some() {
                    watcher.watched.insert(scheduled.key, index);
                    watcher.pass(scheduled);
                }
            });
        }
        calls.extend(pairing.finish().filter(|call| watcher.release(call)));
        calls.sort_unstable_by_key(|call| call.index);
        Self {
            times: watcher.times_of(&calls, capture),
            calls,
            total: counted.unwrap_or(pairing.started),
        }
    }
}

impl Watcher {
    fn new(capture: &Capture) -> Self {
        let streams = vec![(0, None); capture.streams.len()];
        Self { watched: FxHashMap::default(), stays: Vec::new(), streams, has_lost_track: false }
    }

    fn pass(&mut self, Scheduled { record, key, stream, .. }: &Scheduled<'_>) {
        let call = if self.watched.is_empty() { None } else { self.watched.get(key).copied() };
        let Some(stream) = *stream else {
            self.has_lost_track |= call.is_some() && record.kind == RecordKind::Sample;
            return;
        };
        // The trace starts before this record and before the switch's, so it bounds nothing.
        if record.kind == RecordKind::ItraceStart {
            return;
        }
        let (last_time, going_on) = &mut self.streams[stream];
        if let Some(stay) = going_on.take_if(|stay| Some(self.stays[*stay].call) != call) {
            self.stays[stay].until = record.time;
        }
        if let (Some(call), None) = (call, &going_on) {
            *going_on = Some(self.stays.len());
            self.stays.push(Stay { call, stream, from: *last_time, until: u64::MAX });
        }
        *last_time = record.time;
    }

    /// Returns whether a call that is over was watched.
    fn release(&mut self, call: &Call) -> bool {
        let is_watched = self.watched.get(&call.thread()) == Some(&call.index);
        is_watched && self.watched.remove(&call.thread()).is_some()
    }

    /// A call may have run on any stream at any time, unless the records surely show each of its moves.
    fn times_of(&self, calls: &[Call], capture: &Capture) -> Times {
        let is_followed = |call: &Call| {
            capture.sideband.switching.is_recorded
                && !self.has_lost_track
                && !capture.losses.in_any_ring(call.start(), call.deadline)
        };
        let mut by_stream = vec![Vec::new(); self.streams.len()];
        for stay in &self.stays {
            let call = &calls[calls.partition_point(|call| call.index < stay.call)];
            by_stream[stay.stream]
                .push(stay.from.max(call.start())..=stay.until.min(call.deadline));
        }
        let others = calls.iter().filter(|call| !is_followed(call));
        Times {
            on_any_stream: others.map(|call| call.start()..=call.deadline).collect(),
            by_stream,
        }
    }
}
