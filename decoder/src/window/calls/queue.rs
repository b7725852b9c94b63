//! Hands out all calls in order of start, each with its end, without holding them all.

use super::call::Call;
use super::pairing::Pairing;
use crate::capture::Capture;
use crate::capture::epochs::{Epoch, Epochs};
use crate::capture::schedule::{Schedule, Scheduled};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// A call is long if it is not over so many epochs after its own.
pub(super) fn patience(epochs: &Epochs) -> usize {
    (epochs.len() / 16).clamp(1, 8)
}

pub(super) struct CallQueue<'a> {
    pairing: Pairing<'a>,
    /// The calls that have started and were not taken yet.
    started: VecDeque<Started>,
    /// Reads ahead for the end of a long call, so that the calls in between need not be kept.
    scout: Option<Scout<'a>>,
    /// What it has found, by index.
    long_calls: FxHashMap<u64, Call>,
}

struct Started {
    time: u64,
    /// Once it is over.
    call: Option<Call>,
}

struct Scout<'a> {
    schedule: Schedule<'a>,
    pairing: Pairing<'a>,
    next_epoch: usize,
    epoch: Epoch,
}

impl<'a> CallQueue<'a> {
    pub fn new(pairing: Pairing<'a>) -> Self {
        Self { pairing, started: VecDeque::new(), scout: None, long_calls: FxHashMap::default() }
    }

    #[inline]
    pub fn pass(&mut self, scheduled: &Scheduled<'_>) {
        let before = self.pairing.started;
        let over = self.pairing.pass(scheduled);
        if self.pairing.started > before {
            self.started.push_back(Started { time: scheduled.record.time, call: None });
        }
        if let Some(call) = over {
            self.keep(call);
        }
    }

    /// Is called after the last record.
    pub fn finish(&mut self) {
        for call in self.pairing.finish().collect::<Vec<_>>() {
            self.keep(call);
        }
    }

    #[inline]
    fn keep(&mut self, call: Call) {
        if !self.long_calls.is_empty() {
            self.long_calls.remove(&call.index);
        }
        // A long call may have been taken already.
        if let Some(place) = call.index.checked_sub(self.first_index()) {
            self.started[place as usize].call = Some(call);
        }
    }

    fn first_index(&self) -> u64 {
        self.pairing.started - self.started.len() as u64
    }

    /// When the next call starts, and whether it is over in the records so far.
    pub fn peek(&self) -> Option<(u64, bool)> {
        self.started.front().map(|first| (first.time, first.call.is_some()))
    }

    /// Takes the next call. It must be over or long.
    /// `schedule` has got to `next_epoch`.
    pub fn take(
        &mut self,
        capture: &Capture,
        schedule: &Schedule<'a>,
        next_epoch: usize,
    ) -> Option<Call> {
        let index = self.first_index();
        if let Some(call) = self.started.pop_front()?.call {
            return Some(call);
        }
        if self.scout.as_ref().is_none_or(|scout| scout.next_epoch < next_epoch) {
            let (schedule, pairing) = (schedule.clone(), self.pairing.clone());
            self.scout = Some(Scout { schedule, pairing, next_epoch, epoch: Epoch::default() });
        }
        let scout = self.scout.as_mut()?;
        while !self.long_calls.contains_key(&index) && scout.next_epoch < capture.epochs.len() {
            scout.read_epoch(capture, &mut self.long_calls);
        }
        self.long_calls.remove(&index)
    }
}

impl Scout<'_> {
    /// Keeps the long calls that are over in it.
    fn read_epoch(&mut self, capture: &Capture, long_calls: &mut FxHashMap<u64, Call>) {
        let Self { schedule, pairing, next_epoch, epoch } = self;
        let recent = capture
            .epochs
            .start_of(next_epoch.saturating_sub(patience(&capture.epochs)))
            .unwrap_or(0);
        capture.epochs.read(&capture.data, *next_epoch, epoch);
        *next_epoch += 1;
        schedule.pass(epoch, |scheduled| {
            if let Some(call) = pairing.pass(scheduled).filter(|call| call.start() < recent) {
                long_calls.insert(call.index, call);
            }
        });
        if *next_epoch == capture.epochs.len() {
            long_calls.extend(pairing.finish().map(|call| (call.index, call)));
        }
    }
}
