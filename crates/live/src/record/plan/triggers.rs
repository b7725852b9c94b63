//! The events that open and close windows.

use super::condition;
use super::event::{Placement, PlannedEvent, TaskWidth};
use super::probes::Probes;
use super::spec::{Access, ProbePoint, Spec, Trigger};
use crate::linux::event::{self, Event, abi};
use crate::linux::foreign_bpf::ForeignPrograms;
use crate::linux::kallsyms;
use crate::linux::tracefs::Tracefs;
use crate::record::settings::WindowSettings;
use crate::syscalls::{EXECVE_NUMBERS, NO_NUMBER, RAW_ENTER, RAW_EXIT, Syscalls};
use anyhow::{Context, Result, ensure};
use ptslice_kernel::syscall::Syscall;
use ptslice_perf::notes::Role;
use ptslice_text::parse_number;
use std::collections::BTreeSet;

/// The i386 return from a handler without siginfo, which has no 64-bit twin.
const I386_SIGRETURN: i64 = 119;

/// Up to so many calls get their exits from tracepoints of their own.
const MAX_OWN_EXITS: usize = 2;

pub struct Triggers {
    pub events: Vec<PlannedEvent>,
    /// Counts the entries into the chosen system calls, whatever their arguments.
    pub entry_counter: Option<PlannedEvent>,
}

/// Which tracepoints close the windows of named calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exits {
    /// Each call's own, where it has one.
    Own,
    /// One filtered event for all. Each fork copies every event, and each switch walks them.
    Shared,
}

impl Exits {
    /// `raw_exit` is any event on that tracepoint.
    pub fn choose(settings: &WindowSettings, raw_exit: &Event) -> Self {
        let mut programs = ForeignPrograms::default();
        programs.look(RAW_EXIT, raw_exit);
        match &settings.syscalls {
            Some(Syscalls::Named(calls))
                if calls.len() > MAX_OWN_EXITS && !programs.any_on(RAW_EXIT) =>
            {
                Self::Shared
            }
            _ => Self::Own,
        }
    }
}

pub fn resolve(
    settings: &WindowSettings,
    exits: Exits,
    tracefs: &Tracefs,
    probes: &mut Probes<'_>,
) -> Result<Triggers> {
    let (mut events, mut entry_counter) = (Vec::new(), None);
    if let Some(syscalls) = &settings.syscalls {
        let mut counter = PlannedEvent::from(tracefs.tracepoint(RAW_ENTER)?);
        match syscalls {
            Syscalls::All => events = vec![raw(Role::Start, tracefs)?, raw(Role::Stop, tracefs)?],
            Syscalls::Named(calls) => {
                events = named_calls(calls, settings, exits, tracefs)?;
                let mut numbers = i386_numbers(calls, settings);
                numbers.extend(calls.iter().map(|call| i64::from(call.number)));
                counter.require_number(numbers);
            }
        }
        entry_counter = Some(counter);
    }
    let mut specs: Vec<_> = settings.start.iter().map(|spec| (spec.clone(), Role::Start)).collect();
    specs.extend(settings.stop.iter().map(|spec| (spec.clone(), Role::Stop)));
    for function in &settings.functions {
        for (point, role) in
            [(ProbePoint::Offset(0), Role::Start), (ProbePoint::Return, Role::Stop)]
        {
            let trigger = Trigger::Probe { function: function.clone(), point };
            specs.push((Spec { trigger, condition: None }, role));
        }
    }
    for (index, (spec, role)) in specs.iter().enumerate() {
        match specs[..index].iter().find(|(earlier, _)| earlier == spec) {
            Some((_, earlier)) => {
                ensure!(earlier == role, "--start and --stop are the same trigger")
            }
            None => events.push(from_spec(spec, tracefs, probes)?.trigger(*role)),
        }
    }
    if let Some(condition) = &settings.condition {
        let mut starts = events.iter_mut().filter(|event| event.role == Role::Start);
        starts.try_for_each(|start| restrict(start, condition))?;
    }
    if settings.may_nest() {
        let stops = events.iter_mut().filter(|event| event.role == Role::Stop);
        stops.for_each(|stop| event::set_aux_action(&mut stop.attr, 0));
    }
    Ok(Triggers { events, entry_counter })
}

/// A call's own entry tracepoint names its arguments, so it is used wherever there is one.
fn named_calls(
    calls: &[Syscall],
    settings: &WindowSettings,
    exits: Exits,
    tracefs: &Tracefs,
) -> Result<Vec<PlannedEvent>> {
    let mut events = Vec::new();
    let raw_entries_32 = i386_numbers(calls, settings);
    let mut raw_entries = BTreeSet::new();
    let mut raw_exits = raw_entries_32.clone();
    for call in calls {
        let number = i64::from(call.number);
        let own = |side| tracefs.find(&format!("syscalls:sys_{side}_{}", call.name));
        match own("enter")? {
            Some(entry) => events.push(PlannedEvent::from(entry).trigger(Role::Start)),
            None => raw_entries.extend([number]),
        }
        match (call.name, own("exit")?) {
            ("execve" | "execveat", _) => {
                raw_exits.extend(EXECVE_NUMBERS.into_iter().chain([number]))
            }
            ("rt_sigreturn", _) => raw_exits.extend([NO_NUMBER, number]),
            (_, Some(exit)) if exits == Exits::Own => {
                events.push(PlannedEvent::from(exit).trigger(Role::Stop));
            }
            _ => raw_exits.extend([number]),
        }
    }
    for (numbers, width) in [(raw_entries, TaskWidth::Bits64), (raw_entries_32, TaskWidth::Bits32)]
    {
        if !numbers.is_empty() {
            let mut event = raw(Role::Start, tracefs)?;
            event.require_number(numbers);
            event.only_from = Some(width);
            event.sample_task_width();
            events.push(event);
        }
    }
    if !raw_exits.is_empty() {
        let mut event = raw(Role::Stop, tracefs)?;
        event.require_number(raw_exits);
        events.push(event);
    }
    Ok(events)
}

/// None unless the calls of 32-bit programs are recorded.
fn i386_numbers(calls: &[Syscall], settings: &WindowSettings) -> BTreeSet<i64> {
    let mut numbers = BTreeSet::new();
    if settings.compat {
        numbers.extend(calls.iter().flat_map(|call| call.i386_numbers()).map(i64::from));
        if calls.iter().any(|call| call.name == "rt_sigreturn") {
            numbers.insert(I386_SIGRETURN);
        }
    }
    numbers
}

fn raw(role: Role, tracefs: &Tracefs) -> Result<PlannedEvent> {
    let name = if role == Role::Start { RAW_ENTER } else { RAW_EXIT };
    let mut event = PlannedEvent::from(tracefs.tracepoint(name)?).trigger(role);
    if role == Role::Stop {
        event.sample_task_width();
    }
    Ok(event)
}

fn from_spec(spec: &Spec, tracefs: &Tracefs, probes: &mut Probes<'_>) -> Result<PlannedEvent> {
    let mut event = match &spec.trigger {
        Trigger::Tracepoint(name) => tracefs.tracepoint(name)?.into(),
        Trigger::Probe { function, point } => {
            let mut event = PlannedEvent::from(probes.define(function, *point)?);
            if point.offset() == 0 {
                event.function = Some(function.name.clone());
            }
            event
        }
        Trigger::Breakpoint { address, length, access } => breakpoint(address, *length, *access)?,
    };
    if let Some(condition) = &spec.condition {
        restrict(&mut event, condition)?;
    }
    Ok(event)
}

fn breakpoint(place: &str, length: Option<u64>, access: Access) -> Result<PlannedEvent> {
    let address = match parse_number(place) {
        Some(address) => address,
        None => kallsyms::require(&kallsyms::read()?, place)?,
    };
    let length = match access {
        // The kernel wants a word here, whatever the instruction's length.
        Access::Execute => 8,
        _ => length.unwrap_or(1 << address.trailing_zeros().min(2)),
    };
    ensure!(
        access == Access::Execute || address.is_multiple_of(length),
        "a breakpoint of {length} bytes needs an address that is a multiple of {length}"
    );
    let mut attr = event::attr(abi::PERF_TYPE_BREAKPOINT, 0);
    attr.bp_type = access as u32;
    attr.bp_addr = address;
    attr.bp_len = length;
    Ok(PlannedEvent::new(&format!("mem:{place}"), attr, Placement::Member))
}

fn restrict(event: &mut PlannedEvent, condition: &str) -> Result<()> {
    let filter = event
        .fields()
        .context("a breakpoint has no fields")
        .and_then(|format| condition::translate(condition, &format))
        .with_context(|| format!("can't apply `{condition}` to {}", event.name))?;
    event.require(&filter);
    Ok(())
}
