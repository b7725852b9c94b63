//! The events that open and close windows.

use super::condition;
use super::event::{Placement, PlannedEvent, TaskWidth};
use super::probes::Probes;
use super::spec::{Access, ProbePoint, Spec, Trigger};
use crate::linux::event::{self, abi};
use crate::linux::kallsyms;
use crate::linux::tracefs::Tracefs;
use crate::record::settings::WindowSettings;
use crate::syscalls::{EXECVE_NUMBERS, NO_NUMBER, RAW_ENTER, RAW_EXIT, Syscalls, number_filter};
use anyhow::{Context, Result, ensure};
use ptslice_kernel::syscall::Syscall;
use ptslice_perf::notes::Role;
use ptslice_text::parse_number;
use std::collections::BTreeSet;

/// The i386 return from a handler without siginfo, which has no 64-bit twin.
const I386_SIGRETURN: i64 = 119;
/// The instruction pointer's bit in `sample_regs_user`. The task's ABI comes with any register.
const ONE_REGISTER: u64 = 1 << 8;

pub fn resolve(
    settings: &WindowSettings,
    tracefs: &Tracefs,
    probes: &mut Probes<'_>,
) -> Result<Vec<PlannedEvent>> {
    let mut events = match &settings.syscalls {
        Some(Syscalls::Named(calls)) => named_calls(calls, settings, tracefs)?,
        Some(Syscalls::All) => vec![raw(Role::Start, tracefs)?, raw(Role::Stop, tracefs)?],
        None => Vec::new(),
    };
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
    Ok(events)
}

/// Each call's own tracepoints where they do the job, and the raw ones for the rest.
fn named_calls(
    calls: &[Syscall],
    settings: &WindowSettings,
    tracefs: &Tracefs,
) -> Result<Vec<PlannedEvent>> {
    let mut events = Vec::new();
    // The numbers that are left to the raw tracepoints.
    let mut entries = BTreeSet::new();
    let mut entries_32 = BTreeSet::new();
    let mut exits = BTreeSet::new();
    for call in calls {
        let own = |side| tracefs.find(&format!("syscalls:sys_{side}_{}", call.name));
        match own("enter")? {
            Some(entry) => events.push(PlannedEvent::from(entry).trigger(Role::Start)),
            None => entries.extend([i64::from(call.number)]),
        }
        match (call.name, own("exit")?) {
            ("execve" | "execveat", _) => {
                exits.extend(EXECVE_NUMBERS.into_iter().chain([call.number.into()]))
            }
            ("rt_sigreturn", _) => exits.extend([NO_NUMBER, call.number.into()]),
            (_, Some(exit)) => events.push(PlannedEvent::from(exit).trigger(Role::Stop)),
            (_, None) => exits.extend([i64::from(call.number)]),
        }
        if settings.compat {
            entries_32.extend(call.i386_numbers().map(i64::from));
            if call.name == "rt_sigreturn" {
                entries_32.insert(I386_SIGRETURN);
            }
        }
    }
    exits.extend(&entries_32);
    for (numbers, width) in [(entries, TaskWidth::Bits64), (entries_32, TaskWidth::Bits32)] {
        if !numbers.is_empty() {
            let mut event = raw(Role::Start, tracefs)?;
            event.require(&number_filter(numbers));
            event.only_from = Some(width);
            event.attr.sample_type |= u64::from(abi::PERF_SAMPLE_REGS_USER);
            event.attr.sample_regs_user = ONE_REGISTER;
            events.push(event);
        }
    }
    if !exits.is_empty() {
        let mut event = raw(Role::Stop, tracefs)?;
        event.require(&number_filter(exits));
        events.push(event);
    }
    Ok(events)
}

fn raw(role: Role, tracefs: &Tracefs) -> Result<PlannedEvent> {
    let name = if role == Role::Start { RAW_ENTER } else { RAW_EXIT };
    Ok(PlannedEvent::from(tracefs.tracepoint(name)?).trigger(role))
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
