//! What is to be measured, settled against what this machine has.

use super::calls::Calls;
use super::events::{self, Counter, Variant};
use super::tally::{FIRST_COUNTER, RowKey};
use anyhow::{Result, ensure};
use nix::errno::Errno;
use ptslice_live::linux::event::{Attr, Event, Scope, abi};
use ptslice_live::linux::pmu::Pmu;
use ptslice_live::linux::rights::explain_open;

/// More would not fit the instruction limit of older BPF verifiers, or any PMU.
const MAX_COUNTERS: usize = 16;

#[derive(Clone, Debug)]
pub struct Plan {
    pub calls: Calls,
    pub counters: Vec<Counter>,
    /// The events whose samples make the profile.
    pub sampled: Vec<Counter>,
    pub split: Split,
    pub max_rows: u32,
    /// All that are online, since a call may move to any of them.
    pub cpus: Vec<u32>,
    /// With `-C`, where a call must begin.
    pub entry_cpus: Option<Vec<u32>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Split {
    pub thread: bool,
    /// Also set with `thread`.
    pub process: bool,
    pub cpu: bool,
}

impl Split {
    pub fn is_any(self) -> bool {
        self.process || self.cpu
    }

    pub fn key(self, slot: usize, cpu: u32, pid: u32, tid: u32) -> RowKey {
        let kept = |wanted: bool, value| if wanted { value } else { 0 };
        let (cpu, pid, tid) =
            (kept(self.cpu, cpu), kept(self.process, pid), kept(self.thread, tid));
        RowKey { slot: slot as u32, cpu, pid, tid }
    }
}

impl Plan {
    pub fn metrics(&self) -> usize {
        FIRST_COUNTER + self.counters.len()
    }
}

/// The events of a list that this machine can count, and those that it can't.
pub fn available(list: &str, cpus: &[u32]) -> Result<(Vec<Counter>, Vec<Counter>)> {
    let mut counters: Vec<Counter> = Vec::new();
    for mut counter in events::parse_list(list, &Pmu::all())? {
        if counters.iter().all(|earlier| earlier.name != counter.name) {
            keep_working_variants(&mut counter, cpus)?;
            counters.push(counter);
        }
    }
    ensure!(counters.len() <= MAX_COUNTERS, "at most {MAX_COUNTERS} events can be counted at once");
    Ok(counters.into_iter().partition(|counter| !counter.variants.is_empty()))
}

/// Tries each variant on this thread, and drops those that the kernel doesn't know.
pub fn keep_working_variants(counter: &mut Counter, cpus: &[u32]) -> Result<()> {
    for Variant { cpus: own, attr } in std::mem::take(&mut counter.variants) {
        let fits = |cpu: &u32| own.as_ref().is_none_or(|own| own.contains(cpu));
        let Some(cpu) = cpus.iter().copied().find(fits) else { continue };
        if ptslice_system::guest::in_guest() && !is_emulated(&attr) {
            counter.lack = "the emulated CPU counts only instructions and branches".into();
            continue;
        }
        let (scope, mut trial) = (Scope { cpu: Some(cpu), ..Scope::THIS_THREAD }, attr);
        trial.set_disabled(1);
        let Err(error) = Event::open(&trial, scope, None) else {
            counter.variants.push(Variant { cpus: own, attr });
            continue;
        };
        counter.lack = match Errno::from_raw(error.raw_os_error().unwrap_or(0)) {
            Errno::ENOENT if !has_core_pmu() => "this machine has no hardware counters",
            Errno::ENOENT | Errno::ENODEV | Errno::ENXIO => "this CPU doesn't have it",
            Errno::EOPNOTSUPP | Errno::EINVAL | Errno::ENODATA => "the kernel refuses it",
            _ => return Err(explain_open(error, &counter.name, &attr, scope)),
        }
        .into();
    }
    Ok(())
}

/// The guest's kernel opens further hardware events, but they would stay at zero.
fn is_emulated(attr: &Attr) -> bool {
    match attr.type_ {
        abi::PERF_TYPE_HARDWARE => {
            [abi::PERF_COUNT_HW_INSTRUCTIONS, abi::PERF_COUNT_HW_BRANCH_INSTRUCTIONS]
                .map(u64::from)
                .contains(&attr.config)
        }
        abi::PERF_TYPE_RAW => [0xc0, 0xc4].contains(&attr.config),
        kind => kind != abi::PERF_TYPE_HW_CACHE,
    }
}

fn has_core_pmu() -> bool {
    ["cpu", "cpu_core", "cpu_atom"].into_iter().any(|name| Pmu::find(name).is_some())
}
