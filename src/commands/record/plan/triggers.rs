//! The events that open and close windows.

use super::probes::Probes;
use super::spec::{Access, Spec, Trigger};
use super::{Place, Planned, condition};
use crate::commands::linux::event::{self, abi};
use crate::commands::linux::kallsyms::Kallsyms;
use crate::commands::linux::parse_number;
use crate::commands::linux::tracefs::Tracefs;
use crate::commands::record::args::WindowArgs;
use anyhow::{Context, Result, ensure};
use ptslice_decoder::format::notes::Role;
use ptslice_decoder::format::tracepoint::Format;
use ptslice_decoder::syscall::Syscall;
use std::collections::BTreeSet;

/// A new program returns from the `execve` of its own kind: x86-64, i386 or x32.
const EXECVE_NUMBERS: [i64; 3] = [59, 11, 0x4000_0208];
/// Restoring a signal frame overwrites the call's number with this.
const NO_NUMBER: i64 = -1;
/// The i386 return from a handler without siginfo, which has no 64-bit twin.
const I386_SIGRETURN: i64 = 119;
/// The instruction pointer's bit in `sample_regs_user`. The task's ABI comes with any register.
const ONE_REGISTER: u64 = 1 << 8;

pub fn resolve(
    args: &WindowArgs,
    compat: bool,
    tracefs: &Tracefs,
    probes: &mut Probes<'_>,
) -> Result<Vec<Planned>> {
    let mut events = match args.syscalls.named() {
        Some(calls) => named_calls(&calls, compat, tracefs)?,
        None if args.syscalls.is_all() => {
            vec![raw(Role::Start, tracefs)?, raw(Role::Stop, tracefs)?]
        }
        None => Vec::new(),
    };
    let mut specs: Vec<_> = args.start.iter().map(|spec| (spec.clone(), Role::Start)).collect();
    specs.extend(args.stop.iter().map(|spec| (spec.clone(), Role::Stop)));
    for function in &args.function {
        for (on_return, role) in [(false, Role::Start), (true, Role::Stop)] {
            let trigger = Trigger::Probe { function: function.clone(), offset: 0, on_return };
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
    if let Some(condition) = &args.condition {
        let mut starts = events.iter_mut().filter(|event| event.role == Role::Start);
        starts.try_for_each(|start| restrict(start, condition))?;
    }
    if args.may_nest() {
        let stops = events.iter_mut().filter(|event| event.role == Role::Stop);
        stops.for_each(|stop| event::set_aux_action(&mut stop.attr, 0));
    }
    Ok(events)
}

/// Each call's own tracepoints where they do the job, and the raw ones for the rest.
fn named_calls(calls: &[Syscall], compat: bool, tracefs: &Tracefs) -> Result<Vec<Planned>> {
    let mut events = Vec::new();
    let [mut entries, mut entries_32, mut exits] = [(); 3].map(|()| BTreeSet::<i64>::new());
    for call in calls {
        let own = |side| tracefs.find(&format!("syscalls:sys_{side}_{}", call.name));
        match own("enter")? {
            Some(entry) => events.push(Planned::from(entry).trigger(Role::Start)),
            None => entries.extend([i64::from(call.number)]),
        }
        match (call.name, own("exit")?) {
            ("execve" | "execveat", _) => {
                exits.extend(EXECVE_NUMBERS.into_iter().chain([call.number.into()]))
            }
            ("rt_sigreturn", _) => exits.extend([NO_NUMBER, call.number.into()]),
            (_, Some(exit)) => events.push(Planned::from(exit).trigger(Role::Stop)),
            (_, None) => exits.extend([i64::from(call.number)]),
        }
        if compat {
            entries_32.extend(call.i386_numbers().map(i64::from));
            entries_32.extend((call.name == "rt_sigreturn").then_some(I386_SIGRETURN));
        }
    }
    exits.extend(&entries_32);
    let raw_events = [
        (Role::Start, entries, Some(false)),
        (Role::Start, entries_32, Some(true)),
        (Role::Stop, exits, None),
    ];
    for (role, numbers, only_32_bit) in raw_events.into_iter().filter(|raw| !raw.1.is_empty()) {
        let mut event = raw(role, tracefs)?;
        event.require(&any_of(&numbers));
        if only_32_bit.is_some() {
            event.only_32_bit = only_32_bit;
            event.attr.sample_type |= u64::from(abi::PERF_SAMPLE_REGS_USER);
            event.attr.sample_regs_user = ONE_REGISTER;
        }
        events.push(event);
    }
    Ok(events)
}

fn raw(role: Role, tracefs: &Tracefs) -> Result<Planned> {
    let side = if role == Role::Start { "enter" } else { "exit" };
    Ok(Planned::from(tracefs.tracepoint(&format!("raw_syscalls:sys_{side}"))?).trigger(role))
}

fn any_of(numbers: &BTreeSet<i64>) -> String {
    numbers.iter().map(|number| format!("id=={number}")).collect::<Vec<_>>().join("||")
}

fn from_spec(spec: &Spec, tracefs: &Tracefs, probes: &mut Probes<'_>) -> Result<Planned> {
    let mut event = match &spec.trigger {
        Trigger::Tracepoint(name) => tracefs.tracepoint(name)?.into(),
        Trigger::Probe { function, offset, on_return } => {
            let mut event = Planned::from(probes.define(function, *offset, *on_return)?);
            event.function = (*offset == 0).then(|| function.name.clone());
            event
        }
        Trigger::Breakpoint { address, length, access } => breakpoint(address, *length, *access)?,
    };
    if let Some(condition) = &spec.condition {
        restrict(&mut event, condition)?;
    }
    Ok(event)
}

fn breakpoint(place: &str, length: Option<u64>, access: Access) -> Result<Planned> {
    let address = parse_number(place).map_or_else(|| Kallsyms::read()?.address_of(place), Ok)?;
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
    Ok(Planned::new(&format!("mem:{place}"), attr, Place::Member))
}

fn restrict(event: &mut Planned, condition: &str) -> Result<()> {
    let format = event.format.as_deref().and_then(Format::parse);
    let filter = format
        .context("a breakpoint has no fields")
        .and_then(|format| condition::translate(condition, &format))
        .with_context(|| format!("can't apply `{condition}` to {}", event.name))?;
    event.require(&filter);
    Ok(())
}
