//! What kind of guest to run.

use std::path::PathBuf;

#[derive(Clone, Debug)]
pub struct Settings {
    /// A bzImage or a build tree. Without one, Debian's kernel boots.
    pub kernel: Option<PathBuf>,
    pub kernel_parameters: Vec<String>,
    pub cpus: u8,
    /// One of QEMU's CPU models.
    pub cpu_model: String,
    pub memory_mib: u32,
    /// A file system image to mount at /mnt/disk.
    pub disk: Option<PathBuf>,
    /// Count time in instructions, and fix the seeds and the layout, so that runs repeat.
    pub is_steady: bool,
    /// Boot anew instead of resuming a saved boot.
    pub fresh_boot: bool,
    /// Copy the kernel's console to stderr.
    pub shows_console: bool,
    /// How long a boot may take, and a running guest may fail to answer.
    pub hang_timeout_seconds: u32,
    /// The software PT unit's options, each as NAME=VALUE.
    pub softpt: Vec<String>,
    /// The directory for the software PT unit's log of traced instructions.
    pub execution_log: Option<PathBuf>,
    /// Log up to this many bytes of values. The task must have a stash.
    pub values_limit: Option<u64>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            kernel: None,
            kernel_parameters: Vec::new(),
            cpus: 1,
            cpu_model: "Skylake-Client-v4".into(),
            memory_mib: 2048,
            disk: None,
            is_steady: false,
            fresh_boot: false,
            shows_console: false,
            hang_timeout_seconds: 120,
            softpt: Vec::new(),
            execution_log: None,
            values_limit: None,
        }
    }
}
