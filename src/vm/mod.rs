//! Running a command in an emulated guest that has a software PT unit.
#![allow(dead_code, unused_imports)]

mod options;

pub use options::VmOptions;

use anyhow::Result;
use std::path::Path;
use std::process::ExitCode;

/// Set for every process in the guest.
const GUEST_VARIABLE: &str = "PTSLICE_GUEST";

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Result<ExitCode> {
    anyhow::bail!("this build has no `vm` command")
}

pub fn run_as_init() -> Option<ExitCode> {
    None
}

/// Whether this process runs in one of our guests.
pub fn in_guest() -> bool {
    std::env::var_os(GUEST_VARIABLE).is_some()
}

/// Runs this program again in a guest, with the same arguments, directory and environment, and
/// returns its exit status. Each of `outputs` that it wrote there comes back.
pub fn rerun_in_guest(options: &VmOptions, outputs: &[&Path]) -> Result<u8> {
    rerun_in_guest_with(options, outputs, &mut |_| Ok(()))
}

/// As `rerun_in_guest`, and calls `make_room` just before an output is put in its place.
pub fn rerun_in_guest_with(
    _options: &VmOptions,
    _outputs: &[&Path],
    _make_room: &mut dyn FnMut(&Path) -> Result<()>,
) -> Result<u8> {
    anyhow::bail!("this build can't start a guest")
}
