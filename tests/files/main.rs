//! What ptslice reads and how it is installed: packs, paths, damaged and hostile input, help and man pages.

mod damage;
mod in_guest;
mod limits;
mod manual;
mod pack;
mod paths;
#[path = "../support/mod.rs"]
mod support;

use ptslice_decoder::{Search, Trace};
use serde_json::Value;
use std::path::Path;
use std::process::Command;
use support::{fixture, ptslice, stdout_of};

fn open(name: &str) -> Trace {
    Trace::open(&fixture(name), &Search::default()).unwrap()
}

fn decode(trace: &Path) -> Command {
    let mut command = ptslice();
    command.args(["decode", "--json"]).arg(trace);
    command
}

#[track_caller]
fn json_of(command: &mut Command) -> Value {
    serde_json::from_str(&stdout_of(command)).unwrap()
}

/// Checks that a command ends with status 2 and one line that has `cause`.
#[track_caller]
fn assert_refused(command: &mut Command, cause: &str) {
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2), "{command:?}: {message}");
    assert!(message.contains(cause) && message.lines().count() == 1, "not {cause:?}: {message}");
    assert!(output.stdout.is_empty());
}
