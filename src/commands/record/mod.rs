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

use crate::commands::linux::tracefs::Tracefs;
use crate::commands::linux::{output, rights};
use crate::commands::vm;
use crate::exit::Unsupported;
use crate::{decode, terminal, wording};
use anyhow::{Context, Result};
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
        return record_in_guest(&args);
    }
    let (outcome, status) = record(&args).map_err(|error| suggest_guest(error, &args))?;
    if let Some(incident) = &outcome.incident {
        terminal::note(format_args!("took the snapshot: {incident}"));
    }
    let calls = wording::counted(outcome.windows, "call");
    terminal::note(format_args!("recorded {calls} in {}", args.output.display()));
    if args.no_report || outcome.failure.is_some() {
        outcome.warnings.iter().for_each(terminal::warn);
    }
    match outcome.failure {
        Some(error) => Err(error),
        // With --vm the host reports: it decodes far faster than the guest.
        None if args.vm.vm => Ok(status.into()),
        None => report(&args, status),
    }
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

fn record_in_guest(args: &Args) -> Result<ExitCode> {
    output::check_room(&args.output, file::is_replaceable)?;
    let mut came_back = false;
    let status = vm::rerun_in_guest_with(&args.vm, &[&args.output], &mut |path| {
        came_back = true;
        output::make_room(path, file::is_replaceable)
    })?;
    if came_back { report(args, status) } else { Ok(status.into()) }
}

/// A failing command's status matters more than a failing report's.
fn report(args: &Args, status: u8) -> Result<ExitCode> {
    let reported =
        if args.no_report { Ok(()) } else { decode::report_after_recording(&args.output) };
    match reported.context("can't decode the recording") {
        Err(error) if status == 0 => return Err(error),
        Err(error) => terminal::warn(format_args!("{error:#}")),
        Ok(()) => {}
    }
    Ok(status.into())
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
