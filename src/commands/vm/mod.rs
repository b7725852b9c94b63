//! `ptslice vm`, and the `--vm` flag of other commands.

mod command;
mod options;

pub use command::{Args, run};
pub use options::VmOptions;

use anyhow::{Context, Result};
use std::path::Path;
use std::process::ExitCode;

/// Does the work of the guest's program that we were started as. None if we are plain ptslice.
pub fn run_as_init() -> Option<ExitCode> {
    Some(match ptslice_vm::run_as_init()? {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => crate::exit::report(&error),
    })
}

/// Runs this program again in a guest, with the same arguments, directory and environment, and
/// returns its exit status. Each of `outputs` that it wrote there comes back.
pub fn rerun_in_guest(options: &VmOptions, outputs: &[&Path]) -> Result<u8> {
    rerun_in_guest_with(options, outputs, &mut |_| Ok(()))
}

/// As `rerun_in_guest`, and calls `make_room` just before an output is put in its place.
pub fn rerun_in_guest_with(
    options: &VmOptions,
    outputs: &[&Path],
    make_room: &mut dyn FnMut(&Path) -> Result<()>,
) -> Result<u8> {
    let program = std::env::current_exe().context("can't find this program's file")?;
    let command = std::iter::once(program.into()).chain(std::env::args_os().skip(1)).collect();
    ptslice_vm::run(&options.guest.settings(), command, outputs, make_room)
}
