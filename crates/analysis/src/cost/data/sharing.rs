//! The cache lines that one CPU wrote and another touched, over many windows.

use super::lines::Contents;
use crate::cost::ledger::Site;
use ptslice_decoder::Function;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Each takes about 200 bytes.
const MAX_LINES: usize = 1 << 19;

#[derive(Default)]
pub struct Sharing {
    lines: FxHashMap<LineId, Uses>,
    /// Whether some lines weren't followed.
    pub is_partial: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LineId {
    pub number: u64,
    /// For user memory.
    pub process: Option<u32>,
}

/// How one CPU first read or wrote a line in a window.
#[derive(Clone, Debug)]
pub struct Use {
    pub cpu: u32,
    pub is_write: bool,
    pub function: Arc<Function>,
    pub site: Option<Site>,
    pub contents: Contents,
}

struct Uses {
    first: Use,
    on_other_cpu: Option<Use>,
    write: Option<Use>,
}

/// Lines that were shared in the same way. The CPUs are those of one of them.
pub struct SharedLines {
    pub count: u64,
    pub write: Use,
    pub other: Use,
}

impl Sharing {
    pub(super) fn add(&mut self, line: LineId, new: Use) {
        if self.lines.len() == MAX_LINES && !self.lines.contains_key(&line) {
            self.is_partial = true;
            return;
        }
        let first = || Uses { first: new.clone(), on_other_cpu: None, write: None };
        let uses = self.lines.entry(line).or_insert_with(first);
        if new.is_write {
            uses.write.get_or_insert_with(|| new.clone());
        }
        if new.cpu != uses.first.cpu {
            uses.on_other_cpu.get_or_insert(new);
        }
    }

    /// Those with names first, and of them the most common.
    pub fn finish(self) -> Vec<SharedLines> {
        let mut lines: Vec<_> = self.lines.into_iter().collect();
        lines.sort_unstable_by_key(|&(line, _)| line);
        let mut groups = BTreeMap::new();
        for (_, Uses { first, on_other_cpu, write }) in lines {
            let Some((write, on_other_cpu)) = write.zip(on_other_cpu) else { continue };
            let other = if first.cpu == write.cpu { on_other_cpu } else { first };
            let key = [&write, &other].map(|one| (one.contents.clone(), one.function.name.clone()));
            groups.entry(key).or_insert(SharedLines { count: 0, write, other }).count += 1;
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_by_key(|group| (group.write.contents.fields.is_none(), Reverse(group.count)));
        groups
    }
}
