//! A cache for lookups that come in much the same order again and again, as those of a trace do.
//!
//! With an ordinary hash table, nearly all of the decoder's time goes to cache and TLB misses on
//! scattered buckets. Here the entries lie in the order of their first use, and each remembers
//! two that came after it, so that most lookups touch only the entry that they find.

mod buckets;
mod pages;

pub(crate) use pages::make_room;

use buckets::Buckets;
use rustc_hash::FxBuildHasher;
use std::hash::{BuildHasher, Hash};

/// How many right guesses an entry is given credit for when a guess is wrong.
const MAX_CREDIT: u32 = 7;
/// The credit lies above the index of the other successor, which is only a guess and may be cut.
const CREDIT_SHIFT: u32 = 24;

/// As a memo's alignment, it keeps an entry of that size from lying in two of the CPU's cache lines.
#[repr(align(64))]
pub(crate) struct CacheLine;

impl CacheLine {
    pub const fn holds_entry<K, V>() -> bool {
        size_of::<Entry<K, V, Self>>() == align_of::<Self>()
    }
}

pub(crate) struct Memo<K, V = (), Alignment = ()> {
    entries: Vec<Entry<K, V, Alignment>>,
    buckets: Buckets,
    pub trail: Trail,
}

/// Where the lookups have got to. An inner loop keeps a copy of it in registers.
#[derive(Clone, Copy, Default)]
pub(crate) struct Trail {
    /// The entry that was last found or added.
    pub last: u32,
    /// The one that is expected next, so that a right guess reads only one entry.
    pub next: u32,
}

#[repr(C)]
pub(crate) struct Entry<K, V, Alignment> {
    _alignment: [Alignment; 0],
    pub key: K,
    /// The entry that usually is looked up right after this one.
    likely: u32,
    /// The one that sometimes is. Above it lies a credit, which rises each time that the entry is
    /// found, and falls by more when `likely` is then wrong.
    other: u32,
    pub value: V,
}

impl<K, V, Alignment> Entry<K, V, Alignment> {
    /// Takes the entry that `trail` expected, and returns the trail past it.
    #[inline(always)]
    pub fn take(&mut self, trail: Trail) -> Trail {
        self.other = self.other.wrapping_add(1 << CREDIT_SHIFT);
        Trail { last: trail.next, next: self.likely }
    }

    fn other(&self) -> u32 {
        self.other % (1 << CREDIT_SHIFT)
    }

    /// Notes that an entry came after this one, and was not the likely one.
    #[inline]
    fn link(&mut self, next: u32) {
        let credit = (self.other >> CREDIT_SHIFT).min(MAX_CREDIT);
        let (likely, other) =
            std::hint::select_unpredictable(credit < 2, (next, self.likely), (self.likely, next));
        self.likely = likely;
        self.other = credit.saturating_sub(2) << CREDIT_SHIFT | (other % (1 << CREDIT_SHIFT));
    }
}

impl<K, V, Alignment> Default for Memo<K, V, Alignment> {
    fn default() -> Self {
        Self { entries: Vec::new(), buckets: Buckets::with_room_for(0), trail: Trail::default() }
    }
}

impl<K: Copy + Eq + Hash, V, Alignment> Memo<K, V, Alignment> {
    /// The index of a key's entry.
    #[inline(always)]
    pub fn find(&mut self, key: &K) -> Option<u32> {
        let mut trail = self.trail;
        if self.entries.get(trail.next as usize).is_none_or(|entry| entry.key != *key) {
            trail = self.correct(trail, key, |entry| entry.key == *key)?;
        }
        Some(self.take(trail))
    }

    /// For inner loops, which do the parts of `find` themselves.
    #[inline(always)]
    pub fn entries(&mut self) -> &mut [Entry<K, V, Alignment>] {
        &mut self.entries
    }

    /// Makes a trail expect the key's entry, or one that `serves` as well and is quicker to find.
    #[inline]
    pub fn correct(
        &mut self,
        trail: Trail,
        key: &K,
        serves: impl Fn(&Entry<K, V, Alignment>) -> bool,
    ) -> Option<Trail> {
        self.trail = trail;
        let other = self.entries.get(trail.last as usize)?.other();
        let found = match self.entries.get(other as usize) {
            Some(entry) if serves(entry) => other,
            _ => self.buckets.find(hash_of(key), |index| self.key(index) == key)?,
        };
        Some(self.link(found))
    }

    /// Goes on past the entry that a trail expects, and returns its index.
    #[inline(always)]
    pub fn take(&mut self, trail: Trail) -> u32 {
        self.trail = self.entries[trail.next as usize].take(trail);
        trail.next
    }

    #[inline]
    fn link(&mut self, next: u32) -> Trail {
        if let Some(last) = self.entries.get_mut(self.trail.last as usize) {
            last.link(next);
        }
        Trail { next, ..self.trail }
    }

    /// Adds an entry, and returns its index. If its key is there already, either may be found.
    pub fn add(&mut self, key: K, value: V) -> u32 {
        let trail = self.add_expected(key, value);
        self.take(trail)
    }

    /// The same, but returns a trail that expects it.
    pub fn add_expected(&mut self, key: K, value: V) -> Trail {
        let index = self.entries.len() as u32;
        if self.entries.len() == self.buckets.room() {
            self.grow();
        }
        self.buckets.insert(hash_of(&key), index);
        let trail = self.link(index);
        make_room(&mut self.entries);
        let other = index % (1 << CREDIT_SHIFT);
        self.entries.push(Entry { _alignment: [], key, likely: index, other, value });
        trail
    }

    #[cold]
    fn grow(&mut self) {
        let factor = if self.entries.len() < ROOMY / 2 { 4 } else { 2 };
        self.buckets = Buckets::with_room_for(factor * self.entries.len());
        for (entry, index) in self.entries.iter().zip(0..) {
            self.buckets.insert(hash_of(&entry.key), index);
        }
    }

    #[inline(always)]
    pub fn key(&self, index: u32) -> &K {
        &self.entries[index as usize].key
    }

    #[inline(always)]
    pub fn value(&self, index: u32) -> &V {
        &self.entries[index as usize].value
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// It keeps room for as many entries as it had.
    pub fn clear(&mut self) {
        self.buckets.clear(self.entries.len());
        self.entries.clear();
        self.trail = Trail::default();
    }
}

/// Without values it gives equal keys equal, dense ids.
impl<K: Copy + Eq + Hash> Memo<K> {
    #[inline]
    pub fn id(&mut self, key: K) -> u32 {
        self.find(&key).unwrap_or_else(|| self.add(key, ()))
    }
}

impl<K: Copy + Eq + Hash> std::ops::Index<u32> for Memo<K> {
    type Output = K;

    fn index(&self, id: u32) -> &K {
        self.key(id)
    }
}

/// How many entries most traces need at most.
const ROOMY: usize = 1 << 17;

#[inline]
fn hash_of(key: &impl Hash) -> u32 {
    FxBuildHasher.hash_one(key) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_those_of_first_use_in_any_order() {
        let (mut memo, mut first_uses) = (Memo::default(), Vec::new());
        let mut random = fastrand::Rng::with_seed(1);
        for step in 0..20_000u32 {
            if step % 7000 == 0 {
                memo.clear();
                first_uses.clear();
            }
            let key = if random.bool() { step % 7 } else { random.u32(..500) };
            if !first_uses.contains(&key) {
                first_uses.push(key);
            }
            assert_eq!(first_uses[memo.id(key) as usize], key);
        }
        assert_eq!(memo.len(), first_uses.len());
    }
}
