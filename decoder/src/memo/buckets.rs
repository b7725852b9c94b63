//! Finds an index by its hash in one cache line. A general hash table reads two, and is larger.

use super::pages::populate;

const EMPTY: u32 = u32::MAX;
const FEWEST: usize = 16;

/// At most half are used. The low bits of a hash choose a bucket, so the bucket keeps an index in
/// their place, below the hash's other bits.
pub(super) struct Buckets(Vec<u32>);

impl Buckets {
    pub fn with_room_for(count: usize) -> Self {
        let mut buckets = Self(Vec::with_capacity(size_for(count)));
        populate(buckets.0.spare_capacity_mut());
        buckets.clear(count);
        buckets
    }

    pub fn clear(&mut self, room: usize) {
        self.0.clear();
        self.0.resize(size_for(room), EMPTY);
    }

    /// All indexes must be lower.
    pub fn room(&self) -> usize {
        self.0.len() / 2
    }

    #[inline]
    pub fn find(&self, hash: u32, is_sought: impl Fn(u32) -> bool) -> Option<u32> {
        let mask = self.mask();
        let used = self.places(hash).map(|place| self.0[place]).take_while(|&found| found != EMPTY);
        used.map(|found| found ^ hash & !mask).find(|&index| index <= mask && is_sought(index))
    }

    #[inline]
    pub fn insert(&mut self, hash: u32, index: u32) {
        if let Some(place) = self.places(hash).find(|&place| self.0[place] == EMPTY) {
            self.0[place] = hash & !self.mask() | index;
        }
    }

    fn mask(&self) -> u32 {
        self.0.len() as u32 - 1
    }

    fn places(&self, hash: u32) -> impl Iterator<Item = usize> + use<> {
        let mask = self.mask() as usize;
        (hash as usize..).map(move |place| place & mask)
    }
}

fn size_for(room: usize) -> usize {
    (2 * room).next_power_of_two().max(FEWEST)
}
