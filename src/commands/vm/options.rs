//! The flags that describe a guest.

use ptslice_system::guest::in_guest;
use ptslice_vm::Settings;
use std::path::PathBuf;

/// `--vm` and what goes with it, for commands that can also run on the host.
#[derive(clap::Args, Debug, Clone, Default)]
#[command(next_help_heading = "Guest")]
#[command(mut_group("GuestOptions", |group| group.requires("vm")))]
pub struct VmOptions {
    /// Run in an emulated guest that has a software PT unit
    #[arg(long)]
    pub vm: bool,
    #[command(flatten)]
    pub guest: GuestOptions,
}

impl VmOptions {
    /// True on the host when `--vm` was given: time to call `rerun_in_guest`.
    pub fn wants_guest(&self) -> bool {
        self.vm && !in_guest()
    }
}

#[derive(clap::Args, Debug, Clone, Default)]
pub struct GuestOptions {
    /// Kernel to boot: a bzImage or a build tree [default: Debian's, or the host's]
    #[arg(long, value_name = "FILE")]
    pub kernel: Option<PathBuf>,
    /// Number of CPUs [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=64))]
    pub cpus: Option<u8>,
    /// QEMU's CPU model, which decides the mitigations [default: Skylake-Client-v4]
    #[arg(long, value_name = "MODEL")]
    pub cpu: Option<String>,
    /// Memory, which also holds every file that the guest writes [default: 2048]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(256..))]
    pub memory: Option<u32>,
    /// Kernel parameters, such as 'mitigations=off'
    #[arg(long, value_name = "PARAMETERS")]
    pub append: Vec<String>,
    /// File system image to mount at /mnt/disk; changes to it are thrown away
    #[arg(long, value_name = "IMAGE")]
    pub disk: Option<PathBuf>,
    /// Make runs repeatable: time counts instructions, and seeds and layout are fixed
    #[arg(long)]
    pub steady: bool,
    /// Boot anew instead of resuming a saved boot
    #[arg(long)]
    pub fresh_boot: bool,
    /// Copy the kernel's console to stderr
    #[arg(long)]
    pub console: bool,
    /// Give up on a guest that shows no sign of life for this long [default: 120]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    pub hang_timeout: Option<u32>,
    /// Settings of the software PT unit: timing=0, psb=1, quirks=1, ovf=N
    #[arg(long, value_name = "SETTINGS", value_delimiter = ',', hide_short_help = true)]
    pub softpt: Vec<String>,
    /// Write the address of every traced instruction to DIR/truth.cpuN
    #[arg(long, value_name = "DIR", hide_short_help = true)]
    pub execution_log: Option<PathBuf>,
}

impl GuestOptions {
    pub fn settings(&self) -> Settings {
        let default = Settings::default();
        Settings {
            kernel: self.kernel.clone(),
            kernel_parameters: self.append.clone(),
            cpus: self.cpus.unwrap_or(default.cpus),
            cpu_model: self.cpu.clone().unwrap_or(default.cpu_model),
            memory_mib: self.memory.unwrap_or(default.memory_mib),
            disk: self.disk.clone(),
            is_steady: self.steady,
            fresh_boot: self.fresh_boot,
            shows_console: self.console,
            hang_timeout_seconds: self.hang_timeout.unwrap_or(default.hang_timeout_seconds),
            softpt: self.softpt.clone(),
            execution_log: self.execution_log.clone(),
            values_limit: None,
        }
    }
}
