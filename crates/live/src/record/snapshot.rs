//! The flight recorder: the hardware overwrites its buffer, and the samples wait in memory beside it.

use super::calls::Edge;
use super::round::{Mark, Round};
use crate::linux::ring::{Parts, Ring};
use ptslice_clock::tsc::TscConversion;
use ptslice_perf::packet::first_tsc;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

pub struct Backlog {
    rounds: VecDeque<Round>,
    size: usize,
    limit: usize,
}

impl Backlog {
    /// Holds the samples for trace buffers of `trace_bytes` in all. A call's samples are seldom
    /// larger than its trace, so the backlog reaches further back than the buffers do.
    pub fn new(trace_bytes: usize) -> Self {
        Self { rounds: VecDeque::new(), size: 0, limit: (4 * trace_bytes).max(1 << 20) }
    }

    pub fn push(&mut self, round: Round) {
        if round.size() == 0 {
            return;
        }
        // Before the push, so that the newest round stays whatever its size.
        while self.size > self.limit
            && let Some(oldest) = self.rounds.pop_front()
        {
            self.size -= oldest.size();
        }
        self.size += round.size();
        self.rounds.push_back(round);
    }

    /// The rounds, without the windows that ended before their ring's trace begins.
    pub fn since(mut self, beginnings: &[u64]) -> VecDeque<Round> {
        let is_early = |mark: &Mark| mark.origin.time < beginnings[mark.ring];
        let mut last_early = FxHashMap::default();
        for mark in self.rounds.iter().flat_map(Round::marks).filter(|mark| is_early(mark)) {
            let last = last_early.entry(mark.origin.tid).or_default();
            *last = mark.origin.time.max(*last);
        }
        for round in &mut self.rounds {
            round.retain(|mark| {
                mark.edge != Edge::Start
                    || !is_early(mark)
                    || last_early[&mark.origin.tid] == mark.origin.time
            });
        }
        self.rounds
    }
}

/// What is left in a ring's AUX area after its events have stopped.
pub struct LastTrace<'a> {
    pub parts: Parts<'a>,
    /// Where it starts in the stream, or 0 if nothing was overwritten.
    pub offset: u64,
}

impl<'a> LastTrace<'a> {
    pub fn of(ring: &'a Ring) -> Self {
        // The buffer starts out zeroed, and a trace is never all padding.
        let parts = ring
            .aux_snapshot()
            .map(|part| if part.iter().all(|&byte| byte == 0) { &[] } else { part });
        let size = ring.aux_snapshot().iter().map(|part| part.len() as u64).sum::<u64>();
        let wrapped = parts.iter().map(|part| part.len() as u64).sum::<u64>() == size;
        Self { parts, offset: if wrapped { size + ring.aux_head() % size.max(1) } else { 0 } }
    }

    /// The time from which it can be decoded; 0 if that is its start or unknown.
    pub fn beginning(&self, time: Option<TscConversion>, now: u64) -> u64 {
        match time {
            Some(time) if self.offset != 0 => {
                first_tsc(&self.parts.concat(), now).map_or(0, |tsc| time.perf_time(tsc))
            }
            _ => 0,
        }
    }
}
