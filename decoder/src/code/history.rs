//! Finds the changes that concern an address. A version is a number of changes that have happened.

use super::change::{Change, Kind, LINE_BITS, PAGE};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A change of more pages than this is not listed under each.
const MAX_INDEXED_PAGES: u64 = 64;

#[derive(Default)]
pub(crate) struct History {
    pub changes: Vec<Change>,
    /// These hold indexes into the changes, in order.
    patches_by_line: FxHashMap<u64, FxHashMap<Range<u64>, Vec<u32>>>,
    others_by_page: FxHashMap<u64, Vec<u32>>,
    large: Vec<u32>,
}

/// What a change has a say in.
#[derive(Clone, Copy)]
pub(super) enum Aspect {
    Log,
    Bytes,
    /// The same, for code that kallsyms doesn't list.
    UnlistedBytes,
    Names,
}

impl Aspect {
    fn includes(self, kind: &Kind) -> bool {
        match kind {
            Kind::Logged { .. } | Kind::Unlogged => matches!(self, Self::Log),
            Kind::Added(_) | Kind::Unknown => matches!(self, Self::Bytes | Self::UnlistedBytes),
            Kind::UnlistedChanged => matches!(self, Self::UnlistedBytes),
            Kind::Ksymbol { .. } | Kind::Functions(_) => matches!(self, Self::Names),
            Kind::Freed => !matches!(self, Self::Log),
            Kind::Patched { .. } => false,
        }
    }
}

impl History {
    pub(super) fn new(changes: Vec<Change>) -> Self {
        let mut history = Self::default();
        for (index, change) in (0..).zip(&changes) {
            let pages = change.range.start / PAGE..change.range.end.div_ceil(PAGE);
            if let Kind::Patched { .. } = change.kind {
                for line in change.lines() {
                    let sites = history.patches_by_line.entry(line).or_default();
                    sites.entry(change.range.clone()).or_default().push(index);
                }
            } else if pages.end.saturating_sub(pages.start) > MAX_INDEXED_PAGES {
                history.large.push(index);
            } else {
                pages.for_each(|page| history.others_by_page.entry(page).or_default().push(index));
            }
        }
        Self { changes, ..history }
    }

    pub(super) fn get(&self, index: u32) -> &Change {
        &self.changes[index as usize]
    }

    /// Whether anything but a patch ever happens in the page of an address.
    pub(super) fn has_more_than_patches(&self, address: u64) -> bool {
        self.lists_at(address).iter().any(|list| !list.is_empty())
    }

    /// The index of the last such change at an address that has happened.
    pub(super) fn last(&self, aspect: Aspect, version: u32, address: u64) -> Option<u32> {
        let last = |list: &[u32]| {
            let done = list[..list.partition_point(|&index| index < version)].iter().copied();
            done.rev().find(|&index| self.concerns(index, aspect, address))
        };
        self.lists_at(address).into_iter().filter_map(last).max()
    }

    /// The index of the first such change that is still to come.
    pub(super) fn next(&self, aspect: Aspect, version: u32, address: u64) -> Option<u32> {
        let next = |list: &[u32]| {
            let to_come = &list[list.partition_point(|&index| index < version)..];
            to_come.iter().copied().find(|&index| self.concerns(index, aspect, address))
        };
        self.lists_at(address).into_iter().filter_map(next).min()
    }

    /// Brings the code at an address to a version. Only the patches in `life` are of this code.
    /// They carry the old bytes too, so it doesn't matter when the code was copied.
    pub(super) fn patch(&self, version: u32, life: Range<u32>, address: u64, code: &mut [u8]) {
        if self.patches_by_line.is_empty() {
            return;
        }
        let lines = address >> LINE_BITS..=address.saturating_add(code.len() as u64) >> LINE_BITS;
        let sites = lines.filter_map(|line| self.patches_by_line.get(&line));
        // A static key may flip a million times, but only the two flips next to `version` matter.
        let around = |site: &'_ Vec<u32>| {
            let next = site.partition_point(|&index| index < version);
            [site[next.saturating_sub(1)], site[next.min(site.len() - 1)]]
        };
        let mut near: Vec<u32> = sites.flat_map(FxHashMap::values).flat_map(around).collect();
        near.retain(|index| life.contains(index));
        near.sort_unstable();
        let (done, to_come) = near.split_at(near.partition_point(|&index| index < version));
        for &index in to_come.iter().rev().chain(done) {
            let Change { range, kind: Kind::Patched { old, new }, .. } = self.get(index) else {
                continue;
            };
            let bytes = if index < version { new } else { old };
            for (at, byte) in (0..).zip(&mut *code) {
                let offset = address.wrapping_add(at).wrapping_sub(range.start);
                *byte = bytes.get(offset as usize).copied().unwrap_or(*byte);
            }
        }
    }

    fn lists_at(&self, address: u64) -> [&[u32]; 2] {
        [self.others_by_page.get(&(address / PAGE)).map_or(&[], Vec::as_slice), &self.large]
    }

    fn concerns(&self, index: u32, aspect: Aspect, address: u64) -> bool {
        let change = self.get(index);
        change.range.contains(&address) && aspect.includes(&change.kind)
    }
}
