//! A cache for lookups that come in much the same order again and again, as those of a trace do.
//!
//! With an ordinary hash table, nearly all of the decoder's time goes to cache and TLB misses on
//! scattered buckets. Here the entries lie in the order of their first use, and each remembers
//! two that came after it, so that most lookups touch only the entry that they find.

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use std::hash::{BuildHasher, Hash};

/// How many wrong guesses in a row it takes at most for another successor to become the likely one.
const PATIENCE: i32 = 3;

pub(crate) struct Memo<K, V = ()> {
    entries: Vec<Entry<K, V>>,
    table: HashTable<Bucket>,
    pub trail: Trail,
}

/// Where the lookups have got to. An inner loop keeps a copy of it in registers.
#[derive(Clone, Copy, Default)]
pub(crate) struct Trail {
    /// The entry that was last found or added.
    pub last: u32,
    /// The one that is expected next, so that a right guess reads only one entry.
    next: u32,
}

struct Bucket {
    /// Kept here so that growing the table reads no entry.
    hash: u32,
    index: u32,
}

#[repr(C)]
pub(crate) struct Entry<K, V> {
    pub key: K,
    /// The entries that usually and that sometimes are looked up right after this one.
    likely: u32,
    other: u32,
    /// Rises each time that the entry is found, and falls by more when `likely` is then wrong.
    credit: i32,
    pub value: V,
}

impl<K, V> Entry<K, V> {
    /// Takes the entry that `trail` expected, and returns the trail past it.
    #[inline(always)]
    pub fn take(&mut self, trail: Trail) -> Trail {
        self.credit = self.credit.wrapping_add(1);
        Trail { last: trail.next, next: self.likely }
    }
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self { entries: Vec::new(), table: HashTable::new(), trail: Trail::default() }
    }
}

impl<K: Copy + Eq + Hash, V> Memo<K, V> {
    /// The index of a key's entry.
    #[inline(always)]
    pub fn find(&mut self, key: &K) -> Option<u32> {
        let mut trail = self.trail;
        if self.expected(trail).is_none_or(|entry| entry.key != *key) {
            trail = self.correct(trail, key, |entry| entry.key == *key)?;
        }
        Some(self.take(trail))
    }

    /// For inner loops, the parts of `find`. This is the entry that a trail expects.
    #[inline(always)]
    pub fn expected(&mut self, trail: Trail) -> Option<&mut Entry<K, V>> {
        self.entries.get_mut(trail.next as usize)
    }

    /// Makes a trail expect the key's entry, or one that `serves` as well and is quicker to find.
    #[inline]
    pub fn correct(
        &mut self,
        trail: Trail,
        key: &K,
        serves: impl Fn(&Entry<K, V>) -> bool,
    ) -> Option<Trail> {
        self.trail = trail;
        let other = self.entries.get(trail.last as usize)?.other;
        let found = match self.entries.get(other as usize) {
            Some(entry) if serves(entry) => other,
            _ => self.look_up(key)?,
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
    fn look_up(&self, key: &K) -> Option<u32> {
        let hash = hash_of(key);
        let matches = |bucket: &Bucket| bucket.hash == hash && self.key(bucket.index) == key;
        Some(self.table.find(spread(hash), matches)?.index)
    }

    /// Notes that an entry came after the last one, and was not the likely one.
    #[inline]
    fn link(&mut self, next: u32) -> Trail {
        if let Some(last) = self.entries.get_mut(self.trail.last as usize) {
            last.credit = last.credit.clamp(0, PATIENCE) - 2;
            if last.credit < 0 {
                (last.likely, last.other, last.credit) = (next, last.likely, 0);
            } else {
                last.other = next;
            }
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
        let (index, hash) = (self.entries.len() as u32, hash_of(&key));
        let rehash = |bucket: &Bucket| spread(bucket.hash);
        if self.table.len() == self.table.capacity() && self.table.len() < ROOMY / 2 {
            self.table.reserve(3 * self.table.len(), rehash);
        }
        self.table.insert_unique(spread(hash), Bucket { hash, index }, rehash);
        let trail = self.link(index);
        make_room(&mut self.entries);
        self.entries.push(Entry { key, likely: index, other: index, credit: 0, value });
        trail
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

    pub fn clear(&mut self) {
        self.entries.clear();
        self.table.clear();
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

/// Lets a list that has become long grow in one step. Each step copies it to new pages, which the
/// kernel must first clear, while pages that stay untouched cost nothing.
#[inline]
pub(crate) fn make_room<T>(list: &mut Vec<T>) {
    if list.len() == list.capacity() && list.len() >= ROOMY / 128 {
        list.reserve(ROOMY);
    }
}

#[inline]
fn hash_of(key: &impl Hash) -> u32 {
    FxBuildHasher.hash_one(key) as u32
}

/// The table takes bits from both ends of a hash.
#[inline]
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_those_of_first_use_in_any_order() {
        let (mut memo, mut first_uses) = (Memo::default(), Vec::new());
        let mut random = fastrand::Rng::with_seed(1);
        for step in 0..20_000u32 {
            let key = if random.bool() { step % 7 } else { random.u32(..500) };
            if !first_uses.contains(&key) {
                first_uses.push(key);
            }
            assert_eq!(first_uses[memo.id(key) as usize], key);
        }
        assert_eq!(memo.len(), first_uses.len());
    }
}
