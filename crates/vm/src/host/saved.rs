//! Saved boots. Each kind of machine boots once, and every run resumes from that state.

use super::launch::Launch;
use super::machine::Machine;
use super::signals::Signals;
use crate::cache::Cache;
use anyhow::Result;
use std::fs::{self, File};
use std::io::IsTerminal;
use std::path::Path;
use std::time::{Duration, SystemTime};

/// How many stay in the cache.
const KEPT: usize = 12;
const STATE: &str = "state";

/// A guest whose first process waits for the console's release.
pub fn bring_up<'a>(cache: &Cache, launch: &'a Launch, signals: &Signals) -> Result<Machine<'a>> {
    if launch.settings.fresh_boot {
        return Machine::boot(launch, signals);
    }
    let (directory, key) = (cache.directory("boots")?, launch.key());
    let saved = directory.join(&key);
    if let Ok(machine) = resume(launch, &saved) {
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
    if let Ok(machine) = resume(launch, &saved) {
        return Ok(machine);
    }
    if std::io::stderr().is_terminal() {
        let release = &launch.kernel.release;
        log::info!("booting Linux {release}; later runs resume from this boot");
    }
    let mut booted = Machine::boot(launch, signals)?;
    let _ = fs::remove_file(launch.path(STATE));
    let kept =
        booted.monitor.save(STATE).and_then(|()| Ok(fs::rename(launch.path(STATE), &saved)?));
    // Saving paused the guest's TSC, and the plugin can't follow that. So even this run resumes in a
    // new QEMU.
    drop(booted);
    forget_oldest(&directory);
    kept.and_then(|()| resume(launch, &saved)).or_else(|error| {
        log::warn!("can't save the boot, so booting again: {error:#}");
        let _ = fs::remove_file(&saved);
        Machine::boot(launch, signals)
    })
}

fn resume<'a>(launch: &'a Launch, saved: &Path) -> Result<Machine<'a>> {
    File::open(saved)?.set_modified(SystemTime::now())?;
    let _ = fs::remove_file(launch.path(STATE));
    std::os::unix::fs::symlink(saved, launch.path(STATE))?;
    Machine::resume(launch, STATE)
}

fn forget_oldest(directory: &Path) {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let last_use =
        |entry: fs::DirEntry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()));
    let mut boots: Vec<_> = entries.filter_map(last_use).collect();
    boots.sort();
    for (_, path) in boots.iter().rev().skip(KEPT) {
        let _ = fs::remove_file(path);
    }
}
