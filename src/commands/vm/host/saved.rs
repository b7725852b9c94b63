//! Saved boots. Each kind of machine boots once, and every run resumes from that state.

use super::machine::Machine;
use super::plan::Plan;
use super::signals::Signals;
use crate::commands::vm::cache::Cache;
use crate::terminal;
use anyhow::Result;
use std::fs::{self, File};
use std::io::IsTerminal;
use std::path::Path;
use std::time::{Duration, SystemTime};

/// How many stay in the cache.
const KEPT: usize = 12;
const STATE: &str = "state";

/// A guest whose first process waits for the console's release.
pub fn bring_up<'a>(cache: &Cache, plan: &'a Plan, signals: &Signals) -> Result<Machine<'a>> {
    if plan.options.fresh_boot {
        return Machine::boot(plan, signals);
    }
    let (directory, key) = (cache.directory("boots")?, plan.key());
    let saved = directory.join(&key);
    if let Ok(machine) = resume(plan, &saved) {
        return Ok(machine);
    }
    // Runs that start together wait for one boot. One digit of the key bounds the number of locks.
    let _alone = loop {
        match cache.try_lock(&format!("boot-{}", &key[..1]))? {
            Some(lock) => break lock,
            None => std::thread::sleep(Duration::from_millis(100)),
        }
        signals.check()?;
    };
    if let Ok(machine) = resume(plan, &saved) {
        return Ok(machine);
    }
    if std::io::stderr().is_terminal() {
        let release = &plan.kernel.release;
        terminal::note(format_args!("booting Linux {release}; later runs resume from this boot"));
    }
    let mut booted = Machine::boot(plan, signals)?;
    let _ = fs::remove_file(plan.path(STATE));
    let kept = booted.monitor.save(STATE).and_then(|()| Ok(fs::rename(plan.path(STATE), &saved)?));
    // The pause moved the guest's TSC against the host's, which only a new plugin takes in.
    drop(booted);
    forget_oldest(&directory);
    kept.and_then(|()| resume(plan, &saved)).or_else(|error| {
        terminal::warn(format_args!("can't save the boot, so booting again: {error:#}"));
        let _ = fs::remove_file(&saved);
        Machine::boot(plan, signals)
    })
}

fn resume<'a>(plan: &'a Plan, saved: &Path) -> Result<Machine<'a>> {
    File::open(saved)?.set_modified(SystemTime::now())?;
    let _ = fs::remove_file(plan.path(STATE));
    std::os::unix::fs::symlink(saved, plan.path(STATE))?;
    Machine::resume(plan, STATE)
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
