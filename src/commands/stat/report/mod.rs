//! From the sums to the figures that every format shows.

mod csv;

mod json;
mod text;

use super::events::Counter;
use super::method::{Cost, Method};
use super::plan::Plan;
use super::profile::Profile;
use super::tally::{FIRST_COUNTER, ON_CPU, Spread, Sums, Tally};
use anyhow::Result;
use std::cmp::Reverse;
use std::io::Write;
use std::time::Duration;

const PERCENTILES: [u64; 3] = [50, 90, 99];

/// The key in JSON and CSV, the two events, and the words after the figure.
const RATIOS: [(&str, [&str; 2], &str); 9] = [
    ("ipc", ["instructions", "cycles"], "per cycle"),
    ("cache_miss_rate", ["cache-misses", "cache-references"], "% of references"),
    ("branch_miss_rate", ["branch-misses", "branches"], "% of branches"),
    ("l1d_miss_rate", ["L1-dcache-load-misses", "L1-dcache-loads"], "% of loads"),
    ("l1i_miss_rate", ["L1-icache-load-misses", "L1-icache-loads"], "% of loads"),
    ("llc_miss_rate", ["LLC-load-misses", "LLC-loads"], "% of loads"),
    ("dtlb_miss_rate", ["dTLB-load-misses", "dTLB-loads"], "% of loads"),
    ("cache_misses_per_instruction", ["cache-misses", "instructions"], "per 1,000 instructions"),
    ("branch_misses_per_instruction", ["branch-misses", "instructions"], "per 1,000 instructions"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    Csv,
}

/// What stays the same from the first interval to the end.
pub struct Report<'a> {
    pub plan: &'a Plan,
    /// Events that were asked for, and that this machine can't count.
    pub lacking: &'a [Counter],
    pub method: Method,
    pub cost: &'a Cost,
    pub emulated: bool,
    pub format: Format,
    pub has_intervals: bool,
    /// The metric to draw.
    pub histogram: Option<usize>,
    /// How many lines a table of text may have.
    pub top: usize,
}

/// The whole run.
pub struct Outcome<'a> {
    pub tally: &'a Tally,
    pub elapsed: Duration,
    pub profile: Option<&'a Profile>,
    pub warnings: &'a [String],
}

/// The calls of one name: all of them, or those of one thread, process or CPU.
struct Line<'a> {
    name: &'a str,
    pid: Option<u32>,
    tid: Option<u32>,
    cpu: Option<u32>,
    comm: Option<String>,
    sums: Sums,
    /// Empty unless the line holds all calls of its name.
    spreads: &'a [Spread],
}

struct Ratio {
    key: String,
    /// The metrics that are divided.
    of: [usize; 2],
    words: &'static str,
}

impl Report<'_> {
    pub fn write_start(&self, out: &mut dyn Write) -> Result<()> {
        if self.format == Format::Csv { csv::write_heading(self, out) } else { Ok(()) }
    }

    /// `tally` holds what happened in the interval that ended `at` after the start.
    pub fn write_interval(&self, out: &mut dyn Write, tally: &Tally, at: Duration) -> Result<()> {
        match self.format {
            Format::Text => Ok(text::write_interval(self, out, tally, at)?),
            Format::Json => json::write_interval(self, out, tally, at),
            Format::Csv => csv::write_lines(self, out, tally, Some(at)),
        }
    }

    pub fn write_end(&self, out: &mut dyn Write, outcome: &Outcome) -> Result<()> {
        match self.format {
            Format::Text => Ok(text::write_end(self, out, outcome)?),
            Format::Json => json::write_end(self, out, outcome),
            Format::Csv => csv::write_lines(self, out, outcome.tally, None),
        }
    }

    /// What makes some of the figures less than exact.
    pub fn doubts(&self, tally: &Tally) -> Vec<String> {
        let mut all = Line::empty("", self.plan);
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

    fn counters(&self) -> impl Iterator<Item = (&Counter, usize)> {
        self.plan.counters.iter().zip(FIRST_COUNTER..)
    }

    /// A line for each name, the busiest first. A call that was named has one even if it never ran.
    fn totals<'a>(&'a self, tally: &'a Tally) -> Vec<Line<'a>> {
        let line = |(slot, name): (usize, &'a String)| match tally.calls.get(&slot) {
            Some(call) => Some(Line {
                sums: call.sums.clone(),
                spreads: &call.spreads,
                ..Line::empty(name, self.plan)
            }),
            None => (!self.plan.calls.is_all).then(|| Line::empty(name, self.plan)),
        };
        busiest_first(self.plan.calls.names().iter().enumerate().filter_map(line).collect())
    }

    /// The lines as the user wants them split.
    fn rows<'a>(&'a self, tally: &'a Tally) -> Vec<Line<'a>> {
        let split = self.plan.split;
        if !split.is_any() {
            return self.totals(tally);
        }
        let lines = tally.rows.iter().filter_map(|(key, row)| {
            let comm = row.comm.split(|&byte| byte == 0).next().filter(|_| split.process);
            Some(Line {
                name: self.plan.calls.names().get(key.slot as usize)?,
                pid: split.process.then_some(key.pid),
                tid: split.thread.then_some(key.tid),
                cpu: split.cpu.then_some(key.cpu),
                comm: comm.map(|comm| String::from_utf8_lossy(comm).into_owned()),
                sums: row.sums.clone(),
                spreads: &[],
            })
        });
        busiest_first(lines.collect())
    }

    /// Those that the events allow. Both events must count the same code on the same CPUs.
    fn ratios(&self) -> Vec<Ratio> {
        let mut ratios = Vec::new();
        for (key, [above, below], words) in RATIOS {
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
                let key = match ratios.iter().any(|ratio: &Ratio| ratio.key == key) {
                    true => format!("{key} {}", counter.name),
                    false => key.to_owned(),
                };
                ratios.extend(other.map(|(_, other)| Ratio { key, of: [metric, other], words }));
            }
        }
        ratios
    }
}

fn busiest_first(mut lines: Vec<Line<'_>>) -> Vec<Line<'_>> {
    lines.sort_by_key(|line| Reverse((line.total(ON_CPU), line.calls())));
    lines
}

impl<'a> Line<'a> {
    fn empty(name: &'a str, plan: &Plan) -> Self {
        let sums = Sums::new(plan.metrics());
        Self { name, pid: None, tid: None, cpu: None, comm: None, sums, spreads: &[] }
    }

    fn calls(&self) -> u64 {
        self.sums.0[Sums::CALLS]
    }

    fn errors(&self) -> u64 {
        self.sums.0[Sums::ERRORS]
    }

    fn measured(&self) -> u64 {
        self.sums.0[Sums::MEASURED]
    }

    /// The share of the calls' time on a CPU in which the counter ran, unless that was all of it.
    fn counted_share(&self, metric: usize) -> Option<f64> {
        let (missed, on_cpu) =
            (self.sums.0[Sums::missed_ns(metric)], self.sums.0[Sums::total(ON_CPU)]);
        (missed > 0).then(|| (1.0 - missed as f64 / on_cpu as f64).max(0.0))
    }

    /// Scaled up if the counter took turns. Unknown if it hardly ran, or no call came to its end.
    fn total(&self, metric: usize) -> Option<u64> {
        let counted = self.sums.0[Sums::total(metric)];
        match self.counted_share(metric) {
            None => (self.measured() > 0 || self.calls() == 0).then_some(counted),
            Some(share) => (share >= 0.05).then(|| (counted as f64 / share).round() as u64),
        }
    }

    fn mean(&self, metric: usize) -> Option<f64> {
        let total = self.total(metric).filter(|_| self.measured() > 0)?;
        Some(total as f64 / self.measured() as f64)
    }

    /// Each of [`PERCENTILES`], then the maximum.
    fn ranks(&self, metric: usize) -> [Option<u64>; 4] {
        let Some(spread) = self.spreads.get(metric) else { return [None; 4] };
        let [median, high, highest] = PERCENTILES.map(|percent| spread.percentile(percent));
        [median, high, highest, median.and(spread.max)]
    }

    fn ratio(&self, ratio: &Ratio) -> Option<f64> {
        let [above, below] = ratio.of.map(|metric| self.total(metric));
        Some(above? as f64 / below.filter(|&below| below > 0)? as f64)
    }
}

const RANK_NAMES: [&str; 4] = ["p50", "p90", "p99", "max"];
