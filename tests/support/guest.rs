//! Running shell scripts in one guest.

use super::{ExecutionLog, PTSLICE, ptslice, stdout_of, workloads};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use tempfile::TempDir;

/// `step NAME CMD..` never fails. It keeps a command's output and status, and the TSC before and after.
const PRELUDE: &str = r#"set -e
step() {
    step_name=$1; shift; step_status=0
    ${TSC_PROGRAM:+"$TSC_PROGRAM"} > "$step_name.tsc"
    "$@" > "$step_name.stdout" 2> "$step_name.stderr" || step_status=$?
    ${TSC_PROGRAM:+"$TSC_PROGRAM"} >> "$step_name.tsc"
    echo $step_status > "$step_name.status"
}
"#;

const PREFIX: &str = "ptslice-test";

/// A run in a `static` is never dropped, so its directory stays for a look after a failure.
fn remove_old_directories() {
    for entry in std::fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten() {
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX);
        if is_ours && age().is_some_and(|age| age.as_secs() > 3600) {
            let _ = std::fs::remove_dir_all(entry.path());
        }
    }
}

/// Stock perf, which runs on the host and in the guest. The first call may fetch it.
pub fn perf() -> &'static Path {
    static PERF: LazyLock<PathBuf> = LazyLock::new(|| set_up(&["--perf"], "perf"));
    &PERF
}

/// Stock perf mounts tracefs where it is missing. This keeps that mount to itself.
pub fn perf_command() -> Command {
    let mut command = Command::new("unshare");
    command.arg("--mount").arg(perf());
    command
}

/// Debian's PREEMPT_RT kernel, for `--kernel`. The first call may fetch it.
pub fn rt_kernel() -> &'static Path {
    static KERNEL: LazyLock<PathBuf> = LazyLock::new(|| set_up(&["--flavour", "rt"], "kernel"));
    &KERNEL
}

/// The path that `ptslice vm setup` prints after `key`.
pub fn set_up(flags: &[&str], key: &str) -> PathBuf {
    let report = stdout_of(ptslice().args(["vm", "setup"]).args(flags));
    report.lines().find_map(|line| line.strip_prefix(key)).expect("setup names it").trim().into()
}

/// The start of a bzImage: enough to be recognised, but not to boot.
pub fn kernel_header(release: &str) -> Vec<u8> {
    let mut header = vec![0; 0x300];
    header[0x202..0x206].copy_from_slice(b"HdrS");
    header[0x20e..0x210].copy_from_slice(&0x100u16.to_le_bytes());
    [&header, release.as_bytes(), b" (builder)\0"].concat()
}

/// A guest to be started. `ptslice` and the compiled workloads are on its PATH.
pub struct Guest {
    command: Command,
    directory: TempDir,
    path: Vec<PathBuf>,
}

impl Guest {
    pub fn new() -> Self {
        remove_old_directories();
        let path = vec![Path::new(PTSLICE).parent().unwrap().into(), workloads()];
        let directory = tempfile::Builder::new().prefix(PREFIX).tempdir().unwrap();
        let mut command = ptslice();
        command.args(["vm", "run", "--output", "."]).current_dir(&directory).stdin(Stdio::null());
        Self { command, directory, path }
    }

    /// More flags for `ptslice vm run`, such as `["--cpus", "2"]`.
    pub fn flags<S: AsRef<std::ffi::OsStr>>(mut self, flags: impl IntoIterator<Item = S>) -> Self {
        self.command.args(flags);
        self
    }

    /// Compiles these programs of tests/workloads.
    pub fn workloads(self, names: &[&str]) -> Self {
        names.iter().for_each(|name| drop(super::workload(name)));
        self
    }

    /// Puts stock perf on the PATH.
    pub fn with_perf(mut self) -> Self {
        self.path.push(perf().parent().unwrap().into());
        self
    }

    /// Keeps the execution log, at 8 bytes for each traced instruction.
    pub fn with_log(mut self) -> Self {
        self.command.env("TSC_PROGRAM", super::workload("tsc"));
        self.flags(["--execution-log", "log"])
    }

    /// The script's working directory, in which inputs can be put.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Runs `script` under `sh -e`, and panics if it fails. What it writes to its working directory
    /// comes back. It may use `step NAME CMD..`; see [`GuestRun::step`].
    #[track_caller]
    pub fn run(mut self, script: &str) -> GuestRun {
        self.path.extend(["/usr/sbin", "/usr/bin", "/sbin", "/bin"].map(PathBuf::from));
        self.command.env("PATH", std::env::join_paths(&self.path).unwrap());
        let output = self.command.args(["--", "sh", "-c", &[PRELUDE, script].concat()]).output();
        let output = output.expect("ptslice starts");
        let [stdout, stderr] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert!(output.status.success(), "the guest's script: {}\n{stdout}{stderr}", output.status);
        assert!(!stderr.contains("softpt:"), "the software PT unit complains: {stderr}");
        GuestRun { stdout, stderr, directory: self.directory }
    }
}

/// The results of a script. Put it in a `LazyLock` to check one run from many tests.
pub struct GuestRun {
    pub stdout: String,
    pub stderr: String,
    directory: TempDir,
}

#[derive(Debug)]
pub struct Step {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl GuestRun {
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        let bytes = std::fs::read(self.path(name));
        String::from_utf8_lossy(&bytes.unwrap_or_else(|error| panic!("{name}: {error}"))).into()
    }

    /// How `step NAME CMD..` went.
    #[track_caller]
    pub fn step(&self, name: &str) -> Step {
        let read = |what| self.read(&format!("{name}.{what}"));
        let status = read("status").trim().parse().unwrap();
        Step { status, stdout: read("stdout"), stderr: read("stderr") }
    }

    /// All that was traced. It needs [`Guest::with_log`].
    pub fn log(&self) -> ExecutionLog {
        ExecutionLog::read(&self.path("log"))
    }

    /// What was traced during one step, so that one guest can make several recordings.
    pub fn log_of(&self, step: &str) -> ExecutionLog {
        let marks = self.read(&format!("{step}.tsc"));
        let marks: Vec<u64> = marks.lines().map(|line| line.parse().unwrap()).collect();
        let mut log = self.log();
        log.0.retain(|stretch| (marks[0]..marks[1]).contains(&stretch.tsc));
        log
    }
}

impl Step {
    /// The step itself, if it succeeded.
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, 0, "{}{}", self.stdout, self.stderr);
        self
    }
}
