//! `ptslice diff` as a gate, and `record --entry`.

mod in_guest;
mod noise;
#[path = "../support/mod.rs"]
mod support;

use serde_json::Value;
use std::path::Path;

struct Diff {
    status: i32,
    text: String,
    json: Value,
}

impl Diff {
    /// Runs it for people and with `--json`. `flags` are split at spaces.
    fn of(traces: &[&Path], flags: &str) -> Self {
        let [text, json] = [None, Some("--json")].map(|form| {
            let mut command = support::ptslice();
            command.arg("diff").args(traces).args(flags.split_whitespace()).args(form);
            command.output().unwrap()
        });
        assert_eq!(text.status, json.status);
        Self {
            status: text.status.code().unwrap(),
            text: String::from_utf8([text.stdout, text.stderr].concat()).unwrap(),
            json: serde_json::from_slice(&json.stdout).unwrap_or_default(),
        }
    }

    #[track_caller]
    fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }

    #[track_caller]
    fn says(self, words: &str) -> Self {
        assert!(self.text.contains(words), "`{words}` is not in:\n{}", self.text);
        self
    }

    /// What it found about the first call by name.
    fn row(&self) -> &Value {
        &self.json["syscalls"][0]
    }
}
