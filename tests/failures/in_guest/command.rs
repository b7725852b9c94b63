//! `ptslice why --vm`, and the flags that choose an answer.

use crate::support::recording::assert_says;
use crate::support::{Step, ptslice, workload_with};
use crate::{answers, items};
use serde_json::Value;
use std::process::Stdio;
use std::sync::LazyLock;
use tempfile::TempDir;

/// It makes the loader look for each library in vain, before it reads its cache.
const SEARCH_PATH: &str = "-Wl,-rpath,/dev/shm/nowhere";

/// A directory with `run.data`, a recording of tests/workloads/stumble.c, and what its making printed.
static STUMBLE: LazyLock<(TempDir, Step)> = LazyLock::new(|| {
    let (directory, program) =
        (scratch(), workload_with("stumble", "stumble", &["-ldl", SEARCH_PATH]));
    let program = program.to_str().unwrap();
    let step = why(&directory, &["--vm", "--json", "-o", "run.data", "--", program]);
    (directory, step.ok())
});

fn scratch() -> TempDir {
    tempfile::Builder::new().prefix("ptslice-test").tempdir().unwrap()
}

fn why(directory: &TempDir, flags: &[&str]) -> Step {
    let mut why = ptslice();
    why.arg("why").args(flags).current_dir(directory).env("LC_ALL", "C").stdin(Stdio::null());
    let output = why.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Step { status: output.status.code().unwrap(), stdout, stderr }
}

/// The C library asks the kernel for features, and tries whether stdout is a terminal.
fn opens_and_writes(step: &Step) -> Vec<Value> {
    let mut answers = answers(&step.stdout);
    answers.retain(|it| ["openat", "write"].iter().any(|name| it["window"]["name"] == *name));
    answers
}

#[test]
fn a_commands_failures_come_last_first_and_each_once() {
    let step = &STUMBLE.1;
    let answers = opens_and_writes(step);
    let errnos: Vec<_> = answers.iter().map(|answer| &answer["errno"]).collect();
    assert_eq!(errnos, ["ENOENT", "EBADF", "ENOENT"], "{}", step.stdout);
    let ids: Vec<_> =
        answers.iter().map(|answer| answer["window"]["id"].as_u64().unwrap()).collect();
    assert!(ids[0] > ids[1] && ids[1] > ids[2], "{ids:?}");
    let operands = items(&answers[1]["because"][0]["operands"]);
    assert!(operands.iter().any(|operand| operand["name"] == "file.f_mode"), "{}", answers[1]);
    let repeats = format!("folded 4 earlier calls that failed like #{}: #{}", ids[1], ids[1] - 4);
    assert_says(&step.stderr, &[&repeats, "routine lookups", "this line is no answer"]);
}

#[test]
fn a_search_along_path_and_the_last_wait_are_folded() {
    let (directory, step) = &*STUMBLE;
    let calls = |stdout| -> Vec<_> {
        answers(stdout).iter().map(|it| it["window"]["name"].to_string()).collect()
    };
    let is_routine = |call: &String| call.contains("access") || call.contains("wait4");
    assert!(!calls(&step.stdout).iter().any(is_routine), "{}", step.stdout);
    let narrowed = why(directory, &["run.data", "--json", "-s", "wait4"]).ok();
    assert_says(&narrowed.stderr, &["folded 1 routine"]);
}

#[test]
fn the_recording_stays_for_more_questions() {
    let (directory, first) = &*STUMBLE;
    assert_eq!(why(directory, &["run.data", "--json"]).ok().stdout, first.stdout);
    let id = opens_and_writes(first)[1]["window"]["id"].to_string();
    let answer = |flags: &[&str]| {
        let step = why(directory, &[&["run.data", "--json", "-w", &id], flags].concat());
        answers(&step.ok().stdout).remove(0)
    };
    let (inferred, at) = (answer(&["--no-values"]), answer(&["--at", "vfs_write"]));
    assert_eq!(inferred["inferred"], true);
    assert!(inferred["function"] == "vfs_write" && items(&inferred["because"]).is_empty());
    assert_eq!([&at["subject"], &at["errno"]], ["function", "EBADF"]);
}
