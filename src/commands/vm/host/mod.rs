//! The host's side of one run: prepare a session, bring a guest up, relay, and take the outputs.

mod console;
mod machine;
mod monitor;
mod outputs;
mod plan;
mod relay;
mod saved;
mod signals;

use super::cache::Cache;
use super::debian::{self, Flavour, Part};
use super::kernel::Kernel;
use super::options::GuestOptions;
use super::protocol::{self, Job};
use super::qemu::Qemu;
use crate::terminal;
use anyhow::{Context, Result, ensure};
use plan::Plan;
use signals::{Interrupted, Signals};
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::time::SystemTime;

/// Returns the command's exit status.
pub fn run(
    options: &GuestOptions,
    command: Vec<OsString>,
    outputs: &[&Path],
    make_room: &mut dyn FnMut(&Path) -> Result<()>,
) -> Result<u8> {
    ensure!(!super::in_guest(), "this is a guest already, and it can't start another");
    outputs.iter().try_for_each(|path| outputs::check(path))?;
    let cache = Cache::open()?;
    let kernel = match &options.kernel {
        Some(path) => own_kernel(&cache, path)?,
        None => debian_kernel(&cache)?,
    };
    kernel.check(options.cpus > Some(1))?;
    if kernel.is_stale() {
        terminal::warn("the tree's bzImage is older than its vmlinux; run `make` to renew it");
    }
    let qemu = Qemu::require(&cache)?;

    let signals = Signals::catch()?;
    let plan = Plan::new(&cache, qemu, &kernel, options)?;
    let status = saved::bring_up(&cache, &plan, &signals).and_then(|machine| {
        let job = describe(options, &kernel, command, outputs)?;
        fs::write(plan.share().join(protocol::JOB_FILE), serde_json::to_vec(&job)?)?;
        relay::run(machine, &signals)
    });
    match status {
        Ok(status) => outputs::bring_back(&plan.share(), outputs, make_room).map(|()| status),
        Err(error) => error.downcast().map(|Interrupted(signal)| 128 + signal as u8),
    }
}

fn own_kernel(cache: &Cache, path: &Path) -> Result<Kernel> {
    let cached =
        [Flavour::Generic, Flavour::Rt].map(|flavour| Part::Kernel(flavour).program(cache));
    let cached = cached.iter().filter_map(|path| Kernel::at(path).ok());
    Ok(cached.fold(Kernel::at(path)?, Kernel::or_same_as))
}

fn debian_kernel(cache: &Cache) -> Result<Kernel> {
    let kernel = Part::Kernel(Flavour::Generic);
    let lacks_qemu = Qemu::find(cache)?.is_none();
    let parts: Vec<_> = lacks_qemu.then_some(Part::Qemu).into_iter().chain([kernel]).collect();
    debian::provide(cache, &parts, false)?;
    Kernel::at(&kernel.program(cache))
}

fn describe(
    options: &GuestOptions,
    kernel: &Kernel,
    command: Vec<OsString>,
    outputs: &[&Path],
) -> Result<Job> {
    let directory = std::env::current_dir().context("the working directory is gone")?;
    let mut environment: Vec<_> = std::env::vars_os().collect();
    environment.push((protocol::GUEST_VARIABLE.into(), options.cpu_model().into()));
    environment
        .extend(kernel.vmlinux.iter().map(|p| (protocol::VMLINUX_VARIABLE.into(), p.into())));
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
        has_disk: options.disk.is_some(),
        shows_console: options.console,
        streams: relay::describe_streams(),
    })
}
