//! The flags of `record`.

use crate::commands::flags::syscalls::SyscallArgs;
use crate::commands::flags::target::{TargetArgs, chosen_syscalls};
use crate::commands::vm::VmOptions;
use ptslice_clock::duration::parse_duration;
use ptslice_kernel::syscall::parse_errno;
use ptslice_live::record::settings::{
    DEFAULT_BUFFER, DEFAULT_SAMPLE_BUFFER, KeepSettings, Privilege, Settings, TraceSettings,
    WindowSettings,
};
use ptslice_live::record::{Function, Spec};
use std::path::PathBuf;
use std::time::Duration;

/// Record Intel PT only while a system call, a function or another window runs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Directory to write; an earlier recording is kept as DIR.old
    #[arg(short, long, value_name = "DIR", default_value = "ptslice.data")]
    pub output: PathBuf,
    /// Don't decode the recording afterwards
    #[arg(long)]
    pub no_report: bool,
    #[command(flatten)]
    pub windows: WindowArgs,
    #[command(flatten)]
    pub target: TargetArgs,
    #[command(flatten)]
    pub trace: TraceArgs,
    #[command(flatten)]
    pub keep: KeepArgs,
    #[command(flatten)]
    pub vm: VmOptions,
    /// Also log each window's registers and memory, for why, show --values and cost
    #[arg(long, requires = "vm")]
    pub values: bool,
    /// Stop logging values at this size, before compression
    #[arg(long, value_name = "SIZE", requires = "values", value_parser = parse_size)]
    #[arg(default_value = "2G")]
    pub values_limit: usize,
    /// In a guest, the command's stdout goes to stderr.
    #[arg(skip)]
    pub keeps_stdout_free: bool,
    /// Run as the process that removes the probes of a killed recorder
    #[arg(long, hide = true, value_name = "GROUP")]
    pub guard_probes: Option<String>,
}

const EXAMPLES: &str = "\
Triggers for --start and --stop:
  SYSTEM:EVENT                          a tracepoint
  kprobe:FUNCTION[+OFFSET]              kretprobe:FUNCTION
  uprobe:FILE:FUNCTION                  uretprobe:FILE:FUNCTION
  mem:ADDRESS[/LENGTH][:w|rw|x]         a hardware breakpoint; ADDRESS may be a kernel symbol
  All but a breakpoint may end in ' if CONDITION'.

Examples:
  ptslice record -s uname -- uname                      one call of one command
  ptslice record --vm -s uname -- uname                 the same without PT hardware
  ptslice record --vm --values -s openat -- cat /nil    with the data, for `ptslice why`
  ptslice record -s read,write --where 'fd == 3' -p 42  some calls of a running process
  ptslice record -s fsync -a --count 100                the next 100 on the whole machine
  ptslice record -f vfs_read -- cat /etc/passwd         a kernel function
  ptslice record -f ./app:parse --user -- ./app         a function in user space
  ptslice record -s openat --snapshot-error=EIO -a      a flight recorder";

#[derive(clap::Args)]
#[command(next_help_heading = "Windows")]
pub struct WindowArgs {
    #[command(flatten)]
    pub syscalls: SyscallArgs,
    /// Kernel functions, or FILE:FUNCTION in user space, from entry to return
    #[arg(short, long, value_name = "FUNCTION", value_delimiter = ',')]
    #[arg(conflicts_with_all = ["syscalls", "start"])]
    pub function: Vec<Function>,
    /// Open a window at this trigger (see below)
    #[arg(long, value_name = "SPEC", requires = "stop", conflicts_with = "syscalls")]
    pub start: Vec<Spec>,
    /// Close the window at this trigger
    #[arg(long, value_name = "SPEC", requires = "start")]
    pub stop: Vec<Spec>,
    /// Open a window only if its arguments match, such as 'fd == 3 && count > 512'
    #[arg(long = "where", value_name = "CONDITION")]
    pub condition: Option<String>,
    /// Also record the calls of 32-bit programs [default: if the target is one]
    #[arg(long, requires = "syscalls")]
    pub compat: bool,
    /// Trace on after a kernel function returns, for one that calls itself [default: with several]
    #[arg(long, requires = "function")]
    pub nested: bool,
    /// Don't resume after a migration or switch: a smaller trace, for windows that never sleep
    #[arg(long)]
    pub no_follow: bool,
    /// Cover each call from SYSCALL to SYSRET: entry code, mitigations, seccomp and audit
    #[arg(long, requires = "syscalls")]
    pub entry: bool,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Trace")]
pub struct TraceArgs {
    /// Trace user space instead of the kernel
    #[arg(long)]
    pub user: bool,
    /// Trace user space as well as the kernel
    #[arg(long, conflicts_with = "user")]
    pub user_and_kernel: bool,
    /// Trace only in this code: FUNCTION, FILE:FUNCTION, START-END or START/SIZE
    #[arg(long, value_name = "CODE")]
    pub filter: Vec<String>,
    /// Count cycles in the trace, with a packet at most every 2^(N-1) cycles
    #[arg(long, value_name = "N", require_equals = true, num_args = 0..=1)]
    #[arg(default_missing_value = "0")]
    pub cycles: Option<u32>,
    /// Write the time every 2^N ticks of the crystal clock [default: 3]
    #[arg(long, value_name = "N")]
    pub mtc_period: Option<u32>,
    /// Write a point to start decoding at after this many bytes [default: 16K]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub psb_period: Option<usize>,
    /// Write the target of every return
    #[arg(long)]
    pub no_return_compression: bool,
    /// Size of each CPU's trace buffer
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    #[arg(default_value = format!("{}M", DEFAULT_BUFFER >> 20))]
    pub buffer: usize,
    /// Size of each CPU's buffer for trigger samples and task events
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    #[arg(default_value = format!("{}M", DEFAULT_SAMPLE_BUFFER >> 20))]
    pub sample_buffer: usize,
}

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "What to keep")]
pub struct KeepArgs {
    /// Stop after this many windows
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub count: Option<u64>,
    /// Keep only the last buffer, and save it at the end or on SIGUSR2
    #[arg(long)]
    pub snapshot: bool,
    /// As --snapshot, and stop when a call fails, or fails with one of these errors
    #[arg(long, value_name = "ERRNO", require_equals = true, num_args = 0.., value_delimiter = ',')]
    #[arg(value_parser = errno)]
    pub snapshot_error: Option<Vec<u32>>,
    /// As --snapshot, and stop when a call took longer than this
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub snapshot_slower: Option<Duration>,
}

impl Args {
    pub fn guest_settings(&self) -> ptslice_vm::Settings {
        let values_limit = if self.values { Some(self.values_limit as u64) } else { None };
        ptslice_vm::Settings { values_limit, ..self.vm.guest.settings() }
    }

    pub fn settings(&self) -> Settings {
        let Self { windows, trace, keep, .. } = self;
        let privilege = if trace.user {
            Privilege::User
        } else if trace.user_and_kernel {
            Privilege::UserAndKernel
        } else {
            Privilege::Kernel
        };
        Settings {
            output: self.output.clone(),
            windows: WindowSettings {
                syscalls: chosen_syscalls(&windows.syscalls),
                functions: windows.function.clone(),
                start: windows.start.clone(),
                stop: windows.stop.clone(),
                condition: windows.condition.clone(),
                compat: windows.compat,
                nested: windows.nested,
                no_follow: windows.no_follow,
                entry: windows.entry,
            },
            target: self.target.settings(),
            trace: TraceSettings {
                privilege,
                filters: trace.filter.clone(),
                cycles: trace.cycles,
                mtc_period: trace.mtc_period,
                psb_period: trace.psb_period,
                no_return_compression: trace.no_return_compression,
                buffer: trace.buffer,
                sample_buffer: trace.sample_buffer,
            },
            keep: KeepSettings {
                count: keep.count,
                snapshot: keep.snapshot,
                snapshot_error: keep.snapshot_error.clone(),
                snapshot_slower: keep.snapshot_slower,
            },
            probe_guard_arguments: vec!["record".into(), "--guard-probes".into()],
        }
    }
}

fn errno(text: &str) -> Result<u32, String> {
    parse_errno(text).ok_or("expected an error's name or number, such as ENOENT".into())
}

fn parse_size(text: &str) -> Result<usize, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_ascii_lowercase();
    let shift = match unit.trim_end_matches('b').trim_end_matches('i') {
        "" => Some(0),
        "k" => Some(10),
        "m" => Some(20),
        "g" => Some(30),
        _ => None,
    };
    let size = number.trim().parse::<u32>().ok().zip(shift).map(|(n, shift)| (n as usize) << shift);
    size.filter(|size| size.is_power_of_two() && (2 << 10..=2 << 30).contains(size))
        .ok_or("expected a power of two from 2K to 2G, such as 64K or 16M".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_powers_of_two_with_a_unit() {
        assert_eq!(
            ["4096", "64k", "16MiB"].map(parse_size),
            [Ok(4096), Ok(64 << 10), Ok(16 << 20)]
        );
        for bad in ["", "3M", "1K", "4G", "8 pages", "-4K"] {
            assert!(parse_size(bad).is_err(), "{bad}");
        }
    }
}
