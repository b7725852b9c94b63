//! The limits that docs/limits.md states are real, and are no wider than it says.

mod code;
mod recorder;
#[path = "../support/mod.rs"]
mod support;
mod windows;

use std::process::Command;

/// The address of a symbol of tests/workloads/edges.c, as a trigger takes it.
fn address_in_edges(name: &str) -> String {
    let symbols = support::stdout_of(Command::new("nm").arg(support::workload("edges")));
    let line = symbols.lines().find(|line| line.split(' ').nth(2) == Some(name)).unwrap();
    format!("0x{}", &line[..16])
}
