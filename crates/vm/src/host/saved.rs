//! Saved boots. Each kind of machine boots once, and every run resumes from that state.
//!
//! The file has the guest's memory, then the state of its devices, and then a checksum.

use super::checksum;
use super::launch::Launch;
use super::machine::Machine;
use super::signals::Signals;
use crate::cache::{self, Cache};
use anyhow::{Result, bail};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
use std::fs::{self, File};
use std::io::IsTerminal;
use std::path::Path;
use std::time::{Duration, SystemTime};

/// How many stay in the cache.
const KEPT: usize = 12;
const STATE: &str = "state";

/// A guest whose first process waits for its job.
pub fn bring_up<'a>(cache: &Cache, launch: &'a Launch, signals: &Signals) -> Result<Machine<'a>> {
    if launch.settings.fresh_boot {
        return Machine::boot(launch, None, signals);
    }
    let directory = cache.directory("boots")?;
    let key = launch.key();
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
    let kept = match new_memory(launch) {
        // Saving pauses the guest's TSC, and the plugin can't follow that. So even this run resumes in
        // a new QEMU.
        Ok(memory) => save(Machine::boot(launch, Some(&memory), signals)?, &memory, launch, &saved),
        Err(error) => Err(error),
    };
    cache::remove_oldest(&directory, KEPT);
    kept.and_then(|()| resume(launch, &saved)).or_else(|error| {
        log::warn!("can't save the boot, so booting again: {error:#}");
        let _ = fs::remove_file(&saved);
        Machine::boot(launch, None, signals)
    })
}

/// In a file of the cache, a full disk would kill QEMU at some page fault.
fn new_memory(launch: &Launch) -> Result<File> {
    let memory = File::from(memfd_create("guest", MFdFlags::MFD_CLOEXEC)?);
    memory.set_len(launch.memory_bytes())?;
    Ok(memory)
}

fn save(mut machine: Machine, memory: &File, launch: &Launch, saved: &Path) -> Result<()> {
    let state = launch.path(STATE);
    let _ = fs::remove_file(&state);
    let result = machine.monitor.save(STATE, launch.memory_bytes()).and_then(|()| {
        let file = File::options().read(true).write(true).open(&state)?;
        checksum::copy_sparsely(memory, &file)?;
        checksum::append(&file)?;
        Ok(fs::rename(&state, saved)?)
    });
    // After a failure, the run needs the room.
    let _ = fs::remove_file(&state);
    result
}

/// Checking the state takes as long as starting QEMU, so both happen at once.
fn resume<'a>(launch: &'a Launch, saved: &Path) -> Result<Machine<'a>> {
    let file = File::open(saved)?;
    std::thread::scope(|scope| {
        let checking = scope.spawn(|| require_intact(&file, saved));
        let resumed = mappable(launch, &file).and_then(|state| Machine::resume(launch, &state));
        checking.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        resumed
    })
}

/// tmpfs fills each hole that is touched, even through a private mapping. The saved boot would grow
/// with every run, so there the guest gets a copy.
fn mappable(launch: &Launch, saved: &File) -> Result<File> {
    if fstatfs(saved)?.filesystem_type() != TMPFS_MAGIC {
        return Ok(saved.try_clone()?);
    }
    let copy = new_memory(launch)?;
    checksum::copy_sparsely(saved, &copy)?;
    Ok(copy)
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
