//! `browse`, driven through a pseudo-terminal and checked against the other views.

mod calls;
mod in_guest;
mod list;
#[path = "../support/mod.rs"]
mod support;
mod terminal;
mod tty;

use serde_json::Value;
use std::path::Path;

const BACK: &str = "\x7f";

/// What another view prints. `words` are split at spaces.
fn printed(words: &str, trace: &Path) -> String {
    let output = support::ptslice().args(words.split(' ')).arg(trace).output().unwrap();
    assert!(!output.stdout.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn json(words: &str, trace: &Path) -> Value {
    serde_json::from_str(&printed(&format!("{words} --json"), trace)).unwrap()
}

fn windows(trace: &Path) -> Vec<Value> {
    json("decode", trace)["windows"].as_array().unwrap().clone()
}
