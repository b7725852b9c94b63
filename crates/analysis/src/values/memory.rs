//! What a window has seen of memory.

use ptslice_decoder::values::SURROUNDINGS_SIZE as BLOCK_SIZE;
use rustc_hash::FxHashMap;

/// Two generations of this many blocks take 64 MiB.
const GENERATION: usize = 1 << 16;

/// Each byte as the window last saw it: all that it loaded or stored, and the aligned 256 bytes around
/// each first access. So a string is known once the kernel has read it, and not before. A window
/// that touches more than 16 MiB may forget the oldest bytes.
#[derive(Clone, Default)]
pub struct Memory {
    recent: FxHashMap<u64, Box<Block>>,
    older: FxHashMap<u64, Box<Block>>,
}

#[derive(Clone)]
struct Block {
    bytes: [u8; BLOCK_SIZE],
    sources: [Source; BLOCK_SIZE],
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Unknown,
    Surroundings,
    Access,
}

impl Memory {
    pub fn byte(&self, address: u64) -> Option<u8> {
        let (number, offset) = split(address);
        let block = self.recent.get(&number).or_else(|| self.older.get(&number))?;
        if block.sources[offset] == Source::Unknown { None } else { Some(block.bytes[offset]) }
    }

    /// A little-endian number of up to 8 bytes, if all are known.
    pub fn number(&self, address: u64, size: usize) -> Option<u64> {
        let mut bytes = [0; 8];
        for (offset, byte) in (0..).zip(bytes.get_mut(..size)?) {
            *byte = self.byte(address.wrapping_add(offset))?;
        }
        Some(u64::from_le_bytes(bytes))
    }

    /// As many bytes from `address` on as are known, up to `limit`.
    pub fn bytes(&self, address: u64, limit: usize) -> Vec<u8> {
        (address..=u64::MAX).take(limit).map_while(|address| self.byte(address)).collect()
    }

    /// The bytes before a NUL, if they and the NUL are known and lie within `limit`.
    pub fn string(&self, address: u64, limit: usize) -> Option<Vec<u8>> {
        let mut text = Vec::new();
        for address in (address..=u64::MAX).take(limit) {
            match self.byte(address)? {
                0 => return Some(text),
                byte => text.push(byte),
            }
        }
        None
    }

    /// Notes what an access loaded or stored. Returns whether an earlier access left other bytes there.
    pub fn note_access(&mut self, address: u64, bytes: &[u8]) -> bool {
        let (number, offset) = split(address);
        let (here, beyond) = bytes.split_at(bytes.len().min(BLOCK_SIZE - offset));
        let (block, mut differs) = (self.block_mut(number), false);
        for (offset, &byte) in (offset..).zip(here) {
            differs |= block.sources[offset] == Source::Access && block.bytes[offset] != byte;
            (block.bytes[offset], block.sources[offset]) = (byte, Source::Access);
        }
        if !beyond.is_empty() {
            differs |= self.note_access(address.wrapping_add(here.len() as u64), beyond);
        }
        differs
    }

    /// Bytes that were accessed stay, so that a later load still shows whether someone changed them.
    pub(super) fn note_surroundings(&mut self, address: u64, bytes: &[u8; BLOCK_SIZE]) {
        let block = self.block_mut(split(address).0);
        for ((known, source), &byte) in block.bytes.iter_mut().zip(&mut block.sources).zip(bytes) {
            if *source != Source::Access {
                (*known, *source) = (byte, Source::Surroundings);
            }
        }
    }

    fn block_mut(&mut self, number: u64) -> &mut Block {
        if self.recent.len() >= GENERATION {
            self.older = std::mem::take(&mut self.recent);
        }
        let blank = || Block { bytes: [0; BLOCK_SIZE], sources: [Source::Unknown; BLOCK_SIZE] };
        let revive = || self.older.remove(&number).unwrap_or_else(|| Box::new(blank()));
        self.recent.entry(number).or_insert_with(revive)
    }
}

/// The number of an address's block, and its offset in that.
fn split(address: u64) -> (u64, usize) {
    (address / BLOCK_SIZE as u64, address as usize % BLOCK_SIZE)
}
