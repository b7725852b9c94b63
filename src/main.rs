//! The `ptslice` command: parses the command line, runs one command, and maps its result to an exit code.

mod cli;
mod commands;
mod exit;
mod render;

use clap::Parser;
use std::process::ExitCode;

fn main() -> ExitCode {
    render::terminal::print_library_messages();
    // As a guest's first process we are given kernel parameters, not a command line.
    if let Some(code) = commands::vm::run_as_init() {
        return code;
    }
    cli::Cli::parse().run().unwrap_or_else(|error| exit::report(&error))
}
