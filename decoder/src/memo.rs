//! A cache for lookups that come in much the same order again and again, as those of a trace do.
//!
//! With an ordinary hash table, nearly all of the decoder's time goes to cache and TLB misses on
//! scattered buckets. Here the entries lie in the order of their first use, and each remembers
//! two that came after it, so that most lookups touch only the entry that they find.

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use std::hash::{BuildHasher, Hash};

pub(crate) struct Memo<K, V = ()> {
    entries: Vec<Entry<K, V>>,
    table: HashTable<Bucket>,
    /// The entry that was last found or added.
    last: u32,
    /// A copy of its likelier successor, so that a right guess reads only one entry.
    likely: u32,
}

struct Bucket {
    /// Kept here so that growing the table reads no entry.
    hash: u32,
    index: u32,
}

#[repr(C)]
struct Entry<K, V> {
    key: K,
    /// Entries that were looked up right after this one, the likelier first.
    successors: [u32; 2],
    value: V,
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self { entries: Vec::new(), table: HashTable::new(), last: 0, likely: 0 }
    }
}

impl<K: Copy + Eq + Hash, V> Memo<K, V> {
    /// The index of a key's entry.
    #[inline(always)]
    pub fn find(&mut self, key: &K) -> Option<u32> {
        self.find_likely(key).map(|(index, _)| index).or_else(|| self.find_unlikely(*key))
    }

    /// The first half of `find`, for inner loops: the entry that usually comes next, if it is the key's.
    #[inline(always)]
    pub fn find_likely(&mut self, key: &K) -> Option<(u32, &V)> {
        let entry = self.entries.get(self.likely as usize).filter(|entry| entry.key == *key)?;
        (self.last, self.likely) = (self.likely, entry.successors[0]);
        Some((self.last, &entry.value))
    }

    /// As `find`, for the key that a branch led to. Taken and not taken each have their own
    /// successor, so nothing is left for the CPU to mispredict.
    #[inline(always)]
    pub fn find_after_branch(&mut self, taken: bool, key: &K) -> Option<u32> {
        let way = usize::from(taken);
        let mut found = self.entries.get(self.last as usize)?.successors[way];
        if !self.holds(found, key) {
            found = self.link_successor(way, *key)?;
        }
        Some(self.move_to(found))
    }

    #[inline(never)]
    fn link_successor(&mut self, way: usize, key: K) -> Option<u32> {
        let found = self.look_up(key)?;
        self.entries[self.last as usize].successors[way] = found;
        Some(found)
    }

    #[inline]
    fn look_up(&self, key: K) -> Option<u32> {
        let hash = hash_of(&key);
        let matches = |bucket: &Bucket| bucket.hash == hash && self.holds(bucket.index, &key);
        Some(self.table.find(spread(hash), matches)?.index)
    }

    /// The second half of `find`.
    #[inline(never)]
    pub fn find_unlikely(&mut self, key: K) -> Option<u32> {
        let [likely, other] = self.entries.get(self.last as usize)?.successors;
        let (found, successors) = if self.holds(other, &key) {
            (other, [other, likely])
        } else {
            let found = self.look_up(key)?;
            // A successor that is seen once doesn't displace the usual one.
            (found, [likely, found])
        };
        self.entries[self.last as usize].successors = successors;
        Some(self.move_to(found))
    }

    #[inline(always)]
    fn move_to(&mut self, index: u32) -> u32 {
        (self.last, self.likely) = (index, self.entries[index as usize].successors[0]);
        index
    }

    #[inline(always)]
    fn holds(&self, index: u32, key: &K) -> bool {
        self.entries.get(index as usize).is_some_and(|entry| entry.key == *key)
    }

    /// Adds an entry, and returns its index. If its key is there already, either may be found.
    pub fn add(&mut self, key: K, value: V) -> u32 {
        let (index, hash) = (self.entries.len() as u32, hash_of(&key));
        self.table
            .insert_unique(spread(hash), Bucket { hash, index }, |bucket| spread(bucket.hash));
        if let Some(last) = self.entries.get_mut(self.last as usize) {
            last.successors[1] = index;
        }
        self.entries.push(Entry { key, successors: [index + 1; 2], value });
        self.move_to(index)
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
        (self.last, self.likely) = (0, 0);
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
