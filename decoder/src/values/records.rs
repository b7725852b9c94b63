//! Decoding the records of one CPU. Most hold a difference from the one before.

use ptslice_perf::bytes::Reader;

const REGISTER_COUNT: usize = 17;
const RSP: usize = 4;
pub const SURROUNDINGS_SIZE: usize = 256;

const IS_UNFINISHED: u8 = 0x10;
const REGISTER_NUMBER: u8 = 0x1f;
const IS_STORE: u8 = 1 << 2;
const IS_ON_STACK: u8 = 1 << 3;
const JUMP: u8 = 0x70;
const TIME: u8 = 0x71;
const ANCHOR: u8 = 0x72;
const BETWEEN: u8 = 0x73;
const SURROUNDINGS: u8 = 0x74;

/// The direction of a memory access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AccessKind {
    Load,
    Store,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    /// An instruction ends. The records since the last end were its work.
    Instruction {
        address: u64,
        is_retired: bool,
    },
    /// Those records were no instruction's work: an interrupt came, or an anchor told the registers.
    Between,
    Access {
        kind: AccessKind,
        address: u64,
        size: u8,
        value: u64,
    },
    /// The aligned bytes around the last access, as they are after it.
    Surroundings {
        address: u64,
        bytes: &'a [u8; SURROUNDINGS_SIZE],
    },
    /// Reading can start here. The trace has this TSC at the same place.
    Anchor {
        tsc: u64,
    },
    /// It changed only the state.
    Other,
}

/// What the records so far add up to.
#[derive(Clone, Copy, Default)]
pub struct State {
    /// The general registers in the CPU's order, and then the base of GS.
    pub registers: [u64; REGISTER_COUNT],
    pub tsc: u64,
    next_instruction: u64,
    /// Where the last load and the last store outside the stack ended.
    access_ends: [u64; 2],
    last_access: u64,
    loaded: u64,
}

impl State {
    /// `None` if the bytes start with no whole record.
    #[inline]
    pub(super) fn read<'a>(&mut self, bytes: &mut Reader<'a>) -> Option<Record<'a>> {
        let tag = *bytes.0.split_off_first()?;
        match tag {
            0x00..=0x1f => {
                let address = self.next_instruction;
                self.next_instruction = address.wrapping_add((tag & !IS_UNFINISHED).into());
                return Some(Record::Instruction { address, is_retired: tag & IS_UNFINISHED == 0 });
            }
            0x20..=0x3f => {
                let register = self.registers.get_mut(usize::from(tag & REGISTER_NUMBER))?;
                *register = register.wrapping_add(number(bytes)?);
            }
            0x40..=0x5f => {
                *self.registers.get_mut(usize::from(tag & REGISTER_NUMBER))? = self.loaded
            }
            0x60..=0x6f => return self.read_access(tag, bytes),
            JUMP => self.next_instruction = self.next_instruction.wrapping_add(number(bytes)?),
            TIME => self.tsc = self.tsc.wrapping_add(number(bytes)?),
            ANCHOR => {
                *self = Self { tsc: bytes.read()?, ..Self::default() };
                return Some(Record::Anchor { tsc: self.tsc });
            }
            BETWEEN => return Some(Record::Between),
            SURROUNDINGS => {
                let address = self.last_access & !(SURROUNDINGS_SIZE as u64 - 1);
                let bytes = bytes.take(SURROUNDINGS_SIZE as u64)?.first_chunk()?;
                return Some(Record::Surroundings { address, bytes });
            }
            _ => return None,
        }
        Some(Record::Other)
    }

    #[inline]
    fn read_access<'a>(&mut self, tag: u8, bytes: &mut Reader<'a>) -> Option<Record<'a>> {
        let kind = if tag & IS_STORE == 0 { AccessKind::Load } else { AccessKind::Store };
        let (size, distance, value) = (1u8 << (tag & 3), number(bytes)?, number(bytes)?);
        if tag & IS_ON_STACK == 0 {
            let end = &mut self.access_ends[kind as usize];
            self.last_access = end.wrapping_add(distance);
            *end = self.last_access.wrapping_add(size.into());
        } else {
            self.last_access = self.registers[RSP].wrapping_add(distance);
        }
        if kind == AccessKind::Load {
            self.loaded = value;
        }
        Some(Record::Access { kind, address: self.last_access, size, value })
    }
}

/// Seven bits a byte, with the sign in the lowest bit.
#[inline]
fn number(bytes: &mut Reader<'_>) -> Option<u64> {
    let mut zigzag = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *bytes.0.split_off_first()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(zigzag >> 1 ^ (zigzag & 1).wrapping_neg());
        }
    }
    None
}
