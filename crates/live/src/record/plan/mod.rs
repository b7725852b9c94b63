//! From the settings to the list of events to open.
//!
//! The PT leader starts paused, and members of its group resume and pause it. The kernel keeps that
//! paused bit for each task and CPU, or for each CPU alone, while a window belongs to a thread
//! wherever it runs. Helper members close the difference, erring towards tracing too much: the
//! decoder clips each window by its samples and its call structure.

pub mod condition;
pub mod event;
mod filter;
pub mod probes;
pub mod program;
mod pt;
pub mod spec;
mod triggers;

use super::settings::{Settings, WindowSettings};
use crate::linux::event::{Event, Scope, abi, attr, dummy, set_aux_action};
use crate::linux::pmu::Pmu;
use crate::linux::rights::explain_open;
use crate::linux::target::{Target, Tasks, own_nested_pid_namespace};
use crate::linux::tracefs::Tracefs;
use crate::syscalls::{RAW_EXIT, Syscalls};
use anyhow::Result;
use event::{Placement, PlannedEvent};
use probes::Probes;
use ptslice_perf::layout::aux_action;
use ptslice_system::process::find_program;
use triggers::{Exits, Triggers};

pub const MODULE_LOAD: &str = "module:module_load";
pub const MODULE_FREE: &str = "module:module_free";

pub struct Plan {
    /// The leader, its members, and then the rest: the order of the file's attrs.
    pub events: Vec<PlannedEvent>,
    /// With `-s`, an event outside the group that counts the entries into the chosen calls.
    pub entry_counter: Option<PlannedEvent>,
    /// The settings, with `compat` as it has turned out.
    pub windows: WindowSettings,
    /// How many of the watched processes are 32-bit ones at the start.
    pub running_32_bit: u64,
    /// The code at each uprobe.
    pub uprobe_sites: Vec<Vec<u8>>,
    /// Closing a tracepoint's last event takes long, so this one outlives its use.
    _raw_exit_handle: Option<Event>,
}

impl Plan {
    pub fn new(
        settings: &Settings,
        target: &Target,
        pmu: &Pmu,
        tracefs: &Tracefs,
        probes: &mut Probes<'_>,
    ) -> Result<Self> {
        let Settings { windows, trace, .. } = settings;
        let attr = pt::leader(trace, pmu, pt::usual_mtc_period(&target.tasks, windows))?;
        let mut leader = PlannedEvent::new("intel_pt//", attr, Placement::Leader);
        leader.filter = filter::resolve(trace, pmu, &target.tasks)?;
        leader.attr.set_watermark(1);
        leader.attr.wakeup_watermark = (trace.sample_buffer / 4) as u32;

        let is_32_bit = |pid: &&i32| program::is_32_bit(format!("/proc/{pid}/exe"));
        let running_32_bit = target.running_processes().iter().filter(is_32_bit).count() as u64;
        let command = settings.target.command.first().and_then(|name| find_program(name));
        let has_32_bit = running_32_bit > 0 || command.is_some_and(program::is_32_bit);
        let mut windows = windows.clone();
        windows.compat |= has_32_bit && windows.condition.is_none();
        let raw_exit = tracefs.tracepoint(RAW_EXIT)?;
        let (mut exits, mut raw_exit_handle) = (Exits::Own, None);
        if matches!(windows.syscalls, Some(Syscalls::Named(_))) {
            let mut attr = raw_exit.attr();
            attr.set_disabled(1);
            let handle = Event::open(&attr, Scope::THIS_THREAD, None)
                .map_err(|error| explain_open(error, RAW_EXIT, &attr, Scope::THIS_THREAD))?;
            exits = Exits::choose(&windows, raw_exit_handle.insert(handle));
        }
        let Triggers { events: triggers, mut entry_counter } =
            triggers::resolve(&windows, exits, tracefs, probes)?;
        let mut events = vec![leader];
        // Whatever a resume opened outside a window ends with the task's next call.
        if windows.end_with_the_call() && windows.syscalls != Some(Syscalls::All) {
            events.push(PlannedEvent::from(raw_exit).silent(aux_action::PAUSE));
        }
        events.extend(triggers);
        if target.tasks == Tasks::All {
            let recorder = own_global_id();
            if let Some(recorder) = recorder {
                let starts = events.iter_mut().filter(|event| event.is_start_tracepoint());
                for event in starts.chain(&mut entry_counter) {
                    event.require(&format!("common_pid != {recorder}"));
                }
            }
            if !windows.no_follow {
                events.extend(follow_switches(tracefs, recorder)?);
            }
        } else if !windows.no_follow {
            events.push(follow_migrations());
        }
        if windows.entry {
            never_pause(&mut events);
        }
        let mut tracking = tracking();
        tracking.attr.set_build_id(trace.covers_user().into());
        events.push(tracking);
        for event in &mut events {
            event.attr.set_inherit(target.inherits().into());
            if matches!(event.placement, Placement::Leader | Placement::Tracking) {
                event.attr.set_disabled(1);
                event.attr.set_enable_on_exec(target.starts_on_exec().into());
            }
        }
        events.extend(code_changes(tracefs)?);
        Ok(Self {
            events,
            entry_counter,
            windows,
            running_32_bit,
            uprobe_sites: probes.uprobe_sites.clone(),
            _raw_exit_handle: raw_exit_handle,
        })
    }

    /// Whether a start trigger fires at each entry that the entry counter counts, and at no other.
    pub fn starts_at_every_entry(&self) -> bool {
        self.entry_counter.is_some() && self.windows.condition.is_none() && !self.has_i386_numbers()
    }

    pub fn has_i386_numbers(&self) -> bool {
        self.windows.compat && self.has_named_calls()
    }

    pub fn has_named_calls(&self) -> bool {
        matches!(self.windows.syscalls, Some(Syscalls::Named(_)))
    }

    pub fn leader(&self) -> &PlannedEvent {
        &self.events[0]
    }

    /// The events with this placement, each with its index.
    pub fn placed(&self, placement: Placement) -> impl Iterator<Item = (usize, &PlannedEvent)> {
        self.events.iter().enumerate().filter(move |(_, event)| event.placement == placement)
    }
}

/// No trigger fires as early as SYSCALL. The samples still tell the decoder which calls are wanted.
fn never_pause(events: &mut Vec<PlannedEvent>) {
    events.retain(|event| event.placement != Placement::SilentMember);
    events.iter_mut().for_each(|event| set_aux_action(&mut event.attr, 0));
}

/// A task that wakes on another CPU finds that CPU's copy of the bit. This event fires there.
fn follow_migrations() -> PlannedEvent {
    let attr = attr(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_CPU_MIGRATIONS.into());
    PlannedEvent::new("cpu-migrations", attr, Placement::Member).silent(aux_action::RESUME)
}

/// With one bit for a CPU, any task may have paused it since a sleeper left. Only the idle task
/// and the recorder are known to be in no window.
fn follow_switches(tracefs: &Tracefs, recorder: Option<u32>) -> Result<Vec<PlannedEvent>> {
    let switch = tracefs.tracepoint("sched:sched_switch")?;
    let uninteresting = format!("next_pid == 0 || next_pid == {}", recorder.unwrap_or(0));
    let mut pause = PlannedEvent::from(switch.clone()).silent(aux_action::PAUSE);
    pause.require(&uninteresting);
    let mut resume = PlannedEvent::from(switch).silent(aux_action::RESUME);
    resume.require(&format!("!({uninteresting})"));
    Ok(vec![pause, resume])
}

/// Reports the target's threads, names, mappings and switches.
fn tracking() -> PlannedEvent {
    let mut attr = dummy();
    attr.set_comm(1);
    attr.set_comm_exec(1);
    attr.set_task(1);
    attr.set_mmap(1);
    attr.set_mmap2(1);
    attr.set_context_switch(1);
    // The kernel would switch between related tasks by swapping their events, paused bit and all.
    // It doesn't while an inherited event has this field.
    attr.sample_type = abi::PERF_SAMPLE_READ.into();
    PlannedEvent::new("dummy", attr, Placement::Tracking)
}

/// Report patches to the kernel's code, and new code.
fn code_changes(tracefs: &Tracefs) -> Result<Vec<PlannedEvent>> {
    let mut attr = dummy();
    attr.set_text_poke(1);
    attr.set_ksymbol(1);
    // New code must be copied before it goes again, so each record wakes the recorder.
    attr.set_watermark(1);
    attr.wakeup_watermark = 1;
    let mut events = vec![PlannedEvent::new("dummy:text_poke", attr, Placement::Machine)];
    for name in [MODULE_LOAD, MODULE_FREE] {
        events.extend(tracefs.find(name)?.map(PlannedEvent::from));
    }
    for event in &mut events {
        event.placement = Placement::Machine;
        event.attr.set_disabled(1);
        if event.format.is_some() {
            event.attr.sample_type |= u64::from(abi::PERF_SAMPLE_RAW);
        }
    }
    Ok(events)
}

/// Our id as tracepoints see it, unless a PID namespace hides that.
fn own_global_id() -> Option<u32> {
    own_nested_pid_namespace().is_none().then(std::process::id)
}
