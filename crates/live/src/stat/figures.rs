//! From the sums to the figures that every format shows.

use super::collector::Cost;
use super::events::Counter;
use super::plan::Plan;
use super::settings::Method;
use super::tally::{Distribution, FIRST_COUNTER, ON_CPU, Sums, Tally};
use std::cmp::Reverse;

const PERCENTILES: [u64; 3] = [50, 90, 99];
/// The names of what [`Line::ranks`] returns.
pub const RANK_NAMES: [&str; 4] = ["p50", "p90", "p99", "max"];

/// The key in JSON and CSV, the event above the line and the one below, and how it is shown.
const RATIOS: [(&str, &str, &str, Unit); 9] = [
    ("ipc", "instructions", "cycles", Unit::Per("cycle")),
    ("cache_miss_rate", "cache-misses", "cache-references", Unit::PercentOf("references")),
    ("branch_miss_rate", "branch-misses", "branches", Unit::PercentOf("branches")),
    ("l1d_miss_rate", "L1-dcache-load-misses", "L1-dcache-loads", Unit::PercentOf("loads")),
    ("l1i_miss_rate", "L1-icache-load-misses", "L1-icache-loads", Unit::PercentOf("loads")),
    ("llc_miss_rate", "LLC-load-misses", "LLC-loads", Unit::PercentOf("loads")),
    ("dtlb_miss_rate", "dTLB-load-misses", "dTLB-loads", Unit::PercentOf("loads")),
    ("cache_misses_per_instruction", "cache-misses", "instructions", Unit::PerThousandInstructions),
    (
        "branch_misses_per_instruction",
        "branch-misses",
        "instructions",
        Unit::PerThousandInstructions,
    ),
];

/// What stays the same from the first interval to the end.
#[derive(Clone, Debug)]
pub struct Setup {
    pub plan: Plan,
    pub method: Method,
    pub cost: Cost,
    pub emulated: bool,
    /// The metric whose histogram is wanted.
    pub histogram: Option<usize>,
}

/// The calls of one name: all of them, or those of one thread, process or CPU.
pub struct Line<'a> {
    pub name: &'a str,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub cpu: Option<u32>,
    pub comm: Option<String>,
    sums: Sums,
    /// By metric. Empty unless the line holds all calls of its name.
    pub distributions: &'a [Distribution],
}

/// One metric divided by another.
pub struct Ratio {
    pub key: String,
    pub numerator: usize,
    pub denominator: usize,
    pub unit: Unit,
}

#[derive(Clone, Copy)]
pub enum Unit {
    Per(&'static str),
    PercentOf(&'static str),
    PerThousandInstructions,
}

impl Setup {
    /// What makes some of the figures less than exact.
    pub fn doubts(&self, tally: &Tally) -> Vec<String> {
        let mut all = Line::empty("", &self.plan);
        tally.calls.values().for_each(|call| all.sums.add(&call.sums.0));
        let mut doubts = Vec::new();
        for (counter, metric) in self.counters() {
            let name = &counter.name;
            if let Some(share) = all.counted_share(metric) {
                doubts.push(format!(
                    "{name} took turns with other events and counted {:.0}% of the time: its totals are \
                     estimates, and its percentiles cover only calls that it saw whole",
                    100.0 * share
                ));
            }
            let blind =
                self.plan.cpus.iter().filter(|&&cpu| counter.attr_on(cpu).is_none()).count();
            if blind > 0 {
                doubts.push(format!(
                    "{name} counts nothing on {blind} of {} CPUs",
                    self.plan.cpus.len()
                ));
            }
            if counter.variants.iter().all(|variant| variant.attr.exclude_kernel() == 1) {
                doubts.push(format!("{name} leaves out the kernel, where a system call runs"));
            }
        }
        let in_rows: u64 = tally.rows.values().map(|row| row.sums.0[Sums::CALLS]).sum();
        if self.plan.split.is_any() && all.calls() > in_rows {
            doubts.push(format!(
                "the table of {} rows is full: {} calls are in the totals but in no row; raise --max-rows",
                self.plan.max_rows,
                all.calls() - in_rows
            ));
        }
        doubts
    }

    /// Whether a metric is in nanoseconds.
    pub fn is_time(&self, metric: usize) -> bool {
        metric.checked_sub(FIRST_COUNTER).is_none_or(|index| self.plan.counters[index].is_clock())
    }

    /// An emulator's times say nothing about any real machine.
    pub fn is_meaningful(&self, metric: usize) -> bool {
        !(self.emulated && self.is_time(metric))
    }

    /// By time on a CPU. In a guest, by the first event that is no time, or else by calls.
    fn busiest_first<'a>(&self, mut lines: Vec<Line<'a>>) -> Vec<Line<'a>> {
        let weight = (ON_CPU..self.plan.metrics()).find(|&metric| self.is_meaningful(metric));
        lines.sort_by_key(|line| {
            Reverse((weight.and_then(|metric| line.total(metric)), line.calls()))
        });
        lines
    }

    /// Each event that is counted, with its metric.
    pub fn counters(&self) -> impl Iterator<Item = (&Counter, usize)> {
        self.plan.counters.iter().zip(FIRST_COUNTER..)
    }

    /// A line for each name, the busiest first. A call that was named has one even if it never ran.
    pub fn totals<'a>(&'a self, tally: &'a Tally) -> Vec<Line<'a>> {
        let line = |(slot, name): (usize, &'a String)| match tally.calls.get(&slot) {
            Some(call) => Some(Line {
                sums: call.sums.clone(),
                distributions: &call.distributions,
                ..Line::empty(name, &self.plan)
            }),
            None => (!self.plan.calls.is_all).then(|| Line::empty(name, &self.plan)),
        };
        self.busiest_first(self.plan.calls.names().iter().enumerate().filter_map(line).collect())
    }

    /// The lines as the user wants them split.
    pub fn rows<'a>(&'a self, tally: &'a Tally) -> Vec<Line<'a>> {
        let split = self.plan.split;
        if !split.is_any() {
            return self.totals(tally);
        }
        let lines = tally.rows.iter().filter_map(|(key, row)| {
            let comm = row.comm.split(|&byte| byte == 0).next().unwrap_or_default();
            Some(Line {
                name: self.plan.calls.names().get(key.slot as usize)?,
                pid: split.process.then_some(key.pid),
                tid: split.thread.then_some(key.tid),
                cpu: split.cpu.then_some(key.cpu),
                comm: split.process.then(|| String::from_utf8_lossy(comm).into_owned()),
                sums: row.sums.clone(),
                distributions: &[],
            })
        });
        self.busiest_first(lines.collect())
    }

    /// Those that the events allow. Both events must count the same code on the same CPUs.
    pub fn ratios(&self) -> Vec<Ratio> {
        let mut ratios = Vec::new();
        for (key, above, below, unit) in RATIOS {
            for (counter, metric) in self.counters() {
                let Some(pmu) =
                    counter.base.strip_suffix(above).filter(|p| p.is_empty() || p.ends_with('/'))
                else {
                    continue;
                };
                let same_cpus = |other: &Counter| other.variants.len() == counter.variants.len();
                let other = self.counters().find(|(other, _)| {
                    other.base == format!("{pmu}{below}")
                        && other.modifiers == counter.modifiers
                        && same_cpus(other)
                });
                let Some((_, denominator)) = other else { continue };
                let is_taken = ratios.iter().any(|ratio: &Ratio| ratio.key == key);
                let key = if is_taken { format!("{key} {}", counter.name) } else { key.to_owned() };
                ratios.push(Ratio { key, numerator: metric, denominator, unit });
            }
        }
        ratios
    }
}

impl<'a> Line<'a> {
    fn empty(name: &'a str, plan: &Plan) -> Self {
        let sums = Sums::new(plan.metrics());
        Self { name, pid: None, tid: None, cpu: None, comm: None, sums, distributions: &[] }
    }

    pub fn calls(&self) -> u64 {
        self.sums.0[Sums::CALLS]
    }

    pub fn errors(&self) -> u64 {
        self.sums.0[Sums::ERRORS]
    }

    pub fn measured(&self) -> u64 {
        self.sums.0[Sums::MEASURED]
    }

    /// The share of the calls' time on a CPU in which the counter ran, unless that was all of it.
    pub fn counted_share(&self, metric: usize) -> Option<f64> {
        let (missed, on_cpu) =
            (self.sums.0[Sums::missed_ns(metric)], self.sums.0[Sums::total(ON_CPU)]);
        (missed > 0).then(|| (1.0 - missed as f64 / on_cpu as f64).max(0.0))
    }

    /// Scaled up if the counter took turns. Unknown if it hardly ran, or no call came to its end.
    pub fn total(&self, metric: usize) -> Option<u64> {
        let counted = self.sums.0[Sums::total(metric)];
        match self.counted_share(metric) {
            None => (self.measured() > 0 || self.calls() == 0).then_some(counted),
            Some(share) => (share >= 0.05).then(|| (counted as f64 / share).round() as u64),
        }
    }

    pub fn mean(&self, metric: usize) -> Option<f64> {
        if self.measured() == 0 {
            return None;
        }
        Some(self.total(metric)? as f64 / self.measured() as f64)
    }

    /// Each of [`PERCENTILES`], then the maximum.
    pub fn ranks(&self, metric: usize) -> [Option<u64>; 4] {
        let Some(distribution) = self.distributions.get(metric) else { return [None; 4] };
        let [median, high, highest] = PERCENTILES.map(|percent| distribution.percentile(percent));
        [median, high, highest, median.and(distribution.max)]
    }

    pub fn ratio(&self, ratio: &Ratio) -> Option<f64> {
        let [above, below] = [ratio.numerator, ratio.denominator].map(|metric| self.total(metric));
        Some(above? as f64 / below.filter(|&below| below > 0)? as f64)
    }
}
