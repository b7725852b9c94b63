//! Finds the calls that start in a slice, and tells those that it can fold from the others.

use super::call::Call;
use super::pairing::Pairing;
use super::triggers::Triggers;
use crate::capture::Capture;
use crate::capture::epochs::Epoch;
use crate::capture::schedule::{RecordKind, Schedule, Scheduled};
use crate::code::Code;
use ptslice_perf::pairing::ThreadKey;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// So many epochs after a slice are read for the ends of its calls.
const MARGIN: usize = 2;

pub(crate) struct SliceCalls {
    /// In order of start.
    pub calls: Vec<Call>,
    /// The ids of those that last longer, or that ran where the slice has no packets.
    pub deferred: Vec<u64>,
    /// The slice's end, or that of its last call.
    pub last_time: u64,
}

/// A call of the slice that is not over.
struct Running {
    index: u64,
    start: u64,
    is_traced: bool,
}

impl SliceCalls {
    /// `traced_from` has the time from which the slice has each stream's packets.
    pub fn new(
        capture: &Capture,
        code: &Code,
        triggers: &Triggers<'_>,
        epochs: Range<usize>,
        traced_from: &[u64],
    ) -> Self {
        let (mut schedule, mut pairing) =
            (Schedule::new(capture), Pairing::new(capture, code, triggers));
        let last_time = capture.epochs.start_of(epochs.end).unwrap_or(u64::MAX);
        let mut found = Self { calls: Vec::new(), deferred: Vec::new(), last_time };
        let (mut running, mut epoch) =
            (FxHashMap::<ThreadKey, Running>::default(), Epoch::default());
        for number in epochs.start..capture.epochs.len().min(epochs.end + MARGIN) {
            let is_own = epochs.contains(&number);
            if !is_own && running.is_empty() {
                break;
            }
            capture.epochs.read(&capture.data, number, &mut epoch);
            if number == epochs.start {
                pairing.skip_to(epoch.entries_before);
            }
            schedule.pass(&epoch, |scheduled| {
                let (index, key) = (pairing.started, scheduled.key);
                if let Some(call) = pairing.pass(scheduled)
                    && let Some(mut over) = running.remove(&key)
                {
                    over.pass(scheduled, traced_from);
                    found.add(call, &over);
                }
                if pairing.started > index && is_own {
                    let start = scheduled.record.time;
                    running.insert(key, Running { index, start, is_traced: true });
                }
                running.get_mut(&key).into_iter().for_each(|it| it.pass(scheduled, traced_from));
            });
        }
        found.deferred.extend(running.values().map(|call| call.index + 1));
        found.calls.sort_unstable_by_key(|call| call.index);
        found
    }

    fn add(&mut self, call: Call, running: &Running) {
        if running.is_traced {
            self.last_time = self.last_time.max(call.deadline);
            self.calls.push(call);
        } else {
            self.deferred.push(running.index + 1);
        }
    }
}

impl Running {
    fn pass(&mut self, Scheduled { record, stream, .. }: &Scheduled<'_>, traced_from: &[u64]) {
        self.is_traced &= match *stream {
            Some(stream) => traced_from[stream] <= self.start,
            None => record.kind != RecordKind::Sample,
        };
    }
}
