//! What is to be measured, settled against what this machine has.

use super::calls::CallTable;
use super::events::{self, Counter, Variant};
use super::profile;
use super::settings::{DEFAULT_EVENTS, Sampling, Settings, Split};
use super::tally::{FIRST_COUNTER, RowKey};
use crate::linux::event::{Attr, Event, Scope, abi};
use crate::linux::pmu::Pmu;
use crate::linux::rights::explain_open;
use crate::linux::target::Target;
use crate::linux::{cpus, kallsyms};
use anyhow::{Context, Result, ensure};
use nix::errno::Errno;

/// More would not fit the instruction limit of older BPF verifiers, or any PMU.
pub const MAX_COUNTERS: usize = 16;

#[derive(Clone, Debug)]
pub struct Plan {
    pub calls: CallTable,
    pub counters: Vec<Counter>,
    /// Events that were asked for, and that this machine can't count.
    pub unsupported: Vec<Counter>,
    /// The events whose samples make the profile.
    pub sampled: Vec<Counter>,
    pub split: Split,
    pub max_rows: u32,
    /// All that are online, since a call may move to any of them.
    pub cpus: Vec<u32>,
    /// With `-C`, where a call must begin.
    pub entry_cpus: Option<Vec<u32>>,
}

impl Plan {
    pub fn new(settings: &Settings, target: &Target, warnings: &mut Vec<String>) -> Result<Self> {
        let cpus = cpus::online()?;
        let is_default = settings.events.is_empty();
        let list = if is_default { DEFAULT_EVENTS.into() } else { settings.events.join(",") };
        let (counters, unsupported): (Vec<_>, Vec<_>) =
            try_events(&list, &cpus)?.into_iter().partition(|counter| !counter.variants.is_empty());
        let mut sampled = Vec::new();
        if let Some(sampling) = settings.profile {
            kallsyms::check()?;
            let named = if is_default { &[][..] } else { &counters };
            sampled = choose_sampled(named, sampling, &cpus, warnings)?;
        }
        Ok(Self {
            calls: CallTable::new(&settings.syscalls),
            counters,
            unsupported,
            sampled,
            split: settings.split,
            max_rows: settings.max_rows,
            entry_cpus: (target.cpus != cpus).then(|| target.cpus.clone()),
            cpus,
        })
    }

    /// How many figures a call has: its two times, and the counters.
    pub fn metrics(&self) -> usize {
        FIRST_COUNTER + self.counters.len()
    }

    pub fn metric_named(&self, name: &str) -> Result<usize> {
        let mut names = vec!["wall", "on-cpu"];
        names.extend(self.counters.iter().map(|counter| counter.name.as_str()));
        names.iter().position(|known| *known == name).with_context(|| {
            format!("--histogram={name} is not being counted; choose one of {}", names.join(", "))
        })
    }

    /// The row of a call that began in this thread, on this CPU.
    pub fn row_key(&self, slot: usize, cpu: u32, pid: u32, tid: u32) -> RowKey {
        RowKey {
            slot: slot as u32,
            cpu: if self.split.cpu { cpu } else { 0 },
            pid: if self.split.process { pid } else { 0 },
            tid: if self.split.thread { tid } else { 0 },
        }
    }
}

/// The events of a list, each once. Those that this machine can't count have no variant.
fn try_events(list: &str, cpus: &[u32]) -> Result<Vec<Counter>> {
    let mut counters: Vec<Counter> = Vec::new();
    for mut counter in events::parse_list(list, Pmu::all())? {
        if counters.iter().all(|earlier| earlier.name != counter.name) {
            keep_working_variants(&mut counter, cpus)?;
            counters.push(counter);
        }
    }
    ensure!(counters.len() <= MAX_COUNTERS, "at most {MAX_COUNTERS} events can be counted at once");
    Ok(counters)
}

/// The named events that can be sampled, or else the first of `cycles` and `cpu-clock` that can.
fn choose_sampled(
    named: &[Counter],
    sampling: Sampling,
    cpus: &[u32],
    warnings: &mut Vec<String>,
) -> Result<Vec<Counter>> {
    let try_sampling = |counter: &Counter| {
        let mut event = profile::sampling_event(counter, sampling);
        keep_working_variants(&mut event, cpus)?;
        anyhow::Ok(Some(event).filter(|event| !event.variants.is_empty()))
    };
    let mut sampled = Vec::new();
    for counter in named {
        match try_sampling(counter)? {
            Some(event) => sampled.push(event),
            None => warnings.push(format!(
                "{} can be counted but not sampled, so it has no profile",
                counter.name
            )),
        }
    }
    for fallback in events::parse_list("cycles,cpu-clock", Pmu::all())? {
        if sampled.is_empty() {
            sampled.extend(try_sampling(&fallback)?);
        }
    }
    Ok(sampled)
}

/// Tries each variant on this thread, and drops those that the kernel doesn't know.
fn keep_working_variants(counter: &mut Counter, cpus: &[u32]) -> Result<()> {
    for Variant { cpus: own, attr } in std::mem::take(&mut counter.variants) {
        let fits = |cpu: &u32| own.as_ref().is_none_or(|own| own.contains(cpu));
        let Some(cpu) = cpus.iter().copied().find(fits) else { continue };
        if ptslice_system::guest::in_guest() && !is_emulated(&attr) {
            counter.why_unsupported =
                "the emulated CPU counts only instructions and branches".into();
            continue;
        }
        let (scope, mut trial) = (Scope { cpu: Some(cpu), ..Scope::THIS_THREAD }, attr);
        trial.set_disabled(1);
        let Err(error) = Event::open(&trial, scope, None) else {
            counter.variants.push(Variant { cpus: own, attr });
            continue;
        };
        counter.why_unsupported = match Errno::from_raw(error.raw_os_error().unwrap_or(0)) {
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
