//! Saved boots. Each kind of machine boots once, and every run resumes from that state.

use super::checksum;
use super::launch::Launch;
use super::machine::Machine;
use super::signals::Signals;
use crate::cache::{self, Cache};
use anyhow::{Result, bail};
use std::fs::{self, File};
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, mpsc};
use std::time::{Duration, SystemTime};

/// How many stay in the cache.
const KEPT: usize = 12;
const STATE: &str = "state";

/// A guest whose first process waits for its job.
pub fn bring_up<'a>(cache: &Cache, launch: &'a Launch, signals: &Signals) -> Result<Machine<'a>> {
    if launch.settings.fresh_boot {
        return Machine::boot(launch, signals);
    }
    let directory = cache.directory("boots")?;
    let key = LazyLock::new(|| launch.key());
    let saved = || directory.join(&*key);
    if let Ok(machine) = resume(launch, saved) {
        return Ok(machine);
    }
    // Runs that start together wait for one boot. The lock is named by the key's first digit, so that
    // there are at most 16 lock files.
    let _lock = loop {
        match cache.try_lock(&format!("boot-{}", &key[..1]))? {
            Some(lock) => break lock,
            None => std::thread::sleep(Duration::from_millis(100)),
        }
        signals.check()?;
    };
    if saved().exists()
        && let Ok(machine) = resume(launch, saved)
    {
        return Ok(machine);
    }
    if std::io::stderr().is_terminal() {
        let release = &launch.kernel.release;
        log::info!("booting Linux {release}; later runs resume from this boot");
    }
    let mut booted = Machine::boot(launch, signals)?;
    let kept = save(&mut booted, launch, &saved());
    // Saving paused the guest's TSC, and the plugin can't follow that. So even this run resumes in a
    // new QEMU.
    drop(booted);
    cache::remove_oldest(&directory, KEPT);
    kept.and_then(|()| resume(launch, saved)).or_else(|error| {
        log::warn!("can't save the boot, so booting again: {error:#}");
        let _ = fs::remove_file(saved());
        Machine::boot(launch, signals)
    })
}

fn save(machine: &mut Machine, launch: &Launch, saved: &Path) -> Result<()> {
    let state = launch.path(STATE);
    let _ = fs::remove_file(&state);
    let result = (machine.monitor.save(STATE))
        .and_then(|()| Ok(checksum::append(&state)?))
        .and_then(|()| Ok(fs::rename(&state, saved)?));
    // After a failure, the run needs the room.
    let _ = fs::remove_file(&state);
    result
}

/// Checking the state takes as long as starting QEMU and loading it, so both happen at once.
fn resume<'a>(launch: &'a Launch, saved: impl Fn() -> PathBuf + Sync) -> Result<Machine<'a>> {
    std::thread::scope(|scope| {
        let (found, path) = mpsc::channel();
        let checking = scope.spawn(|| {
            let (found, path) = (found, saved());
            let file = File::open(&path)?;
            let _ = found.send(path.clone());
            require_intact(&file, &path)
        });
        let loaded = Machine::awaiting_state(launch).and_then(|mut machine| {
            let _ = fs::remove_file(launch.path(STATE));
            std::os::unix::fs::symlink(path.recv()?, launch.path(STATE))?;
            machine.monitor.load(STATE).map(|()| machine)
        });
        checking.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        loaded
    })
}

fn require_intact(file: &File, saved: &Path) -> Result<()> {
    // QEMU would load damaged memory without a word, and the guest could then do anything.
    if !checksum::holds(file).unwrap_or(false) {
        log::warn!("the saved boot {} is damaged, so it is made anew", saved.display());
        fs::remove_file(saved)?;
        bail!("it is damaged");
    }
    Ok(file.set_modified(SystemTime::now())?)
}
