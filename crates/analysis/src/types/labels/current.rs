//! Which structs can be reached from `current` in one step, so that they can be named that way.

use rustc_hash::FxHashMap;
use std::ops::Range;

#[derive(Default)]
pub struct Current {
    /// The `task_struct` of the window's thread.
    pub task: Option<Range<u64>>,
    /// By the address pointed to: from when on it was last loaded from which offset of the task.
    /// `None` after that member was overwritten.
    members: FxHashMap<u64, Vec<(u64, Option<u64>)>>,
    /// By offset.
    targets: FxHashMap<u64, u64>,
}

impl Current {
    fn offset_of(&self, address: u64) -> Option<u64> {
        let task = self.task.as_ref()?;
        task.contains(&address).then(|| address - task.start)
    }

    pub fn note_pointer(&mut self, time: u64, address: u64, target: u64) {
        if let Some(offset) = self.offset_of(address) {
            self.targets.insert(offset, target);
            self.note(time, target, Some(offset));
        }
    }

    pub fn note_store(&mut self, time: u64, address: u64) {
        if let Some(target) = self.offset_of(address).and_then(|at| self.targets.remove(&at)) {
            self.note(time, target, None);
        }
    }

    fn note(&mut self, time: u64, target: u64, offset: Option<u64>) {
        let changes = self.members.entry(target).or_default();
        if changes.last().is_none_or(|last| last.1 != offset) {
            changes.push((time, offset));
        }
    }

    /// The offset of the task's member that pointed to an address.
    pub fn member_for(&self, time: u64, target: u64) -> Option<u64> {
        let changes = self.members.get(&target)?;
        changes[..changes.partition_point(|change| change.0 <= time)].last()?.1
    }
}
