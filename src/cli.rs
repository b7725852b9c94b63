//! The list of commands. Each command's flags and help live beside its code.

use crate::commands::{
    browse, clock, cost, decode, diff, doctor, dump, export, gdb, list, manual, pack, record, show,
    stat, vm, why,
};
use clap::{CommandFactory, Parser, Subcommand};
use std::process::ExitCode;

/// Trace, explain and count single system calls with Intel PT, or without it
#[derive(Parser)]
#[command(version, max_term_width = 120, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  ptslice record -s uname -- uname         trace one call with Intel PT
  ptslice record --vm -s uname -- uname    the same without PT hardware
  ptslice show -w 1                        its call tree
  ptslice stat -s write -- make            count events inside write only";

#[derive(Subcommand)]
enum Command {
    Record(Box<record::Args>),
    Decode(Box<decode::Args>),
    Show(Box<show::Args>),
    Browse(Box<browse::Args>),
    Why(Box<why::Args>),
    Gdb(Box<gdb::Args>),
    Cost(Box<cost::Args>),
    Diff(Box<diff::Args>),
    Export(Box<export::Args>),
    Pack(Box<pack::Args>),
    Dump(Box<dump::Args>),
    Stat(Box<stat::Args>),
    Vm(vm::Args),
    Doctor(doctor::Args),
    List(list::Args),
    Clock(clock::Args),
    Man(manual::ManArgs),
    Completions(manual::CompletionsArgs),
}

impl Cli {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::Record(args) => record::run(*args),
            Command::Decode(args) => decode::run(*args),
            Command::Dump(args) => dump::run(*args),
            Command::Show(args) => show::run(*args),
            Command::Browse(args) => browse::run(*args),
            Command::Why(args) => why::run(*args),
            Command::Gdb(args) => gdb::run(*args),
            Command::Cost(args) => cost::run(*args),
            Command::Diff(args) => diff::run(*args),
            Command::Export(args) => export::run(*args),
            Command::Pack(args) => pack::run(*args),
            Command::Stat(args) => stat::run(*args),
            Command::Vm(args) => vm::run(args),
            Command::Doctor(args) => doctor::run(args),
            Command::List(args) => list::run(args),
            Command::Clock(args) => clock::run(args),
            Command::Man(args) => manual::man(args, Self::command()),
            Command::Completions(args) => manual::completions(args, Self::command()),
        }
    }
}
