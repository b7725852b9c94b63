//! What to record. The messages name each setting by its flag in `ptslice record`.

use super::plan::spec::{Function, Spec};
use crate::linux::target::{TargetSettings, Watched};
use crate::syscalls::Syscalls;
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::time::Duration;

pub const DEFAULT_BUFFER: usize = 8 << 20;
pub const DEFAULT_SAMPLE_BUFFER: usize = 2 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// The directory to write. An earlier recording there is kept as `NAME.old`.
    // Serde refuses a path that isn't UTF-8.
    #[serde(skip)]
    pub output: PathBuf,
    pub windows: WindowSettings,
    pub target: TargetSettings,
    pub trace: TraceSettings,
    pub keep: KeepSettings,
    /// With these arguments and then a group's name, this program must call `guard_probes`.
    pub probe_guard_arguments: Vec<String>,
}

/// What opens and closes a window: system calls, functions, or start and stop triggers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WindowSettings {
    pub syscalls: Option<Syscalls>,
    pub functions: Vec<Function>,
    pub start: Vec<Spec>,
    pub stop: Vec<Spec>,
    /// What the fields of every start trigger must satisfy.
    pub condition: Option<String>,
    /// Also record the calls of 32-bit programs.
    pub compat: bool,
    /// Trace on after a kernel function returns, because it may have called itself.
    pub nested: bool,
    /// Don't resume the trace after a migration or a switch.
    pub no_follow: bool,
    /// Never pause the trace, so that it holds each call from SYSCALL to SYSRET.
    pub entry: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Privilege {
    #[default]
    Kernel,
    User,
    UserAndKernel,
}

/// How the PT unit is set up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TraceSettings {
    pub privilege: Privilege,
    /// Address filters: `FUNCTION`, `FILE:FUNCTION`, `START-END` or `START/SIZE`.
    pub filters: Vec<String>,
    /// Count cycles, with this `cyc_thresh`.
    pub cycles: Option<u32>,
    pub mtc_period: Option<u32>,
    /// In bytes, as are the buffers. All three are powers of two.
    pub psb_period: Option<usize>,
    pub no_return_compression: bool,
    pub buffer: usize,
    pub sample_buffer: usize,
}

/// When to stop, and whether to keep only the end of the trace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KeepSettings {
    /// Stop after this many windows.
    pub count: Option<u64>,
    /// Keep only the last buffer of each CPU. Each of the two conditions below implies it.
    pub snapshot: bool,
    /// Stop when a call fails with one of these errors, or with any if the list is empty.
    pub snapshot_error: Option<Vec<u32>>,
    /// Stop when a call took longer than this.
    pub snapshot_slower: Option<Duration>,
}

impl Settings {
    /// Refuses what is wrong on any machine.
    pub fn check(&self) -> Result<()> {
        let windows = &self.windows;
        windows.require_trigger()?;
        ensure!(
            self.trace.privilege != Privilege::User || windows.syscalls.is_none(),
            "a system call runs in the kernel, so --user would record nothing: leave it out"
        );
        ensure!(!windows.nested || windows.may_nest(), "--nested is for functions in the kernel");
        if windows.entry {
            self.check_entry()?;
        }
        self.target.check()
    }

    fn check_entry(&self) -> Result<()> {
        ensure!(self.windows.syscalls.is_some(), "--entry is for system calls: give -s");
        ensure!(
            self.trace.privilege == Privilege::Kernel && self.trace.filters.is_empty(),
            "--entry traces all of the kernel and nothing else: leave out --user-and-kernel and --filter"
        );
        ensure!(
            !matches!(self.target.watched, Watched::AllCpus | Watched::Cpus(_)),
            "--entry never pauses the trace, so on whole CPUs the recorder would trace itself: give a command or -p"
        );
        Ok(())
    }
}

impl WindowSettings {
    pub fn require_trigger(&self) -> Result<()> {
        ensure!(
            self.syscalls.is_some() || !self.functions.is_empty() || !self.start.is_empty(),
            "nothing to trace: give -s SYSCALL, -f FUNCTION, or --start SPEC and --stop SPEC"
        );
        Ok(())
    }

    /// Whether no window outlasts the system call that it opens in.
    pub fn end_with_the_call(&self) -> bool {
        self.start.is_empty() && self.functions.iter().all(|function| function.file.is_none())
    }

    /// Whether a window may open inside another. The inner one's end must then not pause the trace.
    pub fn may_nest(&self) -> bool {
        self.end_with_the_call() && (self.nested || self.functions.len() > 1)
    }
}

impl Default for TraceSettings {
    fn default() -> Self {
        Self {
            privilege: Privilege::Kernel,
            filters: Vec::new(),
            cycles: None,
            mtc_period: None,
            psb_period: None,
            no_return_compression: false,
            buffer: DEFAULT_BUFFER,
            sample_buffer: DEFAULT_SAMPLE_BUFFER,
        }
    }
}

impl TraceSettings {
    pub fn covers_user(&self) -> bool {
        self.privilege != Privilege::Kernel
    }

    pub fn covers_kernel(&self) -> bool {
        self.privilege != Privilege::User
    }
}

impl KeepSettings {
    pub fn is_snapshot(&self) -> bool {
        self.snapshot || self.has_condition()
    }

    /// Whether a single call can end the recording.
    pub fn has_condition(&self) -> bool {
        self.snapshot_error.is_some() || self.snapshot_slower.is_some()
    }
}
