//! The records of one pass over all rings, held until it is known which of them to keep.

use super::calls::Edge;
use super::sample::Origin;
use std::ops::Range;

#[derive(Default)]
pub struct Round {
    bytes: Vec<u8>,
    marks: Vec<Mark>,
}

/// A record at which a window opens or closes.
pub struct Mark {
    pub edge: Edge,
    pub origin: Origin,
    /// The index of the ring that it came from.
    pub ring: usize,
    range: Range<usize>,
    dropped: bool,
}

impl Round {
    pub fn push(&mut self, record: &[u8]) {
        self.bytes.extend_from_slice(record);
    }

    pub fn push_marked(&mut self, record: &[u8], edge: Edge, origin: Origin, ring: usize) {
        let range = self.bytes.len()..self.bytes.len() + record.len();
        self.marks.push(Mark { edge, origin, ring, range, dropped: false });
        self.push(record);
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn marks(&self) -> &[Mark] {
        &self.marks
    }

    /// Asks about each marked record, in the order of time.
    pub fn retain(&mut self, mut keep: impl FnMut(&Mark) -> bool) {
        self.marks.sort_by_key(|mark| mark.origin.time);
        for mark in self.marks.iter_mut().filter(|mark| !mark.dropped) {
            mark.dropped = !keep(mark);
        }
    }

    /// The memory that it holds.
    pub fn size(&self) -> usize {
        self.bytes.len() + self.marks.len() * size_of::<Mark>()
    }

    /// Hands over the records that were kept, and is empty afterwards.
    pub fn drain<T>(&mut self, consume: impl FnOnce(&[u8]) -> T) -> T {
        let mut holes: Vec<_> =
            self.marks.drain(..).filter(|m| m.dropped).map(|m| m.range).collect();
        holes.sort_by_key(|hole| hole.start);
        let mut end = holes.first().map_or(self.bytes.len(), |hole| hole.start);
        for (index, hole) in holes.iter().enumerate() {
            let kept = hole.end..holes.get(index + 1).map_or(self.bytes.len(), |next| next.start);
            self.bytes.copy_within(kept.clone(), end);
            end += kept.len();
        }
        let result = consume(&self.bytes[..end]);
        self.bytes.clear();
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_are_judged_by_time_and_the_rest_keeps_its_order() {
        let mut round = Round::default();
        for (record, time) in [(b"aa", 4), (b"bb", 1), (b"cc", 3), (b"dd", 2)] {
            let mut origin = Origin::default();
            origin.time = time;
            round.push_marked(record, Edge::Start, origin, 0);
            round.push(b"-");
        }
        let mut room = 0..2;
        round.retain(|_| room.next().is_some());
        assert_eq!(round.drain(<[u8]>::to_vec), b"-bb--dd-");
        assert_eq!(round.size(), 0);
    }
}
