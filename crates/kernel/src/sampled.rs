//! A profile made of samples, from a live run or a recording: the functions that they hit, and whose work that was.

use crate::Class;
use crate::roles::{class_by_name, is_inside_tracer};
use rustc_hash::FxHashMap;

/// The name of a sample that hit no known function.
pub const UNKNOWN: &str = "[unknown]";

/// The words from here up in a call chain say whether kernel or user frames follow.
const CONTEXT_MARKERS: u64 = -4095i64 as u64;

/// Whose work a sample hit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Call,
    Tracer,
    Interrupt,
}

/// Finds the owners of samples. It remembers what each return address means, since the same few recur.
#[derive(Default)]
pub struct Owners(FxHashMap<u64, Option<Owner>>);

impl Owners {
    /// The innermost frame of the tracer or of an interrupt decides.
    pub fn of<'a>(
        &mut self,
        ip: u64,
        call_chain: impl Iterator<Item = u64>,
        name: impl Fn(u64) -> Option<&'a str>,
    ) -> Owner {
        let mut callers = call_chain.filter(|&address| address < CONTEXT_MARKERS).peekable();
        if callers.peek().is_none() && name(ip).is_some_and(is_inside_tracer) {
            return Owner::Tracer;
        }
        let owner_from = |address| match class_by_name(name(address)?)? {
            Class::Tracer => Some(Owner::Tracer),
            Class::Irq => Some(Owner::Interrupt),
            _ => None,
        };
        let mut frames = std::iter::once(ip).chain(callers);
        frames
            .find_map(|address| *self.0.entry(address).or_insert_with(|| owner_from(address)))
            .unwrap_or(Owner::Call)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Weight {
    pub samples: u64,
    /// The sum of the samples' periods.
    pub events: u64,
}

impl Weight {
    fn add(&mut self, period: u64) {
        self.samples += 1;
        self.events = self.events.saturating_add(period);
    }
}

/// The samples of one event.
#[derive(Debug, Default)]
pub struct EventProfile {
    pub event: String,
    pub call: Weight,
    pub tracer: Weight,
    pub interrupts: Weight,
    /// Only the samples that are the call's.
    functions: FxHashMap<String, Weight>,
}

impl EventProfile {
    pub fn hottest_first(&self) -> Vec<(&str, Weight)> {
        let mut functions: Vec<_> =
            self.functions.iter().map(|(name, weight)| (&name[..], *weight)).collect();
        functions.sort_by_key(|&(name, weight)| (std::cmp::Reverse(weight.events), name));
        functions
    }
}

#[derive(Debug, Default)]
pub struct Profile {
    pub events: Vec<EventProfile>,
}

impl Profile {
    pub fn new(events: impl IntoIterator<Item = String>) -> Self {
        let empty = |event| EventProfile { event, ..EventProfile::default() };
        Self { events: events.into_iter().map(empty).collect() }
    }

    /// `event` is an index into the events that the profile was made with.
    pub fn add(&mut self, event: usize, period: u64, function: &str, owner: Owner) {
        let profile = &mut self.events[event];
        match owner {
            Owner::Tracer => profile.tracer.add(period),
            Owner::Interrupt => profile.interrupts.add(period),
            Owner::Call => {
                profile.call.add(period);
                match profile.functions.get_mut(function) {
                    Some(weight) => weight.add(period),
                    None => profile.functions.entry(function.to_owned()).or_default().add(period),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_helper_belongs_to_whoever_called_it() {
        let names = ["memcpy", "perf_trace_sys_exit", "asm_sysvec_reboot", "perf_read", "vfs_read"];
        let name = |address: u64| names.get((address >> 8) as usize - 1).copied();
        let owner = |ip, chain: &[u64]| Owners::default().of(ip, chain.iter().copied(), name);
        assert_eq!(owner(0x108, &[-128i64 as u64, 0x108, 0x508]), Owner::Call);
        assert_eq!(owner(0x108, &[0x108, 0x208]), Owner::Tracer);
        assert_eq!(owner(0x108, &[0x108, 0x308, 0x208]), Owner::Interrupt);
        assert_eq!(owner(0x408, &[0x408, 0x508]), Owner::Call);
        assert_eq!(owner(0x408, &[]), Owner::Tracer);
    }
}
