//! Events that count the calls from outside the PT group. They go on while a full buffer has the
//! group disabled, and so tell how many windows are missing.

use super::plan::Plan;
use super::plan::event::PlannedEvent;
use crate::linux::event::{self, Event, Scope};
use crate::linux::target::{Target, Tasks};
use anyhow::Result;

#[derive(Default)]
pub struct Counters {
    /// The plan's entry counter, once for each scope.
    pub entries: Vec<Event>,
    /// Copies of the start triggers, unless the entry counter stands for them.
    starts: Vec<Event>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// The entries into the chosen system calls, whatever their arguments.
    pub entries: u64,
    /// How often the start triggers fired, recorded or not.
    pub starts: u64,
}

impl Counters {
    /// Opens them disabled.
    pub fn open(plan: &Plan, target: &Target) -> Result<Self> {
        // They have no ring, so one for each thread will do, and a fork has less to copy.
        let scopes: Vec<_> = match target.tasks {
            Tasks::All => target.scopes(),
            _ => target
                .threads()
                .into_iter()
                .map(|tid| Scope { task: Some(tid), cpu: None })
                .collect(),
        };
        let open = |planned: &PlannedEvent, scope| {
            let mut attr = event::attr(planned.attr.type_, planned.attr.config);
            attr.set_disabled(1);
            attr.set_inherit(target.inherits().into());
            attr.set_enable_on_exec(target.starts_on_exec().into());
            planned.open_as(&attr, scope, None)
        };
        let mut counters = Self::default();
        for scope in scopes {
            if let Some(counter) = &plan.entry_counter {
                counters.entries.extend(open(counter, scope)?);
            }
            if !plan.starts_at_every_entry() {
                // A breakpoint gets no counter, which would take another of the four debug registers.
                for start in plan.events.iter().filter(|event| event.is_start_tracepoint()) {
                    counters.starts.extend(open(start, scope)?);
                }
            }
        }
        Ok(counters)
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Event> {
        self.entries.iter_mut().chain(&mut self.starts)
    }

    pub fn read(&mut self, plan: &Plan) -> Counts {
        let sum = |events: &mut [Event]| -> u64 {
            events.iter_mut().map(|event| event.counter().read().unwrap_or(0)).sum()
        };
        let entries = sum(&mut self.entries);
        let starts = if plan.starts_at_every_entry() { entries } else { sum(&mut self.starts) };
        Counts { entries, starts }
    }
}
