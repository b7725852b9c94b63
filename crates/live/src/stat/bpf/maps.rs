//! The maps that the programs keep, and reading the results out of them.

use super::sys::{Map, MapKind, SharedArray};
use crate::stat::calls::{Abi, CallTable, NUMBER_LIMIT};
use crate::stat::plan::Plan;
use crate::stat::tally::{CallTally, Distribution, Row, RowKey, Sums, Tally};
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
    /// For each number a word for each ABI: 0, or the call's slot plus one.
    pub const SLOTS: usize = 5;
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
/// CPUs share tallies only where one for each would take more bytes than this.
const TALLY_BUDGET: usize = 64 << 20;

/// Who writes to a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    OneCpu,
    Shared,
}

pub struct Maps {
    pub control: SharedArray,
    /// For each CPU, the window of the thread that runs there, and then its task's address.
    pub running: Map,
    /// The windows of threads that block or are preempted, by the address of their task.
    pub parked: Map,
    /// A byte for each process id, set if the target started that process.
    pub descendants: Map,
    /// [`Sums`] and then each metric's [`Distribution`], for each slot of each shard.
    pub tallies: SharedArray,
    /// From a [`RowKey`] to its index in `rows`.
    pub row_indexes: Map,
    pub rows: SharedArray,
    /// One map of events for each counter.
    pub counters: Vec<Map>,
    /// One for each call, and a last for calibration.
    pub slots: usize,
    pub shards: usize,
    /// Whether several CPUs write to one shard.
    pub shard_access: Access,
    pub row_limit: usize,
    /// The rows before this one are for calibration.
    first_row: usize,
    metrics: usize,
}

impl Maps {
    pub fn new(plan: &Plan, cpu_limit: u32, counters: Vec<Map>) -> io::Result<Self> {
        let (metrics, slots) = (plan.metrics(), plan.calls.names().len() + 1);
        let tally_words = Sums::words(metrics) + metrics * Distribution::WORDS;
        let shards = (TALLY_BUDGET / (8 * tally_words * slots)).clamp(1, cpu_limit as usize);
        let row_limit = cpu_limit + if plan.split.is_any() { plan.max_rows } else { 0 };
        let window_size = 8 * window::words(metrics);
        Ok(Self {
            control: SharedArray::new(control::SLOTS + 2 * (NUMBER_LIMIT as usize + 1), 1)?,
            running: Map::new(MapKind::PerCpuArray, 4, window_size + 8, 1)?,
            parked: Map::new(MapKind::Hash, 8, window_size, PARKED_LIMIT)?,
            descendants: Map::new(MapKind::Array, 4, PID_LIMIT as usize, 1)?,
            tallies: SharedArray::new(tally_words, shards * slots)?,
            row_indexes: Map::new(MapKind::Hash, size_of::<RowKey>(), 8, row_limit)?,
            rows: SharedArray::new(row::SUMS + Sums::words(metrics), row_limit as usize)?,
            counters,
            slots,
            shards,
            shard_access: if shards < cpu_limit as usize { Access::Shared } else { Access::OneCpu },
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

    pub fn call_tally(&self, slot: usize) -> Option<CallTally> {
        let mut tally = None;
        for shard in 0..self.shards {
            let entry = self.tallies.entry(shard * self.slots + slot);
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
