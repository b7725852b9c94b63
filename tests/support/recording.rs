//! Making recordings in a guest, and what the decoders say about them.

use super::{ExecutionLog, Guest, GuestRun, Step, perf, ptslice, stdout_of};
use serde_json::Value;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::Command;

/// `rec NAME ARGS..` is a step that records to NAME.data. Reading kallsyms takes most of an emulated
/// recording's time, so scripts that load no kernel code can `freeze_symbols` first.
const PRELUDE: &str = r#"
rec() { name=$1; shift; step "$name" ptslice record --no-report -o "$name.data" "$@"; }
freeze_symbols() { cat /proc/kallsyms > /dev/shm/kallsyms; mount --bind /dev/shm/kallsyms /proc/kallsyms; }
await() { for _ in $(seq 6000); do if eval "$1" 2> /dev/null; then return; fi; sleep 0.1; done; false; }
"#;

pub type Check = fn(&GuestRun);

/// Runs the script once and every check on it, so that one failure hides no other.
pub fn check_all(guest: Guest, script: &str, checks: &[Check]) {
    let run = guest.run(&[PRELUDE, script].concat());
    let fails = |check: &&Check| catch_unwind(AssertUnwindSafe(|| check(&run))).is_err();
    let failures = checks.iter().filter(fails).count();
    if failures > 0 {
        let kept = run.path("");
        std::mem::forget(run);
        panic!("{failures} of {} checks failed; the files are in {}", checks.len(), kept.display());
    }
}

pub struct Recording<'a> {
    run: &'a GuestRun,
    name: String,
    pub path: PathBuf,
    pub step: Step,
    pub report: Value,
}

impl<'a> Recording<'a> {
    /// What the step `name` recorded. It must have succeeded.
    #[track_caller]
    pub fn of(run: &'a GuestRun, name: &str) -> Self {
        run.step(name).ok();
        Self::left_by(run, name)
    }

    #[track_caller]
    pub fn left_by(run: &'a GuestRun, name: &str) -> Self {
        Self::decoded(run, name, &[])
    }

    /// As `left_by`, with more flags for `decode`.
    #[track_caller]
    pub fn decoded(run: &'a GuestRun, name: &str, flags: &[&str]) -> Self {
        let path = run.path(&format!("{name}.data"));
        let report = serde_json::from_str(&stdout_of(
            ptslice().args(["decode", "--json"]).arg(&path).args(flags),
        ));
        Self { run, name: name.into(), path, step: run.step(name), report: report.unwrap() }
    }

    pub fn windows(&self) -> &[Value] {
        self.report["windows"].as_array().unwrap()
    }

    /// One key of every window.
    pub fn column(&self, key: &str) -> Vec<Value> {
        self.windows().iter().map(|window| window[key].clone()).collect()
    }

    /// The number that each `numbered` call of the scenarios carries.
    pub fn numbers(&self) -> Vec<i32> {
        self.windows().iter().map(number).collect()
    }

    /// Checks that there are so many windows, each of them whole, and that nothing was lost.
    #[track_caller]
    pub fn whole(self, count: usize) -> Self {
        let name = &self.name;
        let broken = self.windows().iter().find(|window| window["complete"] != true);
        assert_eq!(broken, None, "{name}: {}", self.report["totals"]);
        assert_eq!(self.windows().len(), count, "{name}");
        assert_eq!(self.report["totals"]["gaps"], 0, "{name}: {}", self.report["gaps"][0]);
        assert!(!self.step.stderr.contains("warning"), "{name}: {}", self.step.stderr);
        self
    }

    /// Checks that we decode exactly the instructions that the emulator traced.
    #[track_caller]
    pub fn exact(self) -> Self {
        self.log().assert_equals(&self.addresses(&[]));
        self
    }

    /// The same for stock perf, which must also find no error. For one CPU.
    #[track_caller]
    pub fn exact_in_perf(self) -> Self {
        let mut script = Command::new(perf());
        script.args(["script", "--itrace=i1ie", "-F", "event,ip", "-i"]).arg(&self.path);
        if self.path.join("symfs").exists() {
            script.arg("--symfs").arg(self.path.join("symfs"));
        }
        let output = script.output().unwrap();
        let [printed, complaints] =
            [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
        assert!(output.status.success() && complaints.is_empty(), "{}: {complaints}", self.name);
        let instructions = printed.lines().filter(|line| line.contains("instructions:"));
        let addresses: Vec<_> = instructions.map(|line| line.rsplit(' ').next().unwrap()).collect();
        self.log().assert_equals(&addresses.join("\n"));
        self
    }

    pub fn addresses(&self, flags: &[&str]) -> String {
        stdout_of(ptslice().args(["dump", "--ips"]).args(flags).arg(&self.path))
    }

    pub fn log(&self) -> ExecutionLog {
        self.run.log_of(&self.name)
    }

    /// From a kernel symbol to the next.
    #[track_caller]
    pub fn extent_of(&self, name: &str) -> Range<u64> {
        extent_of(&self.path, name)
    }

    /// Whether any window that `flags` select, whole or not, holds some of this kernel function.
    /// The function must exist.
    #[track_caller]
    pub fn has_in_a_window(&self, function: &str, flags: &[&str]) -> bool {
        self.extent_of(function);
        let flags = [&["--include", "all", "--incomplete"], flags].concat();
        let report = Self::decoded(self.run, &self.name, &flags).report;
        report["functions"].as_array().unwrap().iter().any(|row| row["name"] == function)
    }

    /// From the log alone: the instructions between a call's body and the next dispatch code, for each
    /// call that was traced in one stretch and met no interrupt.
    pub fn own_in_quiet_stretches(&self, body: &str) -> Vec<usize> {
        let [body, schedule] = [body, "__schedule"].map(|name| self.extent_of(name));
        let dispatch = ["do_syscall_64", "x64_sys_call"].map(|name| self.extent_of(name));
        let mut own = Vec::new();
        for stretch in self.log().0 {
            let was_switched = stretch.addresses.iter().any(|address| schedule.contains(address));
            let start = stretch.addresses.iter().position(|&address| address == body.start);
            if let Some(start) = start
                && stretch.interruptions == 0
                && !was_switched
            {
                let is_dispatch = |address| dispatch.iter().any(|code| code.contains(address));
                own.push(stretch.addresses[start..].iter().position(is_dispatch).unwrap());
            }
        }
        assert!(!own.is_empty(), "every call was interrupted");
        own
    }

    /// Whether the report counts instructions in a function whose name has this part.
    pub fn ran(&self, part: &str) -> bool {
        let report =
            stdout_of(ptslice().args(["decode", "--json", "--include", "all"]).arg(&self.path));
        let functions = serde_json::from_str::<Value>(&report).unwrap()["functions"].take();
        functions
            .as_array()
            .unwrap()
            .iter()
            .any(|function| function["name"].as_str().unwrap().contains(part))
    }
}

/// From one of a recording's kernel symbols to the next.
#[track_caller]
pub fn extent_of(recording: &Path, name: &str) -> Range<u64> {
    let kallsyms = std::fs::read_to_string(recording.join("kcore_dir/kallsyms")).unwrap();
    let address = |line: &str| u64::from_str_radix(&line[..16], 16).unwrap();
    let line = kallsyms.lines().find(|line| line.split_whitespace().nth(2) == Some(name));
    let start = address(line.unwrap_or_else(|| panic!("no symbol {name}")));
    start..kallsyms.lines().map(address).filter(|&other| other > start).min().unwrap()
}

/// The number that a `numbered` call of a workload carries.
pub fn number(window: &Value) -> i32 {
    -1 - argument(window, 0) as i32
}

pub fn argument(window: &Value, index: usize) -> u64 {
    let text = window["args"][index].as_str().unwrap_or_else(|| panic!("no argument in {window}"));
    u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap()
}

#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "expected {parts:?} in:\n{text}");
}
