//! `ptslice record`: records here or in a guest, then reports.

mod args;
pub mod guest;

pub use args::Args;

use crate::commands::decode;
use crate::commands::vm;
use crate::render::terminal;
use anyhow::{Context, Result, ensure};
use ptslice_live::linux::rights;
use ptslice_live::record::{self, settings::Settings};
use ptslice_system::Unsupported;
use ptslice_system::guest::in_guest;
use ptslice_text::counted;
use std::process::ExitCode;

pub fn run(args: Args) -> Result<ExitCode> {
    if let Some(group) = &args.guard_probes {
        return record::guard_probes(group).map(|()| ExitCode::SUCCESS);
    }
    if args.vm.wants_guest() {
        return record_in_guest_and_report(&args);
    }
    let status = record_here(&args.settings(), args.no_report)?;
    // With --vm the host reports: it decodes far faster than the guest.
    if args.vm.vm { Ok(status.into()) } else { report(&args, status) }
}

/// Returns the command's status. A report would repeat the warnings, so they are left to it.
fn record_here(settings: &Settings, no_report: bool) -> Result<u8> {
    let outcome = record::run(settings).map_err(|error| suggest_guest(error, settings))?;
    if let Some(incident) = &outcome.incident {
        terminal::note(format_args!("took the snapshot: {incident}"));
    }
    // A guest's recording is announced by the host, once it is there.
    if !ptslice_system::stash::is_offered() {
        let calls = counted(outcome.windows, "call");
        terminal::note(format_args!("recorded {calls} in {}", settings.output.display()));
    }
    if no_report || outcome.failure.is_some() {
        outcome.warnings.iter().for_each(terminal::warn);
    }
    outcome.failure.map_or(Ok(outcome.exit_code), Err)
}

/// The host's part of `record --vm`.
pub fn record_in_guest(args: &Args) -> Result<vm::Recorded> {
    let settings = args.settings();
    // What is wrong on any machine is refused before a guest boots.
    settings.windows.require_trigger()?;
    ensure!(
        !settings.target.attaches(),
        "a guest can't see this machine's processes: with --vm, give a command after --"
    );
    settings.check()?;
    record::check_room(&args.output)?;
    vm::record_in_guest(&args.guest_settings(), &guest::Order::of(args), &args.output)
}

fn record_in_guest_and_report(args: &Args) -> Result<ExitCode> {
    let recorded = record_in_guest(args)?;
    match recorded.status {
        Ok(status) if recorded.is_there => report(args, status),
        Ok(status) => Ok(status.into()),
        Err(error) => {
            if recorded.is_there {
                // With a failing status, a failing report is only a warning.
                report(args, 1)?;
            }
            Err(error)
        }
    }
}

/// A failing command's status matters more than a failing report's.
fn report(args: &Args, status: u8) -> Result<ExitCode> {
    let reported =
        if args.no_report { Ok(()) } else { decode::report_after_recording(&args.output) };
    match reported.context("can't decode the recording") {
        // A trace without time is whole, but needs a flag that the error names.
        Err(error) if matches!(error.downcast_ref(), Some(ptslice_decoder::Error::Cut(_))) => {
            terminal::warn(format_args!("{error:#}"));
        }
        Err(error) if status == 0 => return Err(error),
        Err(error) => terminal::warn(format_args!("{error:#}")),
        Ok(()) => {}
    }
    Ok(status.into())
}

fn suggest_guest(error: anyhow::Error, settings: &Settings) -> anyhow::Error {
    if !error.is::<Unsupported>() || in_guest() {
        return error;
    }
    let command = if settings.target.attaches() {
        "ptslice record --vm -s SYSCALL -- COMMAND".into()
    } else {
        rights::command_line_with(&["--vm"])
    };
    Unsupported(format!("{error:#}\n  an emulated guest needs none of this: {command}")).into()
}
