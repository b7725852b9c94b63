//! The maps that the programs keep, and reading the results out of them.

use super::sys::{Map, MapKind, SharedArray};
use crate::stat::calls::{Abi, CallTable, NUMBER_LIMIT};
use crate::stat::plan::Plan;
use crate::stat::tally::{CallTally, Distribution, Row, RowKey, Sums, Tally};
use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

/// The words of the control map.
pub mod control {
    /// Nonzero while calls are counted.
    pub const RUNNING: usize = 0;
    /// Nonzero while we count our own calls, and no others, to measure the probes.
    pub const CALIBRATING: usize = 1;
    /// Nonzero until the command's exec has succeeded.
    pub const AWAITING_EXEC: usize = 2;
    pub const ROWS_TAKEN: usize = 3;
    /// Calls that were given up because the map of parked windows was full.
    pub const UNPARKED: usize = 4;
    /// Calls that seccomp refused.
    pub const REFUSED: usize = 5;
    pub const TALLIES_TAKEN: usize = 6;
    /// For each number a word for each ABI: 0, or the call's slot plus one.
    pub const SLOTS: usize = 7;
}

/// The words of a window: the call that a thread is in.
pub mod window {
    /// 0 outside a call, or else its slot plus one.
    pub const SLOT: usize = 0;
    /// 0, or the index of its row plus one.
    pub const ROW: usize = 1;

    /// A reading is subtracted from this word when the call starts to run and added when it stops,
    /// so that the word ends as the sum of the differences.
    pub const fn value(metric: usize) -> usize {
        2 + 2 * metric
    }

    pub const fn missed_ns(metric: usize) -> usize {
        value(metric) + 1
    }

    pub const fn words(metrics: usize) -> usize {
        value(metrics)
    }
}

/// The words of a row.
pub mod row {
    pub const KEY: usize = 0;
    pub const COMM: usize = 2;
    pub const SUMS: usize = 4;
}

/// The kernel's own bound on process ids.
pub const PID_LIMIT: i32 = 4 << 20;
/// How many threads can be off their CPU in a counted call at once.
pub const PARKED_LIMIT: u32 = 32_768;
/// The bytes for the tallies that belong to one CPU: so many for each CPU, and at least this.
const TALLY_BYTES_PER_CPU: usize = 2 << 20;
const MIN_TALLY_BYTES: usize = 64 << 20;

/// Who writes to a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    OneCpu,
    Shared,
}

/// Hands out the tallies where one for each CPU and slot would take too much memory, as with
/// `-s all` on many CPUs. Most of those would stay empty, so a CPU takes one at its first call of a
/// kind. The first entries, one for each slot, are shared by the CPUs that come too late.
pub struct Pool {
    /// For each CPU and slot: 0, or the index of its tally plus one.
    pub indexes: SharedArray,
    /// How many tallies there are, the shared ones included.
    pub size: usize,
}

pub struct Maps {
    pub control: SharedArray,
    /// For each CPU, the window of the thread that runs there, then its task's address, whether
    /// that task has left a call since it came, and whether it is in one that is not counted.
    pub running: Map,
    /// The windows of threads that block or are preempted, by the address of their task.
    pub parked: Map,
    /// A byte for each process id, set if the target started that process.
    pub descendants: Map,
    /// Each entry has [`Sums`] and then each metric's [`Distribution`]. Without a `pool`, there is
    /// one for each CPU and slot.
    pub tallies: SharedArray,
    pub pool: Option<Pool>,
    /// From a [`RowKey`] to its index in `rows`.
    pub row_indexes: Map,
    pub rows: SharedArray,
    /// One map of events for each counter.
    pub counters: Vec<Map>,
    /// One for each call, and a last for calibration.
    pub slots: usize,
    cpu_limit: usize,
    pub row_limit: usize,
    /// The rows before this one are for calibration.
    first_row: usize,
    metrics: usize,
}

impl Maps {
    pub fn new(plan: &Plan, cpu_limit: u32, counters: Vec<Map>) -> io::Result<Self> {
        let (metrics, slots) = (plan.metrics(), plan.calls.names().len() + 1);
        let tally_words = Sums::words(metrics) + metrics * Distribution::WORDS;
        let pairs = cpu_limit as usize * slots;
        let affordable =
            MIN_TALLY_BYTES.max(plan.cpus.len() * TALLY_BYTES_PER_CPU) / (8 * tally_words);
        let mut pool = None;
        if pairs > affordable {
            pool = Some(Pool { indexes: SharedArray::new(1, pairs)?, size: slots + affordable });
        }
        let row_limit = cpu_limit + if plan.split.is_any() { plan.max_rows } else { 0 };
        let window_size = 8 * window::words(metrics);
        Ok(Self {
            control: SharedArray::new(control::SLOTS + 2 * (NUMBER_LIMIT as usize + 1), 1)?,
            running: Map::new(MapKind::PerCpuArray, 4, window_size + 24, 1)?,
            parked: Map::new(MapKind::Hash, 8, window_size, PARKED_LIMIT)?,
            descendants: Map::new(MapKind::Array, 4, PID_LIMIT as usize, 1)?,
            tallies: SharedArray::new(tally_words, pool.as_ref().map_or(pairs, |pool| pool.size))?,
            pool,
            row_indexes: Map::new(MapKind::Hash, size_of::<RowKey>(), 8, row_limit)?,
            rows: SharedArray::new(row::SUMS + Sums::words(metrics), row_limit as usize)?,
            counters,
            slots,
            cpu_limit: cpu_limit as usize,
            row_limit: row_limit as usize,
            first_row: cpu_limit as usize,
            metrics,
        })
    }

    pub fn get(&self, word: usize) -> u64 {
        self.control.entry(0)[word].load(Relaxed)
    }

    pub fn set(&self, word: usize) {
        self.control.entry(0)[word].store(1, SeqCst);
    }

    pub fn clear(&self, word: usize) {
        self.control.entry(0)[word].store(0, SeqCst);
    }

    pub fn end_calibration(&self) {
        self.clear(control::RUNNING);
        self.clear(control::CALIBRATING);
        self.control.entry(0)[control::ROWS_TAKEN].store(self.first_row as u64, Relaxed);
    }

    pub fn calibration_slot(&self) -> usize {
        self.slots - 1
    }

    /// Tells the programs which calls to count, in the slots from `first_slot` on.
    pub fn choose(&self, calls: &CallTable, first_slot: usize) {
        let table = &self.control.entry(0)[control::SLOTS..];
        for (words, number) in table.chunks(2).zip(0..) {
            for (word, abi) in words.iter().zip([Abi::X64, Abi::I386]) {
                let slot = calls.slot(number, abi).map_or(0, |slot| first_slot + slot + 1);
                word.store(slot as u64, Relaxed);
            }
        }
    }

    pub fn tally_access(&self) -> Access {
        if self.pool.is_some() { Access::Shared } else { Access::OneCpu }
    }

    /// The indexes of a slot's tallies.
    fn tallies_of(&self, slot: usize) -> BTreeSet<usize> {
        let pairs = (0..self.cpu_limit).map(|cpu| cpu * self.slots + slot);
        let Some(pool) = &self.pool else { return pairs.collect() };
        let index_of = |pair| (pool.indexes.entry(pair)[0].load(Relaxed) as usize).checked_sub(1);
        pairs.filter_map(index_of).collect()
    }

    pub fn call_tally(&self, slot: usize) -> Option<CallTally> {
        let mut tally = None;
        for index in self.tallies_of(slot) {
            let entry = self.tallies.entry(index);
            let (sums, distributions) = entry.split_at(Sums::words(self.metrics));
            let sums = Sums(copy(sums));
            if !sums.is_empty() {
                let tally = tally.get_or_insert_with(|| CallTally::new(self.metrics));
                tally.sums.add(&sums.0);
                for (distribution, words) in
                    tally.distributions.iter_mut().zip(distributions.chunks(Distribution::WORDS))
                {
                    distribution.add_words(&copy(words));
                }
            }
        }
        tally
    }

    pub fn tally(&self) -> Tally {
        let counted = |slot| Some((slot, self.call_tally(slot)?));
        let mut tally = Tally::default();
        tally.calls.extend((0..self.calibration_slot()).filter_map(counted));
        for index in self.first_row..self.row_limit.min(self.get(control::ROWS_TAKEN) as usize) {
            let entry = self.rows.entry(index);
            // A row is whole once it has a call.
            if entry[row::SUMS + Sums::CALLS].load(Acquire) == 0 {
                continue;
            }
            let words = copy(entry);
            let key = bytemuck::cast([words[row::KEY], words[row::KEY + 1]]);
            let comm = bytemuck::cast([words[row::COMM], words[row::COMM + 1]]);
            // Two CPUs that meet a new key at once each take a row for it.
            let row = tally.rows.entry(key).or_insert(Row { comm, sums: Sums::new(self.metrics) });
            row.sums.add(&words[row::SUMS..]);
        }
        tally
    }
}

fn copy(words: &[AtomicU64]) -> Vec<u64> {
    words.iter().map(|word| word.load(Relaxed)).collect()
}
