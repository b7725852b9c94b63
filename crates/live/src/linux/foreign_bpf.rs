//! Other tools' BPF programs on the tracepoints that we use.
//!
//! The kernel runs a tracepoint's programs before any of its perf events, whoever owns them. If one
//! returns 0, no event on the machine sees that hit.

use super::bpf;
use super::event::Event;
use std::collections::BTreeMap;

/// `ptslice stat` names its programs so. They never return 0.
pub const OWN_PREFIX: &str = "ptslice_";

/// The programs that were attached at any of the times that we looked.
#[derive(Default)]
pub struct ForeignPrograms {
    /// By tracepoint, each program's id and name.
    seen: BTreeMap<String, BTreeMap<u32, String>>,
}

impl ForeignPrograms {
    /// `event` is any event on the tracepoint. Without CAP_PERFMON, the kernel tells us nothing.
    pub fn look(&mut self, tracepoint: &str, event: &Event) {
        for id in event.attached_programs().unwrap_or_default() {
            let programs = self.seen.entry(tracepoint.into()).or_default();
            programs.entry(id).or_insert_with(|| bpf::program_name(id).unwrap_or_default());
        }
    }

    pub fn any_on(&self, tracepoint: &str) -> bool {
        self.on(tracepoint).next().is_some()
    }

    /// The start of a warning, to which the caller adds what follows from it.
    pub fn describe(&self, tracepoint: &str) -> Option<String> {
        let label = |(id, name): (&u32, &String)| format!("id {id} {name}").trim_end().to_owned();
        let programs: Vec<_> = self.on(tracepoint).map(label).collect();
        if programs.is_empty() {
            return None;
        }
        Some(format!(
            "another tool has a BPF program on {tracepoint} ({}; `bpftool perf` shows whose), \
             which hides each hit for which it returns 0",
            programs.join(", ")
        ))
    }

    fn on(&self, tracepoint: &str) -> impl Iterator<Item = (&u32, &String)> {
        let programs = self.seen.get(tracepoint).into_iter().flatten();
        programs.filter(|(_, name)| !name.starts_with(OWN_PREFIX))
    }
}
