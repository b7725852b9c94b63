//! `why` on whole programs: its score on the corpus of failures, and `why --vm`.

mod case;
mod in_guest;
mod score;
#[path = "../support/mod.rs"]
mod support;

use serde_json::Value;

/// The answers that `why --json` printed, one a line.
#[track_caller]
fn answers(stdout: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"));
    stdout.lines().map(parse).collect()
}

/// An array's items; none for anything else.
fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}
