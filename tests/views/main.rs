//! `show`, `why` and `diff`, run on fixtures, on the shared captures and on recordings from the guest.

mod diff;
mod in_guest;
mod outline;
mod show;
#[path = "../support/mod.rs"]
mod support;
mod why;

use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::Command;

struct Run {
    status: i32,
    stdout: String,
    stderr: String,
}

/// `flags` are split at spaces.
fn run(command: &str, traces: &[&Path], flags: &str) -> Run {
    Run::of(support::ptslice().arg(command).args(traces).args(flags.split_whitespace()))
}

impl Run {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code().expect(&stderr), stdout, stderr }
    }

    #[track_caller]
    fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}{}", self.stdout, self.stderr);
        self
    }

    /// On either stream.
    #[track_caller]
    fn says(self, text: &str) -> Self {
        let all = format!("{}{}", self.stdout, self.stderr);
        assert!(all.contains(text), "`{text}` is not in:\n{all}");
        self
    }

    #[track_caller]
    fn objects(&self) -> Vec<Value> {
        let objects = serde_json::Deserializer::from_str(&self.stdout).into_iter();
        objects.collect::<Result<_, _>>().expect(&self.stderr)
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).expect(&self.stderr)
    }
}

fn capture(name: &str) -> PathBuf {
    support::capture(name).join("perf.data")
}

/// Every complete window, as `decode` counts it by another way than the views.
fn windows(trace: &Path) -> Vec<Value> {
    let mut windows =
        run("decode", &[trace], "--json").json()["windows"].as_array().unwrap().clone();
    windows.retain(|window| window["complete"] == true);
    windows
}

/// Own and fault instructions.
fn covered(window: &Value) -> i64 {
    ["own", "fault"].iter().map(|class| window["instructions"][class].as_i64().unwrap()).sum()
}
