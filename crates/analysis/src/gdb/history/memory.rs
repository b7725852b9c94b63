//! Every sight that a window had of memory, and what those say about a byte at any moment.

use super::Moment;
use ptslice_decoder::values::SURROUNDINGS_SIZE as BLOCK_SIZE;
use rustc_hash::FxHashMap;
use std::ops::{Range, RangeInclusive};

#[derive(Default)]
pub struct MemoryHistory {
    blocks: FxHashMap<u64, Box<Block>>,
    size: usize,
}

/// How the window came to know some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Load,
    Store,
    /// They lay near an access.
    Surroundings,
    /// The next instruction found them changed, and no store of the window had done that.
    Foreign,
}

/// A sight of a watched address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Touch {
    pub moment: Moment,
    pub address: u64,
    pub source: Source,
}

struct Block {
    /// In order of time.
    sights: Vec<Sight>,
    /// Those of all sights.
    bytes: Vec<u8>,
    latest: [Option<u8>; BLOCK_SIZE],
}

#[derive(Clone, Copy)]
struct Sight {
    /// Of the instruction that had it.
    moment: Moment,
    source: Source,
    /// In the block.
    offset: u8,
    length: u16,
    /// In [`Block::bytes`].
    stored_at: u32,
}

impl MemoryHistory {
    /// Moments must come in order.
    pub fn note(&mut self, moment: Moment, source: Source, mut address: u64, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (number, offset) = split(address);
            let (here, beyond) = bytes.split_at(bytes.len().min(BLOCK_SIZE - offset));
            let block = self.blocks.entry(number).or_insert_with(|| {
                self.size += size_of::<Block>();
                Box::new(Block { sights: Vec::new(), bytes: Vec::new(), latest: [None; _] })
            });
            self.size -= block.size();
            block.note(moment, source, offset, here);
            self.size += block.size();
            (address, bytes) = (address.wrapping_add(here.len() as u64), beyond);
        }
    }

    /// The bytes that this takes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// A byte before the instruction at `moment` runs. The thread kept its CPU all through `stretch`.
    ///
    /// Outside it other threads ran, so a sight from there counts only if one on the other side agrees.
    pub fn byte(&self, address: u64, moment: Moment, stretch: &Range<Moment>) -> Option<u8> {
        let (number, offset) = split(address);
        let block = self.blocks.get(&number)?;
        let (earlier, later) = block.sights.split_at(block.count_before(moment));
        let covers = |sight: &&Sight| sight.offsets().contains(&offset);
        let (last, next) = (earlier.iter().rfind(covers), later.iter().find(covers));
        let is_near = |sight: &Sight| stretch.contains(&sight.moment);
        let witness = match (last, next) {
            (Some(last), _) if last.moment + 1 == moment && is_near(last) => last,
            // Nothing tells when it changed.
            (_, Some(next)) if next.source == Source::Foreign => return None,
            (Some(last), _) if is_near(last) => last,
            (_, Some(next)) if next.source == Source::Store => return None,
            (_, Some(next)) if is_near(next) || last.is_some() => next,
            _ => return None,
        };
        Some(block.bytes[witness.stored_at as usize + offset - usize::from(witness.offset)])
    }

    /// The sights of some addresses from the wanted sources, in order of time.
    pub fn touches(&self, addresses: RangeInclusive<u64>, wanted: &[Source]) -> Vec<Touch> {
        let mut touches = Vec::new();
        for number in split(*addresses.start()).0..=split(*addresses.end()).0 {
            let sights = self.blocks.get(&number).into_iter().flat_map(|block| &block.sights);
            for sight in sights.filter(|sight| wanted.contains(&sight.source)) {
                let first = number * BLOCK_SIZE as u64 + u64::from(sight.offset);
                let last = first + u64::from(sight.length - 1);
                let address = first.max(*addresses.start());
                if address <= last.min(*addresses.end()) {
                    touches.push(Touch { moment: sight.moment, address, source: sight.source });
                }
            }
        }
        touches.sort_by_key(|touch| touch.moment);
        touches
    }
}

impl Block {
    fn note(&mut self, moment: Moment, source: Source, offset: usize, bytes: &[u8]) {
        for (offset, &byte) in (offset..).zip(bytes) {
            let has_changed = self.latest[offset].replace(byte).is_some_and(|old| old != byte);
            if has_changed && source != Source::Store {
                self.add(moment.saturating_sub(1), Source::Foreign, offset, &[byte]);
            }
        }
        self.add(moment, source, offset, bytes);
    }

    fn add(&mut self, moment: Moment, source: Source, offset: usize, bytes: &[u8]) {
        let (length, stored_at) = (bytes.len() as u16, self.bytes.len() as u32);
        self.bytes.extend_from_slice(bytes);
        let place = self.sights.iter().rposition(|sight| sight.moment <= moment);
        // The rounds of a `rep` become one sight.
        if let Some(last) = place.map(|index| &mut self.sights[index])
            && (last.moment, last.source, last.offsets().end) == (moment, source, offset)
            && last.stored_at + u32::from(last.length) == stored_at
        {
            last.length += length;
        } else {
            let sight = Sight { moment, source, offset: offset as u8, length, stored_at };
            self.sights.insert(place.map_or(0, |index| index + 1), sight);
        }
    }

    fn count_before(&self, moment: Moment) -> usize {
        self.sights.partition_point(|sight| sight.moment < moment)
    }

    fn size(&self) -> usize {
        self.sights.capacity() * size_of::<Sight>() + self.bytes.capacity()
    }
}

impl Sight {
    fn offsets(&self) -> Range<usize> {
        usize::from(self.offset)..usize::from(self.offset) + usize::from(self.length)
    }
}

/// The number of an address's block, and its offset in that.
fn split(address: u64) -> (u64, usize) {
    (address / BLOCK_SIZE as u64, address as usize % BLOCK_SIZE)
}

#[cfg(test)]
mod tests {
    use super::Source::*;
    use super::*;

    /// What one byte is at the moments 0 to 9, with a sleep before moment 5.
    fn story(sights: &[(Moment, Source, u8)]) -> String {
        let mut memory = MemoryHistory::default();
        for &(moment, source, byte) in sights {
            memory.note(moment, source, 0xffe, &[0, 0, byte]);
        }
        let at = |moment| memory.byte(0x1000, moment, if moment < 5 { &(0..5) } else { &(5..10) });
        (0..10).map(|moment| at(moment).map_or('?', char::from)).collect()
    }

    #[test]
    fn a_load_tells_what_was_there_before_and_a_store_does_not() {
        assert_eq!(story(&[]), "??????????");
        assert_eq!(story(&[(2, Load, b'a')]), "aaaaa?????");
        assert_eq!(story(&[(2, Store, b'a'), (2, Surroundings, b'a')]), "???aa?????");
        assert_eq!(story(&[(0, Surroundings, b'a'), (2, Store, b'b')]), "aaabb?????");
    }

    #[test]
    fn nothing_is_carried_over_a_sleep_unless_it_is_seen_again() {
        assert_eq!(story(&[(7, Load, b'a')]), "?????aaaaa");
        assert_eq!(story(&[(1, Load, b'a'), (7, Load, b'a')]), "aaaaaaaaaa");
        assert_eq!(story(&[(1, Load, b'a'), (7, Store, b'b')]), "aaaaa???bb");
    }

    #[test]
    fn a_change_by_someone_else_has_no_known_time() {
        assert_eq!(story(&[(0, Store, b'a'), (4, Load, b'b')]), "?a??b?????");
        assert_eq!(story(&[(1, Load, b'a'), (8, Load, b'b')]), "aaa?????bb");
    }

    #[test]
    fn only_sights_that_overlap_are_touches() {
        let mut memory = MemoryHistory::default();
        for (moment, address) in [(1, 0xf8), (2, 0xfb), (3, 0x101), (4, 0x102)] {
            memory.note(moment, Store, address, &[1; 4]);
        }
        memory.note(6, Load, 0xfe, &[2]);
        let touches = memory.touches(0xfe..=0x101, &[Store, Foreign]);
        let found: Vec<_> = touches.iter().map(|it| (it.moment, it.address, it.source)).collect();
        assert_eq!(found, [(2, 0xfe, Store), (3, 0x101, Store), (5, 0xfe, Foreign)]);
    }
}
