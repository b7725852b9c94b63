//! The host's side of one run: prepare a session, bring a guest up, relay, and take the outputs.

mod console;
mod launch;
mod machine;
mod monitor;
mod outputs;
mod relay;
mod saved;
mod signals;
mod tsc;
mod wait;

use crate::cache::Cache;
use crate::kernel::Kernel;
use crate::protocol::{self, Job};
use crate::settings::Settings;
use crate::setup;
use anyhow::{Context, Result, ensure};
use launch::Launch;
use ptslice_system::guest::{GUEST_VARIABLE, VMLINUX_VARIABLE, in_guest};
use signals::{Interrupted, Signals};
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::time::SystemTime;

/// Runs `command` in a guest, with our directory, environment and streams, and returns its exit status.
///
/// What it wrote at or below each of `outputs` comes back. `make_room` is called just before an output
/// is put in its place.
pub fn run(
    settings: &Settings,
    command: Vec<OsString>,
    outputs: &[&Path],
    make_room: &mut dyn FnMut(&Path) -> Result<()>,
) -> Result<u8> {
    ensure!(!in_guest(), "this is a guest already, and it can't start another");
    outputs.iter().try_for_each(|path| outputs::check(path))?;
    let cache = Cache::open()?;
    let kernel = match &settings.kernel {
        Some(path) => setup::own_kernel(&cache, path)?,
        None => setup::debian_kernel(&cache)?,
    };
    kernel.check(settings.cpus)?;
    if kernel.is_stale() {
        log::warn!("the tree's bzImage is older than its vmlinux; run `make` to renew it");
    }
    let qemu = setup::require_qemu(&cache)?;

    let signals = Signals::catch()?;
    let launch = Launch::new(&cache, qemu, &kernel, settings)?;
    let status = saved::bring_up(&cache, &launch, &signals).and_then(|machine| {
        let job = describe_job(settings, &kernel, command, outputs)?;
        fs::write(launch.share().join(protocol::JOB_FILE), serde_json::to_vec(&job)?)?;
        relay::run(machine, &signals)
    });
    match status {
        Ok(status) => outputs::bring_back(&launch.share(), outputs, make_room).map(|()| status),
        Err(error) => error.downcast().map(|Interrupted(signal)| 128 + signal as u8),
    }
}

fn describe_job(
    settings: &Settings,
    kernel: &Kernel,
    command: Vec<OsString>,
    outputs: &[&Path],
) -> Result<Job> {
    let directory = std::env::current_dir().context("the working directory is gone")?;
    let mut environment: Vec<_> = std::env::vars_os().collect();
    environment.push((GUEST_VARIABLE.into(), settings.cpu_model.clone().into()));
    if let Some(vmlinux) = &kernel.vmlinux {
        environment.push((VMLINUX_VARIABLE.into(), vmlinux.into()));
    }
    let umask = ptslice_system::procfs::status_of("self", "Umask");
    Ok(Job {
        command,
        environment,
        umask: umask.and_then(|octal| u32::from_str_radix(&octal, 8).ok()).unwrap_or(0o22),
        hostname: nix::unistd::gethostname()?,
        now: SystemTime::now(),
        outputs: outputs.iter().map(|path| directory.join(path).into()).collect(),
        directory: directory.into(),
        modules: kernel.modules.clone().map(Into::into),
        has_disk: settings.disk.is_some(),
        shows_console: settings.shows_console,
        streams: relay::describe_streams(),
    })
}
