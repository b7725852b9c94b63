//! `ptslice vm`: setting the guest up, and running any command in it.

use super::options::GuestOptions;
use anyhow::Result;
use ptslice_vm::{Refresh, Task, Work};
use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

/// Set up the emulated guest, or run a command in it
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ptslice vm setup              fetch QEMU and a kernel ahead of their first use
  ptslice vm run -- uname -r    run a command in the guest")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Setup(Setup),
    Run(Box<Run>),
    /// Print the options that a kernel needs, as a config fragment
    #[command(after_help = "Examples:\n  ptslice vm config > kernel/configs/ptslice.config")]
    Config,
}

/// Find or fetch QEMU and a kernel, and print where they are
///
/// The first use of a guest does this by itself. It needs no root and changes nothing outside the
/// cache, which is $PTSLICE_CACHE or ~/.cache/ptslice. On Debian both come from its archive. Other
/// hosts use their own, and Debian's where those won't do. $PTSLICE_QEMU names a QEMU, and
/// $PTSLICE_DEBIAN_MIRROR a mirror.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ptslice vm setup --update        the newest QEMU and kernel
  ptslice vm setup --source        source lines for the kernel, in every view
  ptslice vm setup --flavour rt    a PREEMPT_RT kernel")]
struct Setup {
    /// Fetch the newest builds even if the cache has some
    #[arg(long)]
    update: bool,
    /// Which of Debian's kernels to fetch; give its path to --kernel
    #[arg(long, value_enum, default_value_t)]
    flavour: Flavour,
    /// Also fetch stock perf, which runs on the host and in the guest
    #[arg(long)]
    perf: bool,
    /// Also fetch the kernel's debug information and source: over 1 GB, of which a part is kept
    #[arg(long)]
    source: bool,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Flavour {
    #[default]
    Generic,
    Rt,
}

/// Run a command as root in a guest that has a software PT unit
///
/// The guest sees the host's files under a writable layer that is thrown away, and has no network.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ptslice vm run --cpus 2 -- nproc
  ptslice vm run -o log -- sh -c 'dmesg > log'    bring a file back")]
struct Run {
    /// Bring back what the command writes to this file or directory
    #[arg(short, long, value_name = "PATH")]
    output: Vec<PathBuf>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten, next_help_heading = "Guest")]
    guest: GuestOptions,
}

pub fn run(args: Args) -> Result<ExitCode> {
    match args.action {
        Action::Setup(setup) => set_up(&setup)?,
        Action::Config => std::io::stdout().write_all(ptslice_vm::CONFIG_FRAGMENT.as_bytes())?,
        Action::Run(run) => {
            let outputs: Vec<_> = run.output.iter().map(PathBuf::as_path).collect();
            let task = Task { work: Work::Command(run.command), outputs: &outputs, salvage: None };
            let finished = ptslice_vm::run(&run.guest.settings(), task)?;
            return Ok(finished.merge_outputs(&outputs)?.into());
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn set_up(setup: &Setup) -> Result<()> {
    let installed = ptslice_vm::Setup {
        refresh: if setup.update { Refresh::All } else { Refresh::Missing },
        flavour: match setup.flavour {
            Flavour::Generic => ptslice_vm::Flavour::Generic,
            Flavour::Rt => ptslice_vm::Flavour::Rt,
        },
        with_perf: setup.perf,
    }
    .run()?;
    let mut out = std::io::stdout().lock();
    writeln!(out, "qemu    {}", installed.qemu.display())?;
    writeln!(out, "kernel  {}", installed.kernel.display())?;
    writeln!(out, "release {}", installed.release)?;
    if let Some(perf) = installed.perf {
        writeln!(out, "perf    {}", perf.display())?;
    }
    if setup.source {
        let provided = ptslice_vm::source::provide(&installed.kernel)?;
        writeln!(out, "vmlinux {}", provided.vmlinux.display())?;
        writeln!(out, "source  {}", provided.tree.display())?;
    }
    Ok(())
}
