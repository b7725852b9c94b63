//! Counting without BPF: each entry, exit and switch writes a sample of all counters, and we add
//! the samples up as they arrive.

mod group;
mod pending;
mod task_filter;
mod tracepoints;

use super::collector::{Collector, Cost, Timing, empty_calls};
use super::plan::Plan;
use super::profile::{Profiler, Samplers};
use super::rings::{Rings, kind_of, lost_in};
use super::settings::{Method, Split};
use super::tally::{Sums, Tally};
use crate::linux::event::{Event, Scope, abi};
use crate::linux::foreign_bpf::ForeignPrograms;
use crate::linux::target::{Target, Tasks, is_alive};
use anyhow::{Context, Result};
use group::{Following, Groups, Task};
use nix::time::{ClockId, clock_gettime};
use pending::PendingCalls;
use ptslice_text::{counted, grouped};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::time::Duration;
use tracepoints::{Filtered, Tracepoints};

pub struct SampleCollector {
    tracepoints: Tracepoints,
    groups: Groups,
    samplers: Samplers,
    rings: Rings,
    following: Following,
    pending: PendingCalls,
    /// Records that wait to be taken in the order of time.
    queued: Vec<Queued>,
    words: Vec<u64>,
    programs: ForeignPrograms,
    lost_records: u64,
    counted_entries: u64,
}

struct Queued {
    time: u64,
    cpu: u32,
    /// Where it is in [`SampleCollector::words`].
    words: Range<usize>,
}

impl SampleCollector {
    /// `bare` is the timing from before any probe was attached.
    pub fn open(
        plan: &Plan,
        target: &Target,
        method: Method,
        bare: Timing,
    ) -> Result<(Self, Cost)> {
        let tracepoints = Tracepoints::find(&plan.calls, method)?;
        // Closing a tracepoint's last event takes long, so these stay until the others are open.
        let (_calibration_events, cost) = calibrate(plan, method, bare)?;
        let rings = Rings::large(&plan.cpus)?;
        let whole_cpus =
            target.tasks == Tasks::All || target.inherits() && !group::can_inherit(plan.cpus[0]);
        let pending = PendingCalls::new(plan.clone(), whole_cpus.then_some(&target.tasks));
        let mut this = Self::new(tracepoints, pending, rings);
        if whole_cpus {
            this.watch(plan, None)?;
            return Ok((this, cost));
        }
        this.following =
            Following { inherit: target.inherits(), from_exec: target.starts_on_exec() };
        for thread in target.threads() {
            // A thread may end at any moment.
            match this.watch(plan, Some(thread)) {
                Err(error) if is_alive(thread) => {
                    return Err(error);
                }
                _ => {}
            }
        }
        Ok((this, cost))
    }

    fn new(tracepoints: Tracepoints, pending: PendingCalls, rings: Rings) -> Self {
        Self {
            tracepoints,
            groups: Groups::default(),
            samplers: Samplers::default(),
            rings,
            following: Following::default(),
            pending,
            queued: Vec::new(),
            words: Vec::new(),
            programs: ForeignPrograms::default(),
            lost_records: 0,
            counted_entries: 0,
        }
    }

    fn watch(&mut self, plan: &Plan, task: Option<i32>) -> Result<()> {
        for &cpu in &plan.cpus {
            let scope = Scope { task, cpu: Some(cpu) };
            self.groups.add(plan, &self.tracepoints, scope, self.following, &self.rings)?;
            self.samplers
                .add(&plan.sampled, scope, &self.rings, |attr| self.following.apply(attr))?;
        }
        Ok(())
    }

    /// For each of these tracepoints that has other tools' BPF programs on it, that in words.
    fn hiders_of(&self, sources: &[Filtered]) -> impl Iterator<Item = String> {
        sources.iter().filter_map(|source| self.programs.describe(&source.tracepoint.name))
    }
}

fn calibrate(plan: &Plan, method: Method, bare: Timing) -> Result<(Groups, Cost)> {
    let calls = empty_calls();
    let tracepoints = Tracepoints::find(&calls, method)?;
    let plan = Plan {
        calls,
        sampled: Vec::new(),
        split: Split::default(),
        entry_cpus: None,
        ..plan.clone()
    };
    let pending = PendingCalls::new(plan.clone(), None);
    let mut this = SampleCollector::new(tracepoints, pending, Rings::small(&plan.cpus)?);
    this.watch(&plan, Some(0))?;
    this.start()?;
    let probed = Timing::take();
    this.stop()?;
    this.drain(None);
    this.look_for_programs();
    let measured = this.pending.tally.calls.get(&0).filter(|call| call.sums.0[Sums::MEASURED] > 0);
    let seen = measured.ok_or_else(|| {
        let Tracepoints { entries, exits } = &this.tracepoints;
        let hider = this.hiders_of(entries).chain(this.hiders_of(exits)).next();
        let cure = match hider {
            Some(cause) => format!("{cause}\n  stop that tool, or use --method bpf"),
            None => "the counters may be in use; name fewer events, or stop other profilers".into(),
        };
        ptslice_system::Unsupported(format!("the kernel wrote no samples\n  {cure}"))
    })?;
    let cost = Cost::new(bare, probed, seen);
    Ok((this.groups, cost))
}

impl Collector for SampleCollector {
    fn start(&mut self) -> Result<()> {
        if !self.following.from_exec {
            let Groups { leaders, entry_counters, .. } = &mut self.groups;
            leaders
                .iter_mut()
                .chain(entry_counters)
                .chain(&mut self.samplers.events)
                .try_for_each(Event::enable)?;
        }
        Ok(())
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.rings.descriptors()
    }

    /// A thread finishes one record before it stamps the next. So if a record was stamped before
    /// we start to read, we also see all that its thread wrote earlier, on whichever CPU. Later
    /// records wait for the next call.
    fn drain(&mut self, mut profiler: Option<&mut Profiler>) {
        let now = clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(Duration::MAX, Duration::from);
        self.rings.drain(|cpu, record| {
            let time = match kind_of(record) {
                // A profile's sample has its address before the time.
                abi::PERF_RECORD_SAMPLE if self.samplers.wrote(record) => record[4],
                abi::PERF_RECORD_SAMPLE => record[3],
                _ => record[record.len() - 2],
            };
            let start = self.words.len();
            self.words.extend_from_slice(record);
            self.queued.push(Queued { time, cpu, words: start..self.words.len() });
        });
        self.queued.sort_by_key(|queued| queued.time);
        let due = self.queued.partition_point(|queued| u128::from(queued.time) < now.as_nanos());
        for Queued { cpu, words, .. } in self.queued.drain(..due) {
            let record = &self.words[words];
            if let Some(parsed) = self.groups.parse(record) {
                self.pending.add(cpu, parsed);
            } else if lost_in(record) > 0 {
                self.lost_records += lost_in(record);
                self.pending.note_loss();
            } else if let Some(profiler) = profiler.as_deref_mut()
                && (!self.samplers.wrote(record)
                    || self.pending.is_in_call(Task::from(record[3]).tid, cpu))
            {
                self.samplers.feed(record, profiler);
            }
        }
        let mut kept = Vec::new();
        for Queued { words, .. } in &mut self.queued {
            kept.extend_from_slice(&self.words[words.clone()]);
            *words = kept.len() - words.len()..kept.len();
        }
        self.words.clear();
        self.words.append(&mut kept);
    }

    fn look_for_programs(&mut self) {
        self.groups.look_for_programs(&self.tracepoints, &mut self.programs);
    }

    fn tally(&self) -> Tally {
        self.pending.tally.clone()
    }

    fn stop(&mut self) -> Result<()> {
        for counter in &mut self.groups.entry_counters {
            counter.disable()?;
            self.counted_entries += counter.counter().read().context("can't read a counter")?;
        }
        Ok(self
            .groups
            .leaders
            .iter_mut()
            .chain(&mut self.samplers.events)
            .try_for_each(Event::disable)?)
    }

    fn losses(&self) -> Vec<String> {
        let missing = self.counted_entries.saturating_sub(self.pending.entries);
        let cure = "--method bpf loses none";
        let mut losses = match (self.lost_records, missing) {
            (0, 0) => Vec::new(),
            (lost, 0) => vec![format!(
                "{} samples were lost, and the calls around them are not measured; {cure}",
                grouped(lost)
            )],
            (_, missing) => vec![format!(
                "samples were lost, because a ring was full or the counters were in use: up to {} calls are missing; {cure}",
                grouped(missing)
            )],
        };
        let Tracepoints { entries, exits } = &self.tracepoints;
        // After a loss, an exit without an entry proves nothing.
        let lone = &self.pending.lone_exits;
        if losses.is_empty() && lone.count() > 0 {
            let cause = if self.hiders_of(entries).next().is_some() {
                "a BPF program hid the entry, or seccomp refused the call"
            } else {
                "seccomp or a ptrace tracer refused the call before it began, unless a BPF \
                 program hid its entry for a moment"
            };
            losses.push(format!("not counted: {}; {cause}", lone.list()));
        }
        for (sources, effect) in [(entries, "counted"), (exits, "measured")] {
            for cause in self.hiders_of(sources) {
                losses.push(format!("{cause}: such a call is not {effect}; --method bpf sees all"));
            }
        }
        if self.pending.outside_namespace > 0 {
            losses.push(format!(
                "not counted: {} of tasks outside this pid namespace; --method bpf counts them",
                counted(self.pending.outside_namespace, "call")
            ));
        }
        losses
    }
}
