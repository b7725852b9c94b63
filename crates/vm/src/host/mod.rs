//! The host's side of one run: prepare a session, bring a guest up, relay, and take the outputs.

mod boot_modules;
mod checksum;
mod console;
mod finished;
mod initramfs;
mod launch;
mod machine;
mod monitor;
mod outputs;
mod relay;
mod saved;
mod signals;
mod tsc;
mod wait;

pub use finished::{Crash, Finished};

use crate::cache::Cache;
use crate::kernel::Kernel;
use crate::protocol::{Job, Work};
use crate::settings::Settings;
use crate::setup;
use anyhow::{Context, Result, anyhow, ensure};
use launch::{Launch, STASH};
use machine::Machine;
use ptslice_system::guest::{GUEST_VARIABLE, StoppedGuest, VMLINUX_VARIABLE, in_guest};
use relay::End;
use signals::{Interrupted, Signals};
use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// 2037-01-01 in UTC. The kernel mixes the date into its random numbers and TCP's sequence numbers, so it
/// must be the same in each run. A later one than the host's keeps `make` working.
const STEADY_DATE: Duration = Duration::from_secs(2_114_380_800);

/// What a guest is to do.
pub struct Task<'a> {
    pub work: Work,
    /// What the command writes at or below these paths is handed to the host.
    pub outputs: &'a [&'a Path],
    /// With this, the command gets a [stash](ptslice_system::stash). It is called if the guest ends
    /// before the command.
    pub salvage: Option<Salvage<'a>>,
}

type Salvage<'a> = &'a mut dyn FnMut(&mut dyn StoppedGuest);

/// Runs a command in a guest, with our directory, environment and streams.
///
/// An error means that no guest came up. [`Finished`] has all that happened after that.
pub fn run(settings: &Settings, task: Task) -> Result<Finished> {
    ensure!(!in_guest(), "this is a guest already, and it can't start another");
    ensure!(
        !settings.is_steady || settings.cpus == 1,
        "--steady needs one CPU: on one thread, QEMU doesn't tell a plugin which CPU runs"
    );
    task.outputs.iter().try_for_each(|path| outputs::check(path))?;
    ptslice_system::output::survive_file_size_limit();
    let stopwatch = tsc::Stopwatch::start();
    let cache = Cache::open()?;
    let kernel = match &settings.kernel {
        Some(path) => setup::own_kernel(&cache, path)?,
        None => setup::default_kernel(&cache)?,
    };
    kernel.check(settings.cpus)?;
    if kernel.is_stale() {
        log::warn!("the tree's bzImage is older than its vmlinux; run `make` to renew it");
    }
    let qemu = setup::require_qemu(&cache)?;

    let signals = Signals::catch()?;
    let launch = Launch::new(&cache, qemu, &kernel, settings, stopwatch)?;
    if task.salvage.is_some() {
        fs::create_dir(launch.path(STASH))?;
    }
    let ending = match saved::bring_up(&cache, &launch, &signals) {
        Ok(mut machine) => {
            let job = describe_job(settings, &kernel, &task)?;
            let end = relay::run(&mut machine, &job, &signals)?;
            if let Some(salvage) = task.salvage
                && !matches!(end, End::Exited { .. })
            {
                let _ = machine.monitor.stop();
                salvage(&mut machine);
            }
            conclude(machine, end)
        }
        Err(error) => {
            let Interrupted(signal) = error.downcast()?;
            Ending { status: Ok(128 + signal as u8), crash: None, has_handed_over: false }
        }
    };
    let Ending { status, crash, has_handed_over } = ending;
    Ok(Finished {
        crash,
        status,
        has_handed_over,
        cache,
        scratch: launch.scratch,
        _signals: signals,
    })
}

struct Ending {
    status: Result<u8>,
    crash: Option<Crash>,
    has_handed_over: bool,
}

/// Ends QEMU, and works out the status and whether the guest crashed.
fn conclude(mut machine: Machine, end: End) -> Ending {
    machine.shut_down();
    let console = &machine.console;
    let reason = match &end {
        _ if console.has_panicked => Some("the guest's kernel panicked".into()),
        End::Stopped => Some("the guest stopped before its command ended".into()),
        End::Hung => Some(machine.describe_hang()),
        End::Interrupted(signal) => Some(format!("the guest was stopped by {signal}")),
        // The decoder tells from the last three words that the other windows were not cut.
        _ if console.has_oopsed => Some("the guest's kernel oopsed, and went on".into()),
        End::Exited { .. } | End::Failed(_) => None,
    };
    let has_handed_over = matches!(end, End::Exited { .. });
    let status = match end {
        End::Exited { status, lost_output: None } => Ok(status),
        End::Exited { lost_output: Some(errno), .. } => {
            Err(anyhow!("can't write the output: {}", errno.desc()))
        }
        End::Failed(why) => Err(anyhow!("in the guest: {why}")),
        End::Stopped => Err(machine.failure("the guest stopped before its command ended")),
        End::Hung => Err(machine.failure(&machine.describe_hang())),
        End::Interrupted(signal) => Ok(128 + signal as u8),
    };
    let crash = reason.map(|reason| Crash { reason, console: machine.console.text() });
    Ending { status, crash, has_handed_over }
}

fn describe_job(settings: &Settings, kernel: &Kernel, task: &Task) -> Result<Job> {
    let directory = std::env::current_dir().context("the working directory is gone")?;
    let mut environment: Vec<_> = std::env::vars_os().collect();
    environment.push((GUEST_VARIABLE.into(), settings.cpu_model.clone().into()));
    if let Some(vmlinux) = &kernel.vmlinux {
        environment.push((VMLINUX_VARIABLE.into(), vmlinux.into()));
    }
    let umask = ptslice_system::procfs::status_of("self", "Umask");
    Ok(Job {
        work: task.work.clone(),
        program: initramfs::program()?.into(),
        environment,
        umask: umask.and_then(|octal| u32::from_str_radix(&octal, 8).ok()).unwrap_or(0o22),
        hostname: nix::unistd::gethostname()?,
        now: if settings.is_steady { UNIX_EPOCH + STEADY_DATE } else { SystemTime::now() },
        is_steady: settings.is_steady,
        outputs: task.outputs.iter().map(|path| directory.join(path).into()).collect(),
        directory: directory.into(),
        has_disk: settings.disk.is_some(),
        shows_console: settings.shows_console,
        streams: relay::describe_streams(),
    })
}
