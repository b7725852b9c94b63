//! Running a command in an emulated guest that has a software PT unit.
//!
//! `debian` fetches QEMU and a kernel into the `cache`, `host` drives QEMU, and `guest` is what
//! ptslice does inside. The two sides share only the `protocol`.

mod cache;
mod command;
mod debian;
mod guest;
mod host;
mod kernel;
mod options;
mod protocol;
mod qemu;
mod tether;

pub use command::{Args, run};
pub use guest::run_as_init;
pub use options::VmOptions;

use anyhow::{Context, Result};
pub use ptslice_system::guest::in_guest;
use std::path::Path;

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
    host::run(&options.guest, command, outputs, make_room)
}
