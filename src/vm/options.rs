//! The flags that describe a guest.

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
        self.vm && !super::in_guest()
    }
}

#[derive(clap::Args, Debug, Clone, Default)]
pub struct GuestOptions {
    /// Kernel to boot: a bzImage or a build tree [default: Debian's]
    #[arg(long, value_name = "FILE")]
    pub kernel: Option<PathBuf>,
    /// Number of CPUs [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=64))]
    pub cpus: Option<u8>,
    /// QEMU's CPU model, which decides the mitigations [default: Skylake-Client-v4]
    #[arg(long, value_name = "MODEL")]
    pub cpu: Option<String>,
    /// Kernel parameters, such as 'mitigations=off'
    #[arg(long, value_name = "PARAMETERS")]
    pub append: Vec<String>,
    /// File system image to mount at /mnt/disk; changes to it are thrown away
    #[arg(long, value_name = "IMAGE")]
    pub disk: Option<PathBuf>,
}
