//! Reading the recorder's memory in a stopped guest, through its page tables.

use anyhow::{Result, ensure};
use ptslice_system::guest::StoppedGuest;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

pub const PAGE_SIZE: u64 = 4096;
const PRESENT: u64 = 1 << 0;
const LARGE_PAGE: u64 = 1 << 7;
const ADDRESS_BITS: u64 = 0x000f_ffff_ffff_f000;
const CR4_FIVE_LEVELS: u64 = 1 << 12;

pub struct AddressSpace<'a> {
    guest: &'a mut dyn StoppedGuest,
    root: u64,
    levels: u32,
    /// The page tables that were read, by their physical addresses.
    tables: HashMap<u64, Vec<u8>>,
}

/// A copy of whole pages.
pub struct Pages {
    pub bytes: Vec<u8>,
    /// The physical address of each.
    pub frames: Vec<u64>,
}

impl<'a> AddressSpace<'a> {
    pub fn new(guest: &'a mut dyn StoppedGuest, cr3: u64, cr4: u64) -> Self {
        let levels = if cr4 & CR4_FIVE_LEVELS != 0 { 5 } else { 4 };
        Self { guest, root: cr3 & ADDRESS_BITS, levels, tables: HashMap::new() }
    }

    pub fn read(&mut self, range: Range<u64>) -> Result<Pages> {
        let frames = range.step_by(PAGE_SIZE as usize).map(|page| self.translate(page));
        let frames = frames.collect::<Result<Vec<_>>>()?;
        let mut bytes = Vec::new();
        for run in frames.chunk_by(|frame, next| frame + PAGE_SIZE == *next) {
            bytes.extend(self.guest.read_physical(run[0], run.len() * PAGE_SIZE as usize)?);
        }
        Ok(Pages { bytes, frames })
    }

    fn translate(&mut self, address: u64) -> Result<u64> {
        let mut frame = self.root;
        for level in (0..self.levels).rev() {
            let shift = 12 + 9 * level;
            let entry = self.entry(frame, (address >> shift & 511) as usize)?;
            ensure!(entry & PRESENT != 0, "the recorder's memory is gone");
            frame = entry & ADDRESS_BITS;
            if level > 0 && entry & LARGE_PAGE != 0 {
                let within = (1 << shift) - 1;
                return Ok(frame & !within | address & within);
            }
        }
        Ok(frame)
    }

    fn entry(&mut self, table: u64, index: usize) -> Result<u64> {
        let bytes = match self.tables.entry(table) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(self.guest.read_physical(table, PAGE_SIZE as usize)?),
        };
        Ok(u64::from_le_bytes(bytes.as_chunks().0[index]))
    }
}
