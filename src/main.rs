//! The `ptslice` command: parses the command line, runs one command, and maps its result to an exit code.

mod cli;
mod decode;
mod doctor;
mod dump;
mod exit;
mod export;
mod input;
mod linux;
mod manual;
mod pack;
mod record;
mod source;
mod stat;
mod table;
mod terminal;
mod timeline;
mod views;
mod vm;
mod wording;

use clap::Parser;
use std::process::ExitCode;

fn main() -> ExitCode {
    // As a guest's first process we are given kernel parameters, not a command line.
    if let Some(code) = vm::run_as_init() {
        return code;
    }
    cli::Cli::parse().run().unwrap_or_else(|error| exit::report(&error))
}
