//! The flags that say whom `record` and `stat` watch, and for how long.

use super::syscalls::SyscallArgs;
use ptslice_clock::duration::parse_duration;
use ptslice_live::linux::target::{RunAs, TargetSettings, Watched};
use ptslice_live::syscalls::Syscalls;
use std::ffi::OsString;
use std::time::Duration;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Target")]
pub struct TargetArgs {
    /// Watch running processes, with all their threads and new children
    #[arg(short, long, value_name = "PID", value_delimiter = ',', value_parser = task_id())]
    pub pid: Vec<i32>,
    /// Watch running threads, and no others
    #[arg(short, long, value_name = "TID", value_delimiter = ',', value_parser = task_id())]
    #[arg(conflicts_with = "pid")]
    pub tid: Vec<i32>,
    /// Watch every task on every CPU
    #[arg(short, long, conflicts_with_all = ["pid", "tid"])]
    pub all_cpus: bool,
    /// Watch every task on these CPUs, such as 0,2-3
    #[arg(short = 'C', long, value_name = "LIST", conflicts_with_all = ["pid", "tid"])]
    pub on_cpus: Option<String>,
    /// Stop after this long: 10 (seconds), 500ms, 2m
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration)]
    pub duration: Option<Duration>,
    /// Run the command as the user who called sudo, or as NAME
    #[arg(long, value_name = "NAME", require_equals = true, requires = "command")]
    pub as_user: Option<Option<String>>,
    /// The command to watch. Beside -p, -t, -a or -C it sets how long to watch
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

fn task_id() -> clap::builder::RangedI64ValueParser<i32> {
    clap::value_parser!(i32).range(1..)
}

impl TargetArgs {
    pub fn settings(&self) -> TargetSettings {
        let watched = match &self.on_cpus {
            Some(list) => Watched::Cpus(list.clone()),
            None if self.all_cpus => Watched::AllCpus,
            None if !self.tid.is_empty() => Watched::Threads(self.tid.clone()),
            None if !self.pid.is_empty() => Watched::Processes(self.pid.clone()),
            None => Watched::Command,
        };
        let run_as = match &self.as_user {
            None => RunAs::Ourselves,
            Some(None) => RunAs::SudoCaller,
            Some(Some(name)) => RunAs::User(name.clone()),
        };
        TargetSettings { watched, command: self.command.clone(), run_as, duration: self.duration }
    }
}

/// `None` without `-s`.
pub fn chosen_syscalls(args: &SyscallArgs) -> Option<Syscalls> {
    if args.is_all() { Some(Syscalls::All) } else { args.named().map(Syscalls::Named) }
}
