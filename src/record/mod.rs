//! `ptslice record`: flags, a plan of events, a session that holds them open, and a recorder that
//! drains their rings into a directory.

mod args;
mod calls;
mod code;
mod file;
mod intake;
mod plan;
mod recorder;
pub mod requirements;
mod round;
mod sample;
mod session;
mod snapshot;

pub use args::Args;

use crate::exit::Unsupported;
use crate::linux::tracefs::Tracefs;
use crate::linux::{output, rights};
use crate::{terminal, vm};
use anyhow::Result;
use plan::Plan;
use plan::probes::{self, Probes};
use recorder::{Outcome, Recorder};
use std::process::ExitCode;

pub fn run(args: Args) -> Result<ExitCode> {
    if let Some(group) = &args.guard_probes {
        return probes::guard(group).map(|()| ExitCode::SUCCESS);
    }
    args.check()?;
    if args.vm.wants_guest() {
        return record_in_guest(&args).map(ExitCode::from);
    }
    let (outcome, status) = record(&args).map_err(|error| suggest_guest(error, &args))?;
    let output = args.output.display();
    // With --vm the host reports: it decodes far faster than the guest.
    if let Some(incident) = &outcome.incident {
        terminal::note(format_args!("took the snapshot: {incident}"));
    }
    if args.no_report || outcome.failure.is_some() {
        outcome.warnings.iter().for_each(terminal::warn);
        let (windows, plural) =
            (terminal::grouped(outcome.windows), if outcome.windows == 1 { "" } else { "s" });
        terminal::note(format_args!("recorded {windows} call{plural} in {output}"));
    } else if !args.vm.vm {
        report(&args);
    }
    outcome.failure.map_or(Ok(status.into()), Err)
}

/// Returns the command's exit code too.
fn record(args: &Args) -> Result<(Outcome, u8)> {
    requirements::ALL.iter().try_for_each(|requirement| (requirement.check)().map(drop))?;
    output::check_room(&args.output, file::is_replaceable)?;
    let (pmu, tracefs) = (requirements::intel_pt()?, Tracefs::open()?);
    let mut target = args.target.prepare()?;
    if args.keep.is_snapshot() {
        target.signals.stop_on(libc::SIGUSR2)?;
    }
    let mut probes = Probes::new(&tracefs);
    let plan = Plan::new(args, &target, &pmu, &tracefs, &mut probes)?;
    let recorder = Recorder::prepare(args, &plan, &target, &pmu, &tracefs)?;
    if args.target.command.is_empty() {
        terminal::note("recording; Ctrl-C stops");
    }
    let outcome = recorder.run(&mut target)?;
    Ok((outcome, target.finish()))
}

fn record_in_guest(args: &Args) -> Result<u8> {
    output::check_room(&args.output, file::is_replaceable)?;
    let mut came_back = false;
    let status = vm::rerun_in_guest_with(&args.vm, &[&args.output], &mut |path| {
        came_back = true;
        output::make_room(path, file::is_replaceable)
    })?;
    if came_back && !args.no_report {
        report(args);
    }
    Ok(status)
}

fn report(args: &Args) {
    terminal::note(format_args!("recorded {}", args.output.display()));
}

fn suggest_guest(error: anyhow::Error, args: &Args) -> anyhow::Error {
    if !error.is::<Unsupported>() || vm::in_guest() {
        return error;
    }
    let command = match args.target.pid.is_empty() && args.target.tid.is_empty() {
        true => rights::command_line_with(&["--vm"]),
        false => "ptslice record --vm -s SYSCALL -- COMMAND".into(),
    };
    Unsupported(format!("{error:#}\n  an emulated guest needs none of this: {command}")).into()
}
