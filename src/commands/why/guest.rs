//! The recording that `ptslice why --vm` makes before it explains.

use super::Args;
use crate::commands::record;
use anyhow::{Context, Result};
use clap::{Args as _, FromArgMatches};
use std::ffi::OsString;
use std::process::ExitCode;

/// For `why --vm` in a guest, which can't start another.
pub fn record_here(args: &Args) -> Result<ExitCode> {
    if args.json {
        // Each line of stdout is to be an answer.
        nix::unistd::dup2_stdout(std::io::stderr())
            .context("can't redirect the command's output")?;
    }
    record::run(record_args(args)?)
}

pub fn record_from_host(args: &Args) -> Result<crate::commands::vm::Recorded> {
    record::record_in_guest(&record_args(args)?)
}

/// What `ptslice record` would be given.
fn record_args(args: &Args) -> Result<record::Args> {
    let syscalls = match args.input.syscalls.named() {
        Some(named) => named.iter().map(|call| call.name).collect::<Vec<_>>().join(","),
        None => "all".into(),
    };
    let words = ["record", "--vm", "--values", "--no-report", "-s", &syscalls, "--"];
    let line = words.into_iter().map(OsString::from).chain(args.command.iter().cloned());
    let matches =
        record::Args::augment_args(clap::Command::new("record")).try_get_matches_from(line)?;
    let mut record = record::Args::from_arg_matches(&matches)?;
    record.output = args.output.clone();
    record.keeps_stdout_free = args.json;
    record.vm = args.vm.clone();
    Ok(record)
}
