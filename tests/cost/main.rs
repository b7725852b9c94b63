//! `ptslice cost` and `decode --cost`, and the coverage of a patch.

mod fixtures;
mod in_guest;
mod patch_in_guest;
mod priced;
#[path = "../support/mod.rs"]
mod support;
mod threads;
mod values_in_guest;

use serde_json::Value;
use std::path::Path;
use support::{ptslice, stdout_of};

/// What `ptslice WORDS.. TRACE --json` prints.
#[track_caller]
fn json_of(words: &str, trace: &Path) -> Value {
    serde_json::from_str(&stdout_of(ptslice().args(words.split(' ')).arg(trace).arg("--json")))
        .unwrap()
}

fn rows<'a>(report: &'a Value, list: &str) -> &'a [Value] {
    report[list].as_array().unwrap()
}
