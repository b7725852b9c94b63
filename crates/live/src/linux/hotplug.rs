//! Notices CPUs that come online during a run. Such a CPU has none of our CPU-wide events: if it
//! had some before it went offline, the kernel removed them then.

use super::cpus;
use super::event::{self, Event, Scope, abi};
use std::collections::{BTreeMap, BTreeSet};

pub struct HotplugWatch {
    /// The CPUs that were online at the start, each with an event if we may open one.
    /// Its clock stops for good when its CPU goes offline.
    sentinels: BTreeMap<u32, Option<Event>>,
    came_online: BTreeSet<u32>,
}

impl HotplugWatch {
    pub fn start(online: &[u32]) -> Self {
        let mut attr = event::dummy();
        attr.read_format = abi::PERF_FORMAT_TOTAL_TIME_ENABLED.into();
        let open = |&cpu: &u32| (cpu, Event::open(&attr, Scope::cpu(cpu), None).ok());
        Self { sentinels: online.iter().map(open).collect(), came_online: BTreeSet::new() }
    }

    /// Call it now and then, since a new CPU may go again before the end.
    pub fn look(&mut self) {
        let online = cpus::online().unwrap_or_default();
        self.came_online.extend(online.iter().filter(|cpu| !self.sentinels.contains_key(cpu)));
    }

    /// The start of a warning, if a CPU came online.
    pub fn finish(mut self) -> Option<String> {
        self.look();
        for cpu in cpus::online().unwrap_or_default() {
            if let Some(Some(sentinel)) = self.sentinels.get_mut(&cpu)
                && has_stopped(sentinel)
            {
                self.came_online.insert(cpu);
            }
        }
        let names: Vec<_> = self.came_online.iter().map(u32::to_string).collect();
        if names.is_empty() {
            return None;
        }
        Some(format!("CPU {} came online meanwhile", names.join(", ")))
    }
}

fn has_stopped(sentinel: &mut Event) -> bool {
    let mut time = || sentinel.counter().read_full().ok()?.time_enabled();
    let before = time();
    // Without a TSC, perf's clock moves only with the timer's tick.
    for _ in 0..20 {
        if time() != before {
            return false;
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    true
}
