//! The `ptslice` command: parses the command line, runs one command, and maps its result to an exit code.

mod cli;
mod commands;
mod decode;
mod dump;
mod exit;
mod export;
mod input;
mod manual;
mod pack;
mod recorded_profile;
mod render;
mod source;
mod table;
mod terminal;
mod timeline;
mod views;
mod wording;

use clap::Parser;
use std::process::ExitCode;

fn main() -> ExitCode {
    terminal::print_library_messages();
    // As a guest's first process we are given kernel parameters, not a command line.
    if let Some(code) = commands::vm::run_as_init() {
        return code;
    }
    cli::Cli::parse().run().unwrap_or_else(|error| exit::report(&error))
}
