//! `--profile`: sampling events while the calls run, and naming each sample as it arrives.

use super::events::Counter;
use super::rings::{Rings, kind_of, open_event, with_clock};
use super::settings::Sampling;
use crate::linux::event::{Attr, Event, Scope, abi};
use crate::linux::kallsyms;
use crate::linux::rights::sysctl;
use anyhow::Result;
use ptslice_kernel::sampled::{Owners, Profile, UNKNOWN};
use rustc_hash::FxHashMap;

/// Not a round number, so that it doesn't fall into step with a timer.
const DEFAULT_FREQUENCY: u64 = 3999;

/// Turns a counter into an event that samples the kernel's stack.
pub fn sampling_event(counter: &Counter, sampling: Sampling) -> Counter {
    let sampling = match sampling {
        Sampling::Usual if counter.is_hardware() || counter.is_clock() => {
            Sampling::Frequency(DEFAULT_FREQUENCY)
        }
        // Faults and switches are rare enough to take each.
        Sampling::Usual => Sampling::Period(1),
        chosen => chosen,
    };
    let limit = sysctl("perf_event_max_sample_rate").map_or(u64::MAX, |limit| limit as u64);
    let mut sampled = counter.clone();
    for variant in &mut sampled.variants {
        let attr = &mut variant.attr;
        attr.set_disabled(1);
        attr.sample_type = u64::from(
            abi::PERF_SAMPLE_IDENTIFIER
                | abi::PERF_SAMPLE_IP
                | abi::PERF_SAMPLE_TID
                | abi::PERF_SAMPLE_TIME
                | abi::PERF_SAMPLE_CALLCHAIN,
        );
        match sampling {
            Sampling::Frequency(frequency) => {
                attr.set_freq(1);
                attr.sample_period = frequency.min(limit);
                // With this field and a fixed period, a software event would sample every hit.
                attr.sample_type |= u64::from(abi::PERF_SAMPLE_PERIOD);
            }
            Sampling::Period(period) => attr.sample_period = period,
            Sampling::Usual => unreachable!("replaced above"),
        }
        attr.set_sample_id_all(1);
        attr.set_exclude_callchain_user(1);
        let precision =
            counter.modifiers.matches('p').count() + 2 * counter.modifiers.matches('P').count();
        attr.set_precise_ip(precision.min(3) as u64);
        *attr = with_clock(*attr);
    }
    sampled
}

/// The open sampling events.
#[derive(Default)]
pub struct Samplers {
    pub events: Vec<Event>,
    /// By an event's id.
    sources: FxHashMap<u64, Source>,
}

#[derive(Clone, Copy)]
struct Source {
    /// Its index in the profile.
    event: usize,
    fixed_period: Option<u64>,
}

impl Samplers {
    pub fn add(
        &mut self,
        sampled: &[Counter],
        scope: Scope,
        rings: &Rings,
        adjust: impl Fn(&mut Attr),
    ) -> Result<()> {
        for (index, counter) in sampled.iter().enumerate() {
            let Some(mut attr) = scope.cpu.and_then(|cpu| counter.attr_on(cpu)).copied() else {
                continue;
            };
            adjust(&mut attr);
            let event = open_event(&counter.name, &attr, scope)?;
            rings.receive(&event, scope.cpu)?;
            let fixed_period = (attr.freq() == 0).then_some(attr.sample_period);
            self.sources.insert(event.id(), Source { event: index, fixed_period });
            self.events.push(event);
        }
        Ok(())
    }

    pub fn wrote(&self, record: &[u64]) -> bool {
        kind_of(record) == abi::PERF_RECORD_SAMPLE && self.sources.contains_key(&record[1])
    }

    /// Adds a record to the profile, if it is a sample of one of these events.
    pub fn feed(&self, record: &[u64], profiler: &mut Profiler) {
        if !self.wrote(record) {
            profiler.was_throttled |= kind_of(record) == abi::PERF_RECORD_THROTTLE;
            return;
        }
        let Source { event, fixed_period } = self.sources[&record[1]];
        match (fixed_period, record) {
            (Some(period), &[_header, _id, ip, _task, _time, _depth, ref stack @ ..])
            | (None, &[_header, _id, ip, _task, _time, period, _depth, ref stack @ ..]) => {
                profiler.add(event, period, ip, stack);
            }
            _ => {}
        }
    }
}

pub struct Profiler {
    pub profile: Profile,
    /// Whether the kernel paused the sampling because it took too long.
    pub was_throttled: bool,
    symbols: kallsyms::Kallsyms,
    owners: Owners,
}

impl Profiler {
    /// Call it once the probes are loaded, so that their code has names too.
    pub fn new(sampled: &[Counter]) -> Result<Self> {
        Ok(Self {
            profile: Profile::new(sampled.iter().map(|counter| counter.name.clone())),
            was_throttled: false,
            symbols: kallsyms::read()?,
            owners: Owners::default(),
        })
    }

    fn add(&mut self, event: usize, period: u64, ip: u64, stack: &[u64]) {
        let name = |address| Some(self.symbols.find(address)?.names[0]);
        let owner = self.owners.of(ip, stack.iter().copied(), name);
        self.profile.add(event, period, name(ip).unwrap_or(UNKNOWN), owner);
    }
}
