//! A recording with some flags: its exports, and what `decode --json` says of it.

use crate::support::{fixture, ptslice, stdout_of};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

/// Each function's own instructions, by name.
pub type Counts = BTreeMap<String, u64>;

pub fn sum_by_name<'a>(counts: impl IntoIterator<Item = (&'a str, u64)>) -> Counts {
    let mut sums = Counts::new();
    for (name, count) in counts.into_iter().filter(|&(_, count)| count > 0) {
        *sums.entry(name.into()).or_default() += count;
    }
    sums
}

pub struct Case {
    trace: PathBuf,
    pub flags: Vec<String>,
    pub report: Value,
    directory: TempDir,
}

impl Case {
    pub fn new(trace: &Path, flags: &[&str]) -> Self {
        eprintln!("{} {flags:?}", trace.display());
        let report = stdout_of(ptslice().args(["decode", "--json"]).arg(trace).args(flags));
        Self {
            trace: trace.into(),
            flags: flags.iter().map(ToString::to_string).collect(),
            report: serde_json::from_str(&report).unwrap(),
            directory: tempfile::tempdir().unwrap(),
        }
    }

    pub fn fixture(name: &str, flags: &[&str]) -> Self {
        Self::new(&fixture(name), flags)
    }

    pub fn command(&self) -> Command {
        let mut command = ptslice();
        command.arg("export").arg(&self.trace).args(&self.flags).current_dir(&self.directory);
        command
    }

    /// The JSON that another command prints of the same recording.
    pub fn ask(&self, command: &str, flags: &[&str]) -> Value {
        let mut ptslice = ptslice();
        ptslice.args([command, "--json"]).arg(&self.trace).args(&self.flags).args(flags);
        serde_json::from_str(&stdout_of(&mut ptslice)).unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Exports to a file, whose ending names the format.
    #[track_caller]
    pub fn export(&self, name: &str, flags: &[&str]) -> PathBuf {
        assert_eq!(stdout_of(self.command().args(["-o", name]).args(flags)), "");
        self.path(name)
    }

    #[track_caller]
    pub fn text(&self, format: &str, flags: &[&str]) -> String {
        stdout_of(self.command().args(["--format", format, "-o", "-"]).args(flags))
    }

    pub fn list(&self, key: &str) -> &[Value] {
        self.report[key].as_array().unwrap()
    }

    pub fn functions(&self) -> Counts {
        let rows = self.list("functions").iter();
        sum_by_name(rows.map(|row| (row["name"].as_str().unwrap(), row["self"].as_u64().unwrap())))
    }

    pub fn instructions(&self) -> u64 {
        self.functions().values().sum()
    }
}
