//! When records went missing, and whose they can have been.

use ptslice_perf::pairing::ThreadKey;
use rustc_hash::FxHashMap;

/// The buffer that a record was written to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Ring {
    Cpu(u32),
    Thread(u32),
    /// It isn't known, or the loss concerns all threads.
    Any,
}

/// The time between the last record that a ring kept and the next.
#[derive(Clone, Copy)]
pub(crate) struct Loss {
    pub ring: Ring,
    pub from: u64,
    pub until: u64,
}

/// A thread was switched in on a CPU, or out.
pub(crate) struct Placement {
    pub thread: ThreadKey,
    pub time: u64,
    pub cpu: Option<u32>,
}

#[derive(Default)]
pub(crate) struct Losses {
    by_ring: FxHashMap<Ring, Spans>,
    on_any_cpu: Spans,
    anywhere: Spans,
    /// In time order. Empty if switches were not recorded.
    placements: FxHashMap<ThreadKey, Vec<Placement>>,
}

/// In time order, and without overlaps.
#[derive(Default)]
struct Spans(Vec<Loss>);

impl Spans {
    /// Losses must come in order of start.
    fn add(&mut self, loss: Loss) {
        match self.0.last_mut() {
            Some(last) if loss.from <= last.until => last.until = last.until.max(loss.until),
            _ => self.0.push(loss),
        }
    }

    fn overlap(&self, from: u64, until: u64) -> bool {
        let next = self.0.partition_point(|loss| loss.until < from);
        self.0.get(next).is_some_and(|loss| loss.from < until)
    }
}

impl Losses {
    /// `placements` are in time order.
    pub fn new(mut all: Vec<Loss>, placements: impl Iterator<Item = Placement>) -> Self {
        let mut losses = Self::default();
        if all.is_empty() {
            return losses;
        }
        all.sort_by_key(|loss| loss.from);
        for loss in all {
            losses.by_ring.entry(loss.ring).or_default().add(loss);
            losses.anywhere.add(loss);
            if matches!(loss.ring, Ring::Cpu(_)) {
                losses.on_any_cpu.add(loss);
            }
        }
        for placement in placements {
            let known = losses.placements.get(&placement.thread).map_or(&[][..], Vec::as_slice);
            // Where a thread was doesn't matter while nothing was lost.
            let replaces_last = matches!(known, [.., before, _] if !losses.in_any_ring(before.time, placement.time));
            let known = losses.placements.entry(placement.thread).or_default();
            known.pop_if(|_| replaces_last);
            known.push(placement);
        }
        losses
    }

    pub fn in_any_ring(&self, from: u64, until: u64) -> bool {
        self.anywhere.overlap(from, until)
    }

    /// Whether a ring lost records between two times.
    pub fn in_ring(&self, ring: Ring, from: u64, until: u64) -> bool {
        if self.by_ring.is_empty() {
            return false;
        }
        let has_loss =
            |ring| self.by_ring.get(&ring).is_some_and(|spans| spans.overlap(from, until));
        has_loss(ring) || has_loss(Ring::Any)
    }

    /// Whether a record of a thread can be missing between the time at which it was seen, and `until`.
    /// While it is known to run on one CPU, the others' losses don't concern it. While it seems to
    /// sleep, it may have run on any.
    #[inline]
    pub fn can_touch(&self, seen: Placement, tid: u32, until: u64) -> bool {
        if self.by_ring.is_empty() {
            return false;
        } else if self.in_ring(Ring::Thread(tid), seen.time, until) {
            return true;
        }
        let on_cpu = |cpu: Option<u32>, from, until| match cpu {
            Some(cpu) if !self.placements.is_empty() => self.in_ring(Ring::Cpu(cpu), from, until),
            _ => self.on_any_cpu.overlap(from, until),
        };
        let all = self.placements.get(&seen.thread).map_or(&[][..], Vec::as_slice);
        let later = &all[all.partition_point(|each| each.time <= seen.time)..];
        let mut last = &seen;
        for next in later.iter().take_while(|next| next.time < until) {
            if on_cpu(last.cpu, last.time, next.time) {
                return true;
            }
            last = next;
        }
        on_cpu(last.cpu, last.time, until)
    }
}
