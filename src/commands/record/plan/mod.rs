//! From the flags to the list of events to open.
//!
//! The PT leader starts paused, and members of its group resume and pause it. The kernel keeps that
//! paused bit for each task and CPU, or for each CPU alone, while a window belongs to a thread
//! wherever it runs. Helper members close the difference, erring towards tracing too much: the
//! decoder clips each window by its samples and its call structure.

mod condition;
mod filter;
pub mod probes;
pub mod program;
mod pt;
pub mod spec;
mod triggers;

use super::args::Args;
use super::sample;
use crate::commands::linux::command::find_program;
use crate::commands::linux::event::{self, Attr, abi};
use crate::commands::linux::pmu::Pmu;
use crate::commands::linux::target::{Target, Tasks};
use crate::commands::linux::tracefs::{Tracefs, Tracepoint};
use anyhow::Result;
use probes::Probes;
use ptslice_decoder::format::layout::aux_action;
use ptslice_decoder::format::notes::Role;
use std::os::unix::fs::MetadataExt;

pub const MODULE_LOAD: &str = "module:module_load";

pub struct Plan {
    /// The leader, its members, and then the rest: the order of the file's attrs.
    pub events: Vec<Planned>,
    /// If the calls of 32-bit programs will be missed, how many are running already.
    pub missed_32_bit: Option<u64>,
    /// The code at each uprobe.
    pub uprobe_sites: Vec<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Leader,
    Member,
    /// A member with no ring: it acts, and writes no sample.
    SilentMember,
    /// Beside the group, so that it goes on while a full buffer has the group disabled.
    Tracking,
    /// On every CPU whatever the target, because the kernel's code is shared.
    Machine,
}

pub struct Planned {
    pub name: String,
    pub attr: Attr,
    pub place: Place,
    pub role: Role,
    pub filter: Option<String>,
    pub format: Option<String>,
    pub function: Option<String>,
    /// Only samples of 32-bit tasks, or only those of others, are wanted. No filter can tell.
    pub only_32_bit: Option<bool>,
}

impl Plan {
    pub fn new(
        args: &Args,
        target: &Target,
        pmu: &Pmu,
        tracefs: &Tracefs,
        probes: &mut Probes<'_>,
    ) -> Result<Self> {
        let cpu_wide = target.tasks == Tasks::All;
        let attr = pt::leader(&args.trace, pmu, ptslice_system::guest::in_guest())?;
        let mut leader = Planned::new("intel_pt//", attr, Place::Leader);
        leader.filter = filter::resolve(&args.trace, pmu, cpu_wide)?;
        leader.attr.set_watermark(1);
        leader.attr.wakeup_watermark = (args.trace.sample_buffer / 4) as u32;

        let is_32_bit = |pid: &&i32| program::is_32_bit(format!("/proc/{pid}/exe"));
        let running_32_bit = target.running_processes().iter().filter(is_32_bit).count() as u64;
        let command = args.target.command.first().and_then(|name| find_program(name));
        let has_32_bit = running_32_bit > 0 || command.is_some_and(program::is_32_bit);
        let compat = args.windows.compat || has_32_bit && args.windows.condition.is_none();
        let triggers = triggers::resolve(&args.windows, compat, tracefs, probes)?;
        let mut events = vec![leader];
        // Whatever a resume opened outside a window ends with the task's next call.
        if args.windows.end_with_the_call() && !args.windows.syscalls.is_all() {
            let exit = tracefs.tracepoint("raw_syscalls:sys_exit")?;
            events.push(Planned::from(exit).silent(aux_action::PAUSE));
        }
        events.extend(triggers);
        let recorder = own_global_id().filter(|_| cpu_wide);
        if let Some(recorder) = recorder {
            let is_filterable =
                |event: &&mut Planned| event.role == Role::Start && event.format.is_some();
            for start in events.iter_mut().filter(is_filterable) {
                start.require(&format!("common_pid != {recorder}"));
            }
        }
        if !args.windows.no_follow {
            events.extend(if cpu_wide {
                follow_switches(tracefs, recorder)?
            } else {
                follow_migrations()
            });
        }
        events.push(tracking(args.trace.covers_user()));
        for event in &mut events {
            event.attr.set_inherit(target.inherits().into());
            if matches!(event.place, Place::Leader | Place::Tracking) {
                event.attr.set_disabled(1);
                event.attr.set_enable_on_exec(target.starts_on_exec().into());
            }
        }
        events.extend(code_changes(tracefs)?);
        let missed_32_bit =
            args.windows.syscalls.named().filter(|_| !compat).map(|_| running_32_bit);
        Ok(Self { events, missed_32_bit, uprobe_sites: probes.uprobe_sites.clone() })
    }

    pub fn leader(&self) -> &Planned {
        &self.events[0]
    }
}

impl Planned {
    fn new(name: &str, mut attr: Attr, place: Place) -> Self {
        attr.sample_type |= sample::COMMON_FIELDS;
        attr.set_sample_id_all(1);
        // An event without a period never acts.
        attr.sample_period = 1;
        let (name, role) = (name.into(), Role::Helper);
        Self {
            name,
            attr,
            place,
            role,
            filter: None,
            format: None,
            function: None,
            only_32_bit: None,
        }
    }

    fn trigger(mut self, role: Role) -> Self {
        self.role = role;
        self.attr.sample_type |= u64::from(abi::PERF_SAMPLE_RAW);
        let action = if role == Role::Start { aux_action::RESUME } else { aux_action::PAUSE };
        event::set_aux_action(&mut self.attr, action);
        self
    }

    fn silent(mut self, action: u32) -> Self {
        self.place = Place::SilentMember;
        event::set_aux_action(&mut self.attr, action);
        self
    }

    /// Adds to the conditions that a hit must meet.
    fn require(&mut self, condition: &str) {
        self.filter = Some(match self.filter.take() {
            Some(filter) => format!("({filter}) && ({condition})"),
            None => condition.into(),
        });
    }
}

impl From<Tracepoint> for Planned {
    fn from(tracepoint: Tracepoint) -> Self {
        let mut event = Self::new(&tracepoint.name, tracepoint.attr(), Place::Member);
        event.format = Some(tracepoint.format);
        event
    }
}

/// A task that wakes on another CPU finds that CPU's copy of the bit. This event fires there.
fn follow_migrations() -> Vec<Planned> {
    let attr = event::attr(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_CPU_MIGRATIONS.into());
    vec![Planned::new("cpu-migrations", attr, Place::Member).silent(aux_action::RESUME)]
}

/// With one bit for a CPU, any task may have paused it since a sleeper left. Only the idle task
/// and the recorder are known to be in no window.
fn follow_switches(tracefs: &Tracefs, recorder: Option<u32>) -> Result<Vec<Planned>> {
    let switch = tracefs.tracepoint("sched:sched_switch")?;
    let uninteresting = format!("next_pid == 0 || next_pid == {}", recorder.unwrap_or(0));
    let mut pause = Planned::from(switch.clone()).silent(aux_action::PAUSE);
    pause.require(&uninteresting);
    let mut resume = Planned::from(switch).silent(aux_action::RESUME);
    resume.require(&format!("!({uninteresting})"));
    Ok(vec![pause, resume])
}

fn tracking(build_ids: bool) -> Planned {
    let mut attr = event::dummy();
    attr.set_comm(1);
    attr.set_comm_exec(1);
    attr.set_task(1);
    attr.set_mmap(1);
    attr.set_mmap2(1);
    attr.set_build_id(build_ids.into());
    attr.set_context_switch(1);
    // The kernel would switch between related tasks by swapping their events, paused bit and all.
    // It doesn't while an inherited event has this field.
    attr.sample_type = abi::PERF_SAMPLE_READ.into();
    Planned::new("dummy", attr, Place::Tracking)
}

fn code_changes(tracefs: &Tracefs) -> Result<Vec<Planned>> {
    let mut attr = event::dummy();
    attr.set_text_poke(1);
    attr.set_ksymbol(1);
    // New code must be copied before it goes again, so each record wakes the recorder.
    attr.set_watermark(1);
    attr.wakeup_watermark = 1;
    let mut events = vec![Planned::new("dummy:text_poke", attr, Place::Machine)];
    events.extend(tracefs.find(MODULE_LOAD)?.map(Planned::from));
    for event in &mut events {
        event.place = Place::Machine;
        event.attr.set_disabled(1);
        if event.format.is_some() {
            event.attr.sample_type |= u64::from(abi::PERF_SAMPLE_RAW);
        }
    }
    Ok(events)
}

/// Our id as tracepoints see it, unless a PID namespace hides that.
fn own_global_id() -> Option<u32> {
    const FIRST_NAMESPACE: u64 = 0xefff_fffc;
    let namespace = std::fs::metadata("/proc/self/ns/pid");
    namespace.map_or(true, |found| found.ino() == FIRST_NAMESPACE).then(std::process::id)
}
