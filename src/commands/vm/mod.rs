//! `ptslice vm`, and the `--vm` flag of other commands.

mod command;
mod options;

pub use command::{Args, run};
pub use options::VmOptions;

use crate::commands::record;
use crate::render::terminal;
use anyhow::{Context, Result};
use ptslice_live::record::{is_replaceable, prepare_ahead};
use ptslice_live::salvage;
use ptslice_system::guest::StoppedGuest;
use ptslice_text::counted;
use ptslice_vm::{Hooks, Settings, Task, Work};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::ExitCode;

/// Does the work of the guest's program that we were started as. None if we are plain ptslice.
pub fn run_as_init() -> Option<ExitCode> {
    let hooks = Hooks { before_saving: prepare_ahead, call: record::guest::run };
    Some(match ptslice_vm::run_as_init(hooks)? {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => crate::exit::report(&error),
    })
}

/// Runs this program again in a guest, with the same arguments, directory and environment, and
/// returns its exit status. Each of `outputs` that it wrote there comes back.
pub fn rerun_in_guest(options: &VmOptions, outputs: &[&Path]) -> Result<u8> {
    let task = Task { work: Work::Command(own_command_line()?), outputs, salvage: None };
    ptslice_vm::run(&options.guest.settings(), task)?.merge_outputs(outputs)
}

/// How `record --vm` went.
pub struct Recorded {
    /// Whether a new recording is in its place.
    pub is_there: bool,
    /// The command's exit status, or why there is none.
    pub status: Result<u8>,
}

/// Has a guest carry out `order`. If it crashes, what it had recorded is salvaged.
pub fn record_in_guest(
    settings: &Settings,
    order: &record::guest::Order,
    output: &Path,
) -> Result<Recorded> {
    let mut salvaged = None;
    let mut rescue = |guest: &mut dyn StoppedGuest| {
        let directory = salvage::rescue(guest).inspect_err(|error| {
            terminal::warn(format_args!("can't salvage the recording: {error:#}"));
        });
        salvaged = Some(directory.unwrap_or_default());
    };
    let work = Work::Call(postcard::to_stdvec(order)?);
    let task = Task { work, outputs: &[], salvage: Some(&mut rescue) };
    let finished = ptslice_vm::run(settings, task)?;
    let written = match salvaged {
        Some(directory) => directory,
        None => salvage::collect(&finished.stash()).context("can't close the recording")?,
    };
    let Some(written) = written else {
        return Ok(Recorded { is_there: false, status: finished.status() });
    };
    let calls = salvage::windows_recorded(&finished.stash());
    if let Some(crash) = &finished.crash
        && let Err(error) = salvage::mark_crash(&written, &crash.reason, &crash.console)
    {
        terminal::warn(format_args!("can't note the crash in the recording: {error}"));
    }
    if settings.values_limit.is_some()
        && let Err(error) = add_values(&finished.values(), &written)
    {
        terminal::warn(format_args!("can't keep all the values: {error}"));
    }
    if let Err(error) = finished.replace_directory(&written, output, is_replaceable) {
        // A crash and its exit status matter more.
        let Err(crash) = finished.status() else { return Err(error) };
        terminal::error(format_args!("{error:#}"));
        return Err(crash);
    }
    let place = output.display();
    match calls {
        Some(calls) => {
            terminal::note(format_args!("recorded {} in {place}", counted(calls, "call")))
        }
        None => terminal::note(format_args!("kept what was recorded in {place}")),
    }
    if let Some(crash) = &finished.crash {
        let console = output.join(ptslice_perf::file::CRASH);
        terminal::note(format_args!("{}; its console is in {}", crash.reason, console.display()));
    }
    Ok(Recorded { is_there: true, status: finished.status() })
}

/// Moves the software PT unit's log into the recording.
fn add_values(log: &Path, recording: &Path) -> io::Result<()> {
    let stored = File::create_new(recording.join(ptslice_perf::file::VALUES))?;
    if let Some(early_end) = ptslice_decoder::values::compress(File::open(log)?, stored)? {
        terminal::warn(early_end);
    }
    fs::remove_file(log)
}

fn own_command_line() -> Result<Vec<OsString>> {
    let program = std::env::current_exe().context("can't find this program's file")?;
    Ok(std::iter::once(program.into()).chain(std::env::args_os().skip(1)).collect())
}
