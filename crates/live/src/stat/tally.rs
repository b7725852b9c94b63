//! What both methods add up. The BPF programs keep the same words in their maps.

use std::collections::BTreeMap;

/// A call is measured by its wall time, its time on a CPU, and then by each counter.
pub const WALL: usize = 0;
pub const ON_CPU: usize = 1;
pub const FIRST_COUNTER: usize = 2;

/// Values below 16 have a bucket each; above, each doubling has this many.
pub const STEPS: u64 = 8;
/// Enough for five hours in nanoseconds. Larger values share the last.
pub const BUCKETS: usize = 42 * STEPS as usize;

/// The totals of some calls.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sums(pub Vec<u64>);

impl Sums {
    /// Calls that began.
    pub const CALLS: usize = 0;
    pub const ERRORS: usize = 1;
    /// Calls that were seen from entry to exit. Only they are in the totals.
    pub const MEASURED: usize = 2;

    pub const fn total(metric: usize) -> usize {
        3 + 2 * metric
    }

    /// The time on a CPU during which a counter had to wait for its turn.
    pub const fn missed_ns(metric: usize) -> usize {
        Self::total(metric) + 1
    }

    pub const fn words(metrics: usize) -> usize {
        Self::total(metrics)
    }

    pub fn new(metrics: usize) -> Self {
        Self(vec![0; Self::words(metrics)])
    }

    pub fn add(&mut self, other: &[u64]) {
        self.0.iter_mut().zip(other).for_each(|(own, other)| *own = own.wrapping_add(*other));
    }

    fn subtract(&mut self, earlier: &Self) {
        self.0.iter_mut().zip(&earlier.0).for_each(|(own, old)| *own = own.wrapping_sub(*old));
    }

    pub fn add_call(&mut self, values: &[u64]) {
        self.0[Self::MEASURED] += 1;
        for (metric, value) in values.iter().enumerate() {
            self.0[Self::total(metric)] += value;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|&word| word == 0)
    }
}

/// How one metric is distributed over the calls. With each bucket's sum beside its count, a percentile
/// is exact wherever the calls in a bucket agree, as counts of instructions and faults often do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Distribution {
    /// Unknown for an interval.
    pub max: Option<u64>,
    /// Count and sum.
    buckets: Vec<[u64; 2]>,
}

/// How many calls had a value in a range, which includes both ends.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Bar {
    pub from: u64,
    pub to: u64,
    pub calls: u64,
}

impl Distribution {
    /// The maximum, then the buckets.
    pub const WORDS: usize = 1 + 2 * BUCKETS;

    fn new() -> Self {
        Self { max: Some(0), buckets: vec![[0; 2]; BUCKETS] }
    }

    pub fn add_value(&mut self, value: u64) {
        let [count, sum] = &mut self.buckets[bucket_of(value)];
        (*count, *sum, self.max) = (*count + 1, *sum + value, self.max.max(Some(value)));
    }

    pub fn add_words(&mut self, words: &[u64]) {
        self.max = self.max.max(Some(words[0]));
        let pairs = self.buckets.as_flattened_mut().iter_mut().zip(&words[1..]);
        pairs.for_each(|(own, other)| *own = own.wrapping_add(*other));
    }

    fn subtract(&mut self, earlier: &Self) {
        let pairs = self.buckets.as_flattened_mut().iter_mut().zip(earlier.buckets.as_flattened());
        pairs.for_each(|(own, old)| *own = own.wrapping_sub(*old));
    }

    /// The mean of the bucket that holds the call of this rank.
    pub fn percentile(&self, percent: u64) -> Option<u64> {
        let rank =
            (self.buckets.iter().map(|[count, _]| count).sum::<u64>() * percent).div_ceil(100);
        let mut passed = 0;
        let index = self.buckets.iter().position(|&[count, _]| {
            passed += count;
            passed >= rank.max(1)
        })?;
        let [count, sum] = self.buckets[index];
        // A running program may have added to one of the two only.
        Some((sum / count).clamp(lowest_in(index), highest_in(index)))
    }

    /// A bar for each bucket from the first that is used to the last. Neighbours are joined until
    /// at most `limit` are left.
    pub fn histogram(&self, limit: usize) -> Vec<Bar> {
        let used = || (0..BUCKETS).filter(|&index| self.buckets[index][0] > 0);
        let Some((first, last)) = used().next().zip(used().next_back()) else { return Vec::new() };
        let fits = |width: &usize| last / width - first / width < limit;
        let width = (0..).map(|power| 1 << power).find(fits).unwrap_or(1);
        let bar = |bar: usize| {
            let (start, end) = (bar * width, ((bar + 1) * width).min(BUCKETS));
            let count = self.buckets[start..end].iter().map(|[count, _]| count).sum();
            Bar { from: lowest_in(start), to: highest_in(end - 1), calls: count }
        };
        (first / width..=last / width).map(bar).collect()
    }
}

fn bucket_of(value: u64) -> usize {
    let shift = (value | STEPS).ilog2() - STEPS.ilog2();
    ((u64::from(shift) * STEPS + (value >> shift)) as usize).min(BUCKETS - 1)
}

fn lowest_in(bucket: usize) -> u64 {
    let shift = (bucket as u64 / STEPS).saturating_sub(1);
    (bucket as u64 - shift * STEPS) << shift
}

fn highest_in(bucket: usize) -> u64 {
    if bucket + 1 < BUCKETS { lowest_in(bucket + 1) - 1 } else { u64::MAX }
}

/// All calls of one name.
#[derive(Clone, Debug)]
pub struct CallTally {
    pub sums: Sums,
    pub distributions: Vec<Distribution>,
}

impl CallTally {
    pub fn new(metrics: usize) -> Self {
        Self { sums: Sums::new(metrics), distributions: vec![Distribution::new(); metrics] }
    }
}

/// Whose calls a row holds. What the rows are not split by is 0.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
pub struct RowKey {
    pub slot: u32,
    pub cpu: u32,
    pub pid: u32,
    pub tid: u32,
}

/// A task's name as the kernel keeps it.
pub type Comm = [u8; 16];

#[derive(Clone, Debug)]
pub struct Row {
    pub comm: Comm,
    pub sums: Sums,
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// By slot.
    pub calls: BTreeMap<usize, CallTally>,
    /// Empty unless the calls are split by thread, process or CPU.
    pub rows: BTreeMap<RowKey, Row>,
}

impl Tally {
    pub fn since(&self, earlier: &Self) -> Self {
        let mut change = self.clone();
        for (slot, call) in &mut change.calls {
            call.distributions.iter_mut().for_each(|distribution| distribution.max = None);
            if let Some(old) = earlier.calls.get(slot) {
                call.sums.subtract(&old.sums);
                call.distributions
                    .iter_mut()
                    .zip(&old.distributions)
                    .for_each(|(own, old)| own.subtract(old));
            }
        }
        for (key, row) in &mut change.rows {
            if let Some(old) = earlier.rows.get(key) {
                row.sums.subtract(&old.sums);
            }
        }
        change.calls.retain(|_, call| !call.sums.is_empty());
        change.rows.retain(|_, row| !row.sums.is_empty());
        change
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_lie_within_an_eighth_of_those_of_the_sorted_values() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            let mut values: Vec<_> =
                (0..300).map(|_| random.u64(..) >> random.u32(21..64)).collect();
            let mut distribution = Distribution::new();
            values.iter().for_each(|&value| distribution.add_value(value));
            values.sort_unstable();
            for percent in [1, 50, 90, 99] {
                let exact = values[3 * percent as usize - 1];
                assert!(distribution.percentile(percent).unwrap().abs_diff(exact) <= exact / 8);
            }
            for Bar { from: low, to: high, calls: count } in distribution.histogram(12) {
                assert_eq!(
                    values.iter().filter(|v| (low..=high).contains(v)).count() as u64,
                    count
                );
            }
            assert!(distribution.histogram(12).len() <= 12);
        }
    }

    #[test]
    fn equal_calls_give_an_exact_percentile() {
        let mut distribution = Distribution::new();
        assert_eq!(distribution.percentile(50), None);
        [161, 161, 161, 3361].into_iter().for_each(|value| distribution.add_value(value));
        assert_eq!(
            [distribution.percentile(50), distribution.percentile(99)],
            [Some(161), Some(3361)]
        );
    }
}
