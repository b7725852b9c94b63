//! Counting without BPF: each entry, exit and switch writes a sample of all counters, and we add
//! the samples up as they arrive.

mod group;
mod ledger;

use super::calls::Calls;
use super::method::{Collector, Cost, Timing, empty_call};
use super::plan::{Plan, Split};
use super::profile::{Profiler, Samplers};
use super::rings::{Rings, lost_in};
use super::tally::Tally;
use crate::terminal::grouped;
use anyhow::{Context, Result};
use group::{Following, Groups, Task, Tracepoints};
use ledger::Ledger;
use nix::time::{ClockId, clock_gettime};
use ptslice_live::linux::event::{Event, Scope};
use ptslice_live::linux::target::{Target, Tasks, process_of};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::time::Duration;

pub struct FromSamples {
    groups: Groups,
    samplers: Samplers,
    rings: Rings,
    following: Following,
    ledger: Ledger,
    /// Records that wait for their turn: the time, the CPU, and where they are in `words`.
    pending: Vec<(u64, u32, Range<usize>)>,
    words: Vec<u64>,
    lost_records: u64,
    witnessed_entries: u64,
}

impl FromSamples {
    /// `bare` is the timing from before any probe was attached.
    pub fn open(plan: &Plan, target: &Target, bare: Timing) -> Result<(Self, Cost)> {
        let tracepoints = Tracepoints::find()?;
        // Closing a tracepoint's last event takes long, so these stay until the others are open.
        let (_calibration_events, cost) = calibrate(plan, &tracepoints, bare)?;
        let rings = Rings::large(&plan.cpus)?;
        let whole_cpus =
            target.tasks == Tasks::All || target.inherits() && !group::can_inherit(plan.cpus[0]);
        let mut this =
            Self::new(Ledger::new(plan.clone(), whole_cpus.then_some(&target.tasks)), rings);
        if whole_cpus {
            this.watch(plan, &tracepoints, None)?;
            return Ok((this, cost));
        }
        this.following =
            Following { inherit: target.inherits(), from_exec: target.starts_on_exec() };
        for thread in target.threads() {
            // A thread may end at any moment.
            match this.watch(plan, &tracepoints, Some(thread)) {
                Err(error) if process_of(thread).is_ok() && !is_zombie(thread) => {
                    return Err(error);
                }
                _ => {}
            }
        }
        Ok((this, cost))
    }

    fn new(ledger: Ledger, rings: Rings) -> Self {
        let (groups, samplers, following, pending, words) = Default::default();
        Self {
            groups,
            samplers,
            rings,
            following,
            ledger,
            pending,
            words,
            lost_records: 0,
            witnessed_entries: 0,
        }
    }

    fn watch(&mut self, plan: &Plan, tracepoints: &Tracepoints, task: Option<i32>) -> Result<()> {
        for &cpu in &plan.cpus {
            let scope = Scope { task, cpu: Some(cpu) };
            self.groups.add(plan, tracepoints, (scope, self.following), &self.rings)?;
            self.samplers
                .add(&plan.sampled, scope, &self.rings, |attr| self.following.apply(attr))?;
        }
        Ok(())
    }
}

fn is_zombie(thread: i32) -> bool {
    ptslice_system::procfs::status_of(thread, "State")
        .is_some_and(|state| state.starts_with(['Z', 'X']))
}

fn calibrate(plan: &Plan, tracepoints: &Tracepoints, bare: Timing) -> Result<(Groups, Cost)> {
    let calls = Calls::new(Some(&[empty_call()]));
    let plan = Plan {
        calls,
        sampled: Vec::new(),
        split: Split::default(),
        entry_cpus: None,
        ..plan.clone()
    };
    let mut this = FromSamples::new(Ledger::new(plan.clone(), None), Rings::small(&plan.cpus)?);
    this.watch(&plan, tracepoints, Some(0))?;
    this.start()?;
    let probed = Timing::take();
    this.stop()?;
    this.catch_up(None);
    let seen = this.ledger.tally.calls.get(&0).ok_or_else(|| {
        let cure = "the counters may be in use; name fewer events, or stop other profilers";
        crate::exit::Unsupported(format!("the kernel wrote no samples\n  {cure}"))
    })?;
    let cost = Cost::new(bare, probed, seen);
    Ok((this.groups, cost))
}

impl Collector for FromSamples {
    fn start(&mut self) -> Result<()> {
        if !self.following.from_exec {
            let Groups { leaders, witnesses, .. } = &mut self.groups;
            leaders
                .iter_mut()
                .chain(witnesses)
                .chain(&mut self.samplers.events)
                .try_for_each(Event::enable)?;
        }
        Ok(())
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.rings.descriptors()
    }

    /// A thread finishes one record before it stamps the next. So of any record stamped before we
    /// start to read, we see all that its thread wrote earlier, on whichever CPU.
    fn catch_up(&mut self, mut profiler: Option<&mut Profiler>) {
        let now = clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(Duration::MAX, Duration::from);
        self.rings.drain(|cpu, record| {
            let (time, start) =
                (group::time_of(record, self.samplers.wrote(record)), self.words.len());
            self.words.extend_from_slice(record);
            self.pending.push((time, cpu, start..self.words.len()));
        });
        self.pending.sort_by_key(|pending| pending.0);
        let due = self.pending.partition_point(|pending| u128::from(pending.0) < now.as_nanos());
        for (_, cpu, place) in self.pending.drain(..due) {
            let record = &self.words[place];
            if let Some(parsed) = self.groups.parse(record) {
                self.ledger.add(cpu, parsed);
            } else if lost_in(record) > 0 {
                self.lost_records += lost_in(record);
                self.ledger.abandon_open_calls();
            } else if let Some(profiler) = profiler.as_deref_mut()
                && (!self.samplers.wrote(record)
                    || self.ledger.is_in_call(Task::from(record[3]).tid))
            {
                self.samplers.feed(record, profiler);
            }
        }
        let mut kept = Vec::new();
        for (_, _, place) in &mut self.pending {
            kept.extend_from_slice(&self.words[place.clone()]);
            *place = kept.len() - place.len()..kept.len();
        }
        self.words.clear();
        self.words.append(&mut kept);
    }

    fn tally(&self) -> Tally {
        self.ledger.tally.clone()
    }

    fn stop(&mut self) -> Result<()> {
        for witness in &mut self.groups.witnesses {
            witness.disable()?;
            self.witnessed_entries += witness.counter().read().context("can't read a counter")?;
        }
        Ok(self
            .groups
            .leaders
            .iter_mut()
            .chain(&mut self.samplers.events)
            .try_for_each(Event::disable)?)
    }

    fn losses(&self) -> Vec<String> {
        let missing = self.witnessed_entries.saturating_sub(self.ledger.entries);
        let cure = "--method bpf loses none";
        match (self.lost_records, missing) {
            (0, 0) => Vec::new(),
            (lost, 0) => vec![format!(
                "{} samples were lost, and the calls around them are not measured; {cure}",
                grouped(lost)
            )],
            (_, missing) => vec![format!(
                "samples were lost, because a ring was full or the counters were in use: up to {} calls are missing; {cure}",
                grouped(missing)
            )],
        }
    }
}
