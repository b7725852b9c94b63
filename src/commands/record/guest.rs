//! The guest's part of `record --vm`.

use super::{Args, record_here};
use anyhow::{Context, Result};
use ptslice_live::record::settings::Settings;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

/// The name of the output, and an earlier recording there, would make a steady guest take other paths.
const STEADY_OUTPUT: &str = "/ptslice.data";
const EARLIER_OUTPUT: &str = "/.earlier-ptslice.data";

/// What the host asks of the guest's recorder.
#[derive(Serialize, Deserialize)]
pub struct Order {
    settings: Settings,
    /// The recording comes back through the stash, so the guest may write it anywhere.
    output: OsString,
    no_report: bool,
    keeps_stdout_free: bool,
}

impl Order {
    pub fn of(args: &Args) -> Self {
        Self {
            settings: args.settings(),
            output: if args.vm.guest.steady { STEADY_OUTPUT.into() } else { (&args.output).into() },
            no_report: args.no_report,
            keeps_stdout_free: args.keeps_stdout_free,
        }
    }
}

/// Takes an encoded [`Order`], and returns the exit status.
pub fn run(order: &[u8]) -> u8 {
    carry_out(order).unwrap_or_else(|error| crate::exit::report_as_status(&error))
}

fn carry_out(order: &[u8]) -> Result<u8> {
    let order: Order = postcard::from_bytes(order)?;
    if order.keeps_stdout_free {
        nix::unistd::dup2_stdout(std::io::stderr())
            .context("can't redirect the command's output")?;
    }
    let output = PathBuf::from(order.output);
    // The guest has a /dev/shm of its own.
    let _ = output.parent().map(fs::create_dir_all);
    // The host checks and rotates its own recordings. Doing so here would read them through 9p.
    let _ = fs::rename(&output, EARLIER_OUTPUT);
    record_here(&Settings { output, ..order.settings }, order.no_report)
}
