//! Counting in the kernel: BPF programs read the counters, and only the sums come out.

mod asm;
mod maps;
mod programs;
mod sys;
mod tasks;

use super::collector::{Collector, Cost, Timing, empty_calls};
use super::plan::Plan;
use super::profile::{Profiler, Samplers};
use super::rings::{Rings, lost_in, open_event};
use super::tally::Tally;
use crate::linux::cpus;
use crate::linux::event::{Event, Scope};
use crate::linux::preemption::may_preempt_raw_programs;
use crate::linux::scheduling::uninterrupted;
use crate::linux::target::Tasks;
use crate::linux::tracefs::{Tracefs, Tracepoint};
use crate::syscalls::{RAW_ENTER, RAW_EXIT};
use anyhow::{Context as _, Result};
use asm::Assembler;
use maps::{Maps, PARKED_LIMIT, control};
use programs::{Context, Programs};
use ptslice_text::{counted, grouped};
use std::os::fd::{BorrowedFd, OwnedFd};
use sys::{Map, Program, ProgramKind};
use tasks::Watch;

pub struct BpfCollector {
    maps: Maps,
    programs: Vec<Program>,
    /// The tracepoint events that the programs hang on.
    hooks: Vec<Event>,
    _counters: Vec<Event>,
    _links: Vec<OwnedFd>,
    samplers: Samplers,
    rings: Rings,
    lost_samples: u64,
}

impl BpfCollector {
    /// `bare` is the timing from before any probe was attached.
    pub fn open(plan: &Plan, tasks: &Tasks, bare: Timing) -> Result<(Self, Cost)> {
        let (mut hooks, mut _counters) = (Vec::new(), Vec::new());
        let maps = create_maps(plan, &mut _counters)?;
        let tracefs = Tracefs::open()?;
        let tracepoint = |name| tracefs.tracepoint(name);
        let (entry, exit) = (tracepoint(RAW_ENTER)?, tracepoint(RAW_EXIT)?);
        // A raw tracepoint fills in no record. But while its program is preempted, the kernel skips it
        // for every other task on that CPU.
        let context = if may_preempt_raw_programs() {
            Context::Record { number: offset_in(&exit, "id")?, result: offset_in(&exit, "ret")? }
        } else {
            Context::Arguments
        };
        let code = Programs { plan, maps: &maps, watch: Watch::new(&maps, tasks)?, context };

        let mut programs = Vec::new();
        let mut attach = |tracepoint: &Tracepoint, name, body: &dyn Fn(&mut Assembler)| {
            // A result of 0 would hide the tracepoint from every other tool.
            let program = load(ProgramKind::Tracepoint, name, 1, body)?;
            let mut attr = tracepoint.attr();
            attr.set_disabled(1);
            let mut event = open_event(&tracepoint.name, &attr, Scope::cpu(plan.cpus[0]))?;
            event
                .counter()
                .set_bpf(program.fd())
                .with_context(|| format!("can't attach {name}"))?;
            hooks.push(event);
            programs.push(program);
            anyhow::Ok(())
        };
        if let Context::Record { .. } = context {
            attach(&exit, "ptslice_exit", &|a| code.on_exit(a))?;
            attach(&entry, "ptslice_entry", &|a| code.on_entry(a))?;
        }
        if matches!(tasks, Tasks::Command(_) | Tasks::Processes(_)) {
            let new_task = tracepoint("task:task_newtask")?;
            let child = offset_in(&new_task, "pid")?;
            attach(&new_task, "ptslice_fork", &|a| code.watch.on_new_task(a, child))?;
        }
        let mut _links = Vec::new();
        let mut attach_raw = |tracepoint, name, body: &dyn Fn(&mut Assembler)| {
            let program = load(ProgramKind::RawTracepoint, name, 0, body)?;
            let link = program.attach_raw(tracepoint).map(|link| _links.push(link));
            programs.push(program);
            anyhow::Ok(link.with_context(|| format!("can't attach {name}")))
        };
        if let Context::Arguments = context {
            attach_raw(c"sys_exit", "ptslice_exit", &|a| code.on_exit(a))??;
            attach_raw(c"sys_enter", "ptslice_entry", &|a| code.on_entry(a))??;
        }
        attach_raw(c"sched_switch", "ptslice_switch", &|a| code.on_switch(a))??;
        // Only newer kernels have this tracepoint. Without it, such a call is left unmeasured.
        let _ = attach_raw(c"sched_exit_tp", "ptslice_resume", &|a| code.after_switch(a))?;

        let cost = calibrate(&maps, bare)?;
        maps.choose(&plan.calls, 0);
        if matches!(tasks, Tasks::Command(_)) {
            maps.set(control::AWAITING_EXEC);
        }

        let (mut samplers, mut rings) = (Samplers::default(), Rings::default());
        if !plan.sampled.is_empty() {
            rings = Rings::large(&plan.cpus)?;
            let gate = load(ProgramKind::PerfEvent, "ptslice_sample", 0, &|a| code.on_sample(a))?;
            for &cpu in &plan.cpus {
                samplers.add(&plan.sampled, Scope::cpu(cpu), &rings, |_| {})?;
            }
            for event in &mut samplers.events {
                event.counter().set_bpf(gate.fd()).context("can't filter these samples")?;
            }
        }
        let this =
            Self { maps, programs, hooks, _counters, _links, samplers, rings, lost_samples: 0 };
        Ok((this, cost))
    }
}

/// Opens the counters into `events`, and makes the maps around them.
fn create_maps(plan: &Plan, events: &mut Vec<Event>) -> Result<Maps> {
    let cpu_limit = cpus::possible_count()?;
    let mut counter_maps = Vec::new();
    for counter in &plan.counters {
        let attrs = plan.cpus.iter().filter_map(|&cpu| Some((cpu, counter.attr_on(cpu)?)));
        let open = |(cpu, attr)| Ok((cpu, open_event(&counter.name, attr, Scope::cpu(cpu))?));
        let opened = attrs.map(open).collect::<Result<Vec<_>>>()?;
        // If we were preempted while filling the map, the kernel would skip other tools' probes.
        let by_cpu = opened.iter().map(|(cpu, event)| (*cpu, event));
        let map = uninterrupted(|| Map::of_events(cpu_limit, by_cpu));
        counter_maps.push(map.context("can't create a map")?);
        events.extend(opened.into_iter().map(|(_, event)| event));
    }
    Maps::new(plan, cpu_limit, counter_maps).context("can't create a map")
}

fn load(
    kind: ProgramKind,
    name: &str,
    result: i32,
    body: &dyn Fn(&mut Assembler),
) -> Result<Program> {
    Program::load(kind, name, &Assembler::program(result, body))
        .with_context(|| format!("can't load {name}"))
}

fn offset_in(tracepoint: &Tracepoint, field: &str) -> Result<i16> {
    let offset = tracepoint.fields().and_then(|f| f.field(field)?.offset.try_into().ok());
    offset.with_context(|| format!("{} has no field {field}", tracepoint.name))
}

fn calibrate(maps: &Maps, bare: Timing) -> Result<Cost> {
    maps.choose(&empty_calls(), maps.calibration_slot());
    maps.set(control::CALIBRATING);
    maps.set(control::RUNNING);
    let probed = Timing::take();
    maps.end_calibration();
    let seen = maps.call_tally(maps.calibration_slot()).context("the programs saw no call")?;
    Ok(Cost::new(bare, probed, &seen))
}

impl Drop for BpfCollector {
    /// Detaching a program waits for the kernel's grace periods, which can overlap.
    fn drop(&mut self) {
        std::thread::scope(|scope| {
            for hook in self.hooks.drain(..) {
                let _ = std::thread::Builder::new().spawn_scoped(scope, || drop(hook));
            }
        });
    }
}

impl Collector for BpfCollector {
    fn start(&mut self) -> Result<()> {
        self.samplers.events.iter_mut().try_for_each(Event::enable)?;
        self.maps.set(control::RUNNING);
        Ok(())
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.rings.descriptors()
    }

    fn drain(&mut self, profiler: Option<&mut Profiler>) {
        let Some(profiler) = profiler else { return };
        self.rings.drain(|_, record| {
            self.lost_samples += lost_in(record);
            self.samplers.feed(record, profiler);
        });
    }

    fn tally(&self) -> Tally {
        self.maps.tally()
    }

    fn stop(&mut self) -> Result<()> {
        self.maps.clear(control::RUNNING);
        Ok(self.samplers.events.iter_mut().try_for_each(Event::disable)?)
    }

    fn losses(&self) -> Vec<String> {
        let skipped: u64 = self.programs.iter().map(Program::skipped_runs).sum();
        let mut losses = Vec::new();
        if skipped > 0 {
            losses.push(format!(
                "the kernel skipped the probes {} times while another tool used BPF, so calls may \
                 be missing or too long; --method samples avoids this",
                grouped(skipped)
            ));
        }
        let unparked = self.maps.get(control::UNPARKED);
        if unparked > 0 {
            losses.push(format!(
                "{} calls are not measured, because more than {PARKED_LIMIT} threads slept in one \
                 at once",
                grouped(unparked)
            ));
        }
        // A call whose window was lost would look the same.
        let refused = self.maps.get(control::REFUSED);
        if refused > 0 && losses.is_empty() {
            losses.push(format!(
                "not counted: {}; seccomp refused the call before it began",
                counted(refused, "call")
            ));
        }
        if self.lost_samples > 0 {
            losses.push(format!(
                "{} samples of the profile were lost; lower -F or raise -c",
                grouped(self.lost_samples)
            ));
        }
        losses
    }
}
