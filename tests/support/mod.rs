//! What the integration tests share. Each test program declares `mod support;` and uses a part of it.
#![allow(dead_code, unused_imports)]

mod captures;
pub mod exercise;
mod guest;
mod log;

pub use captures::capture;
pub use guest::{Guest, GuestRun, Step, kernel_header, perf, rt_kernel, set_up};
pub use log::{ExecutionLog, Stretch};

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

/// The program under test.
pub const PTSLICE: &str = env!("CARGO_BIN_EXE_ptslice");

pub fn ptslice() -> Command {
    Command::new(PTSLICE)
}

/// fixtures/NAME.ptpack: `uname`, `openat` or `migrate`. fixtures/README.md says what they hold.
pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/{name}.ptpack"))
}

/// The stdout of a command that must succeed.
#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().expect("the command starts");
    assert!(status.success(), "{command:?}: {status}\n{}", String::from_utf8_lossy(&stderr));
    String::from_utf8_lossy(&stdout).into_owned()
}

/// Compiles tests/workloads/NAME.c into a static program with debug info.
pub fn workload(name: &str) -> PathBuf {
    workload_with(name, name, &["-static"])
}

/// As `workload`, with other flags than `-static` and under the file name `program`.
pub fn workload_with(name: &str, program: &str, flags: &[&str]) -> PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/workloads/{name}.c"));
    let directory = workloads();
    // Another test may be running the earlier file.
    let draft = tempfile::tempdir_in(&directory).unwrap();
    let (built, path) = (draft.path().join(program), directory.join(program));
    let mut compiler = Command::new("cc");
    stdout_of(compiler.args(["-O1", "-g", "-pthread", "-o"]).arg(&built).arg(source).args(flags));
    if std::fs::read(&path).ok() != std::fs::read(&built).ok() {
        std::fs::rename(built, &path).unwrap();
    }
    path
}

fn workloads() -> PathBuf {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("workloads");
    std::fs::create_dir_all(&directory).unwrap();
    directory
}

/// A path in ../shared, the test data that is kept outside the repository. If it isn't there, this
/// says that the test is skipped: `let Some(path) = shared("captures") else { return };`
pub fn shared(path: &str) -> Option<PathBuf> {
    let found = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared").join(path).canonicalize();
    found.inspect_err(|_| skip(&format!("../shared/{path} is missing"))).ok()
}

/// Says, past the test harness's capturing, that this test did not run.
pub fn skip(why: &str) {
    let thread = std::thread::current();
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {why}", thread.name().unwrap_or("a test"));
}
