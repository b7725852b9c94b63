//! Encoding one CPU's records, as docs/formats.md describes them. Most hold a difference from the last.

use super::effects::REGISTER_COUNT;
use super::file::LogFile;
use crate::machine::Register;
use std::sync::Arc;

const RETIRED: u8 = 0x00;
const UNFINISHED: u8 = 0x10;
const REGISTER: u8 = 0x20;
const REGISTER_AS_LOADED: u8 = 0x40;
const ACCESS: u8 = 0x60;
const IS_STORE: u8 = 1 << 2;
const IS_ON_STACK: u8 = 1 << 3;
const JUMP: u8 = 0x70;
const TIME: u8 = 0x71;
const ANCHOR: u8 = 0x72;
const BETWEEN: u8 = 0x73;
const SURROUNDINGS: u8 = 0x74;

pub const SURROUNDINGS_SIZE: usize = 256;
/// More than any record takes.
const MARGIN: usize = 2 * SURROUNDINGS_SIZE;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Load,
    Store,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Retired,
    Unfinished,
}

pub struct Records {
    file: Arc<LogFile>,
    cpu: u32,
    bytes: Vec<u8>,
    /// The length at which the next chunk must be claimed.
    chunk_end: usize,
    is_full: bool,
    last_anchor: u64,
    anchor_before_chunk: u64,
    last: Last,
}

/// What the differences refer to. An anchor sets it all to 0.
#[derive(Default)]
struct Last {
    registers: [u64; REGISTER_COUNT],
    next_instruction: u64,
    time: u64,
    /// Where the last load and the last store outside the stack ended.
    access_ends: [u64; 2],
    loaded: u64,
}

impl Records {
    pub fn new(file: Arc<LogFile>, cpu: u32) -> Self {
        Self {
            file,
            cpu,
            bytes: Vec::new(),
            chunk_end: 0,
            is_full: false,
            last_anchor: 0,
            anchor_before_chunk: 0,
            last: Last::default(),
        }
    }

    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// As last logged.
    pub fn known(&self, register: Register) -> u64 {
        self.last.registers[register as usize]
    }

    pub fn anchor(&mut self, tsc: u64) {
        self.tag(ANCHOR);
        self.bytes.extend(tsc.to_le_bytes());
        (self.last_anchor, self.last) = (tsc, Last { time: tsc, ..Last::default() });
    }

    pub fn time(&mut self, tsc: u64) {
        self.tag(TIME);
        self.number(tsc.wrapping_sub(self.last.time));
        self.last.time = tsc;
    }

    /// What came since the last instruction's end was no instruction's work.
    pub fn between_instructions(&mut self) {
        self.tag(BETWEEN);
    }

    #[inline]
    pub fn begin_instruction(&mut self, address: u64) {
        if address != self.last.next_instruction {
            self.tag(JUMP);
            self.number(address.wrapping_sub(self.last.next_instruction));
            self.last.next_instruction = address;
        }
    }

    #[inline]
    pub fn end_instruction(&mut self, length: u8, outcome: Outcome) {
        self.tag(length | if outcome == Outcome::Retired { RETIRED } else { UNFINISHED });
        self.last.next_instruction = self.last.next_instruction.wrapping_add(length.into());
    }

    #[inline]
    pub fn register(&mut self, number: usize, value: u64) {
        let old = std::mem::replace(&mut self.last.registers[number], value);
        if value != old && value == self.last.loaded {
            self.tag(REGISTER_AS_LOADED + number as u8);
        } else if value != old {
            self.tag(REGISTER + number as u8);
            self.number(value.wrapping_sub(old));
        }
    }

    /// `size` is 1, 2, 4 or 8.
    #[inline]
    pub fn access(&mut self, direction: Direction, address: u64, size: u64, value: u64) {
        const STACK_REACH: u64 = 4096;
        let tag = ACCESS | size.ilog2() as u8;
        let tag = if direction == Direction::Store { tag | IS_STORE } else { tag };
        let stack = self.known(Register::Rsp);
        if address.abs_diff(stack) < STACK_REACH {
            self.tag(tag | IS_ON_STACK);
            self.number(address.wrapping_sub(stack));
        } else {
            let end = &mut self.last.access_ends[direction as usize];
            let last_end = std::mem::replace(end, address.wrapping_add(size));
            self.tag(tag);
            self.number(address.wrapping_sub(last_end));
        }
        self.number(value);
        if direction == Direction::Load {
            self.last.loaded = value;
        }
    }

    /// The aligned bytes around the start of the last access, as they are after it.
    pub fn surroundings(&mut self, bytes: &[u8]) {
        self.tag(SURROUNDINGS);
        self.bytes.extend(bytes);
    }

    pub fn flush(&mut self) {
        if !self.is_full && !self.bytes.is_empty() {
            self.file.write_chunk(self.cpu, self.anchor_before_chunk, &self.bytes);
        }
        self.bytes.clear();
        self.anchor_before_chunk = self.last_anchor;
    }

    /// Starts a record. No record lies in two chunks.
    #[inline]
    fn tag(&mut self, tag: u8) {
        if self.bytes.len() >= self.chunk_end {
            self.begin_chunk();
        }
        self.bytes.push(tag);
    }

    #[cold]
    fn begin_chunk(&mut self) {
        self.flush();
        self.is_full = !self.file.claim_chunk();
        self.chunk_end = self.file.chunk_size() - MARGIN;
    }

    /// Signed, since kernel addresses are small negative numbers: zigzag, and then 7 bits a byte.
    #[inline]
    fn number(&mut self, value: u64) {
        let mut rest = value << 1 ^ (value as i64 >> 63) as u64;
        while rest >= 0x80 {
            self.bytes.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.bytes.push(rest as u8);
    }
}
