//! What the integration tests share. Each test program declares `mod support;` and uses a part of it.
#![allow(dead_code, unused_imports)]

mod captures;
pub mod exercise;
mod guest;
mod log;
pub mod mirror;
pub mod module;
pub mod recording;

pub use captures::capture;
pub use guest::{Guest, GuestRun, Step, kernel_header, perf, perf_command, rt_kernel, set_up};
pub use log::{ExecutionLog, Stretch};
pub use module::patched_module;
pub use recording::extent_of;

use sha2::{Digest, Sha256};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

/// The program under test. Start it with [`ptslice`], or through a [`launcher`].
pub const PTSLICE: &str = env!("CARGO_BIN_EXE_ptslice");

pub fn ptslice() -> Command {
    launcher(PTSLICE)
}

/// A program that runs ptslice. That then ignores what `vm setup --source` fetched, so that its
/// output is the same on every machine.
pub fn launcher(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env("PTSLICE_IGNORE_SOURCE", "1");
    command
}

/// fixtures/NAME.ptpack: `uname`, `openat`, `migrate` or `values`. fixtures/README.md says what they hold.
pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/{name}.ptpack"))
}

/// A trace's number of instructions and the SHA-256 of their addresses, as a fixture's .expected has them.
pub fn digest_of_addresses(trace: &Path) -> String {
    let lines = stdout_of(ptslice().args(["dump", "--ips"]).arg(trace));
    let sum: String = Sha256::digest(&lines).iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{} {sum}\n", lines.lines().count())
}

/// The stdout of a command that must succeed.
#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let Output { status, stdout, stderr } =
        command.output().unwrap_or_else(|error| panic!("can't start {command:?}: {error}"));
    assert!(status.success(), "{command:?}: {status}\n{}", String::from_utf8_lossy(&stderr));
    String::from_utf8_lossy(&stdout).into_owned()
}

/// A process's memory in MB, without mapped files. It is 0 once the process has ended.
pub fn heap_of(process: &str) -> u64 {
    let field = ptslice_system::procfs::status_of(process, "RssAnon").unwrap_or_default();
    field.split(' ').next().and_then(|kilobytes| kilobytes.parse::<u64>().ok()).unwrap_or(0) / 1000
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

/// A path in ../shared, the test data that is kept outside the repository. A test that calls this is
/// marked `#[ignore = "needs ../shared"]`.
#[track_caller]
pub fn shared(path: &str) -> PathBuf {
    let found = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared").join(path).canonicalize();
    found.unwrap_or_else(|error| panic!("this test needs ../shared/{path}: {error}"))
}
