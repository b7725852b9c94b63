//! Storing packets in the guest's memory: in one circular range, or in the regions that a ToPA lists.

use crate::machine::Machine;

const END: u64 = 1 << 0;
const INT: u64 = 1 << 2;
const STOP: u64 = 1 << 4;
const ADDRESS_MASK: u64 = 0x000f_ffff_ffff_f000;
/// These bits of MASK_PTRS always read 1. With a ToPA, the entry's index lies above them.
const LOWER_MASK: u64 = 0x7f;

/// Why nothing more can be stored.
#[derive(Debug, PartialEq)]
pub enum Halt {
    Stopped,
    Error,
}

/// The manual's two output schemes.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Scheme {
    #[default]
    SingleRange,
    Topa,
}

/// The end of a trace, which never reached the guest's memory.
pub struct Unstored {
    /// The physical address of the current output region, or 0 if software has just set a position.
    pub region: u64,
    pub offset: u64,
    pub packets: Vec<u8>,
}

#[derive(Default)]
pub struct Output {
    pub base: u64,
    mask: u64,
    offset: u64,
    scheme: Scheme,
    /// Software has set a position, which `open` has yet to look up.
    is_repositioned: bool,
    region: u64,
    size: u64,
    flags: u64,
    /// A region marked INT has filled.
    pub wants_pmi: bool,
}

impl Output {
    pub fn mask_ptrs(&self) -> u64 {
        self.offset << 32 | self.mask | LOWER_MASK
    }

    pub fn set_base(&mut self, value: u64) {
        (self.base, self.is_repositioned) = (value, true);
    }

    pub fn set_mask_ptrs(&mut self, value: u64) {
        self.is_repositioned = true;
        (self.offset, self.mask) = (value >> 32, value & 0xffff_ffff & !LOWER_MASK);
    }

    /// `packets`, with the place where they would go.
    pub fn unstored(&self, packets: Vec<u8>) -> Unstored {
        let region = if self.is_repositioned { 0 } else { self.region };
        Unstored { region, offset: self.offset, packets }
    }

    /// Bytes left in the current region.
    pub fn room(&self) -> u64 {
        self.size.saturating_sub(self.offset)
    }

    pub fn open(&mut self, machine: &mut impl Machine, scheme: Scheme) -> Result<(), Halt> {
        self.scheme = scheme;
        self.is_repositioned = false;
        self.load_region(machine)
    }

    pub fn store(&mut self, machine: &mut impl Machine, mut bytes: &[u8]) -> Result<(), Halt> {
        while !bytes.is_empty() {
            let (now, later) = bytes.split_at(bytes.len().min(self.room() as usize));
            if !now.is_empty() && !machine.write_physical(self.region + self.offset, now) {
                return Err(Halt::Error);
            }
            self.offset += now.len() as u64;
            bytes = later;
            if self.room() == 0 {
                self.next_region(machine)?;
            }
        }
        Ok(())
    }

    fn next_region(&mut self, machine: &mut impl Machine) -> Result<(), Halt> {
        self.wants_pmi |= self.flags & INT != 0;
        if self.flags & STOP != 0 {
            return Err(Halt::Stopped);
        }
        self.offset = 0;
        if self.scheme == Scheme::Topa {
            self.mask += LOWER_MASK + 1;
        }
        self.load_region(machine)
    }

    fn load_region(&mut self, machine: &mut impl Machine) -> Result<(), Halt> {
        if self.scheme == Scheme::SingleRange {
            (self.region, self.size, self.flags) = (self.base, (self.mask | LOWER_MASK) + 1, 0);
            return Ok(());
        }
        let mut entry = self.entry(machine)?;
        if entry & END != 0 {
            (self.base, self.mask) = (entry & ADDRESS_MASK, 0);
            entry = self.entry(machine)?;
        }
        (self.region, self.size, self.flags) =
            (entry & ADDRESS_MASK, 4096 << (entry >> 6 & 15), entry);
        // A table may not begin with END.
        if entry & END == 0 { Ok(()) } else { Err(Halt::Error) }
    }

    fn entry(&self, machine: &mut impl Machine) -> Result<u64, Halt> {
        machine.read_physical(self.base.wrapping_add(8 * (self.mask >> 7)), 8).ok_or(Halt::Error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::fake::Fake;

    fn with_tables(entries: &[(u64, u64)]) -> (Output, Fake) {
        let mut machine = Fake::default();
        for (address, entry) in entries {
            machine.write_physical(*address, &entry.to_le_bytes());
        }
        (Output { base: 0x1000, ..Output::default() }, machine)
    }

    #[test]
    fn a_single_range_wraps() {
        let (mut output, mut machine) = with_tables(&[]);
        output.set_mask_ptrs(0xfe << 32 | 0xff);
        output.open(&mut machine, Scheme::SingleRange).unwrap();
        output.store(&mut machine, &[1, 2, 3]).unwrap();
        assert_eq!((&machine.memory[0x10fe..0x1101], machine.memory[0x1000]), (&[1, 2, 0][..], 3));
        assert_eq!(output.mask_ptrs(), 1 << 32 | 0xff);
    }

    #[test]
    fn a_table_is_followed_through_int_and_end_to_stop() {
        let entries = [(0x1000, 0x4000 | INT), (0x1008, 0x2000 | END), (0x2000, 0x8040 | STOP)];
        let (mut output, mut machine) = with_tables(&entries);
        output.open(&mut machine, Scheme::Topa).unwrap();
        output.store(&mut machine, &[1; 4095]).unwrap();
        assert!(!output.wants_pmi);
        output.store(&mut machine, &[2, 3]).unwrap();
        assert_eq!(
            (machine.memory[0x4fff], machine.memory[0x8000], output.wants_pmi),
            (2, 3, true)
        );
        assert_eq!(output.store(&mut machine, &[4; 9000]), Err(Halt::Stopped));
        assert_eq!((output.base, output.mask_ptrs()), (0x2000, 8192 << 32 | 0x7f));
        assert_eq!(machine.memory[0x9fff..0xa001], [4, 0]);
    }

    #[test]
    fn a_table_that_leads_nowhere_is_an_error() {
        for entry in [0x1000 | END, 0xdead_0000 | END] {
            let (mut output, mut machine) = with_tables(&[(0x1000, entry)]);
            assert_eq!(output.open(&mut machine, Scheme::Topa), Err(Halt::Error));
        }
    }
}
