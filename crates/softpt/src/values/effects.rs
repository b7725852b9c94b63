//! What an instruction can change, from its first bytes. Reading a register is the log's main cost.

use crate::prefixes::split_prefixes;

/// A bit for each of the logged registers, in the CPU's order, and then one for the base of GS.
pub type Registers = u32;
pub const REGISTER_COUNT: usize = 17;
pub const ALL: Registers = (1 << REGISTER_COUNT) - 1;
const RAX: Registers = 1 << 0;
const RCX: Registers = 1 << 1;
const RDX: Registers = 1 << 2;
const RSP: Registers = 1 << 4;
const RSI: Registers = 1 << 6;
const RDI: Registers = 1 << 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Effects {
    pub length: u8,
    /// It changes no others.
    pub writes: Registers,
    pub atomic: Option<Atomic>,
}

/// A locked instruction. With several CPUs, QEMU reports as the load what its helper returned, and as
/// the store what that was given. The variants say what those are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Atomic {
    /// The old value and the new one.
    Exchange,
    /// The old value and the one that was offered. The comparison is with RAX.
    Compare,
    /// The same, where the comparison is with the halves in RDX and RAX.
    ComparePair,
    /// The old value and an operand.
    OldAndAddend,
    OldAndBitsToSet,
    OldAndBitsToKeep,
    OldAndBitsToFlip,
    /// The new value and an operand.
    NewAndAddend,
    NewAndBitsToFlip,
    /// The new value, from which the old one can't be told.
    NewOnly,
}

impl Effects {
    pub fn of(instruction: &[u8]) -> Self {
        let encoding = Encoding::of(instruction);
        Self {
            length: instruction.len() as u8,
            writes: encoding.writes().unwrap_or(ALL),
            atomic: encoding.atomic(),
        }
    }
}

struct Encoding<'a> {
    is_locked: bool,
    /// 0 if there is none.
    rex: u8,
    /// All that follows the prefixes.
    opcode: &'a [u8],
}

impl<'a> Encoding<'a> {
    fn of(instruction: &'a [u8]) -> Self {
        let (prefixes, opcode) = split_prefixes(instruction);
        let rex = prefixes.last().copied().filter(|last| last & 0xf0 == 0x40).unwrap_or(0);
        Self { is_locked: prefixes.contains(&0xf0), rex, opcode }
    }

    /// `None` for the rare instructions, which are taken to write everything.
    fn writes(&self) -> Option<Registers> {
        if let [0x0f, opcode, ref rest @ ..] = *self.opcode {
            return self.writes_after_escape(opcode, rest.first().copied().unwrap_or(0));
        }
        let (&opcode, rest) = self.opcode.split_first()?;
        let modrm = rest.first().copied().unwrap_or(0);
        // In most of this map, an even opcode works on bytes.
        let width = if opcode & 1 == 0 { Width::Byte } else { Width::Wider };
        let (reg, rm) = (self.reg(modrm, width), self.rm(modrm, width));
        Some(match (opcode, extension(modrm)) {
            (0x38..=0x3d | 0x84 | 0x85 | 0xa8 | 0xa9, _) => 0,
            (0x70..=0x7f | 0xe9 | 0xeb | 0xfa..=0xfc, _) => 0,
            (0x80 | 0x81 | 0x83, 7) | (0xf6 | 0xf7, 0 | 1) | (0xff, 4) => 0,
            (0x90, _) if self.rex == 0 => 0,
            (0x00..=0x37, _) => *[rm, rm, reg, reg, RAX, RAX].get(usize::from(opcode & 7))?,
            (0x50..=0x57 | 0x68 | 0x6a | 0x9c | 0x9d | 0xc2 | 0xc3 | 0xe8, _) | (0xff, 2 | 6) => {
                RSP
            }
            (0x58..=0x5f, _) => RSP | self.register(opcode, self.rex & 1, Width::Wider),
            (0x69 | 0x6b | 0x8a | 0x8b | 0x8d, _) => reg,
            (0x80 | 0x81 | 0x83 | 0x88 | 0x89 | 0xc0 | 0xc1 | 0xd0..=0xd3, _) => rm,
            (0xc6 | 0xc7, 0) | (0xf6 | 0xf7, 2 | 3) | (0xfe | 0xff, 0 | 1) => rm,
            // In 32-bit code, 0x63 is ARPL, which writes its other operand.
            (0x63 | 0x86 | 0x87, _) => reg | rm,
            (0x98 | 0x99 | 0xf6 | 0xf7, _) => RAX | RDX,
            (0xa4..=0xa7 | 0xaa..=0xaf, _) => RAX | RCX | RSI | RDI,
            (0xb0..=0xb7, _) => self.register(opcode, self.rex & 1, Width::Byte),
            (0xb8..=0xbf, _) => self.register(opcode, self.rex & 1, Width::Wider),
            _ => return None,
        })
    }

    fn writes_after_escape(&self, opcode: u8, modrm: u8) -> Option<Registers> {
        let is_on_bytes = matches!(opcode, 0x90..=0x9f | 0xb0 | 0xc0);
        let width = if is_on_bytes { Width::Byte } else { Width::Wider };
        let (reg, rm) = (self.reg(modrm, width), self.rm(modrm, width));
        Some(match (opcode, modrm) {
            // CLAC, STAC and ENDBR64 are among them.
            (0x0d | 0x18 | 0x1f | 0x80..=0x8f | 0xa3, _) | (0x01, 0xca | 0xcb) | (0x1e, 0xfa) => 0,
            (0x40..=0x4f | 0xaf | 0xb6..=0xb8 | 0xbc..=0xbf, _) => reg,
            (0x90..=0x9f | 0xa4 | 0xa5 | 0xab..=0xad | 0xb3 | 0xba | 0xbb, _) => rm,
            (0xb0 | 0xb1, _) => RAX | rm,
            (0xc0 | 0xc1, _) => reg | rm,
            _ => return None,
        })
    }

    fn atomic(&self) -> Option<Atomic> {
        use Atomic::*;
        let arithmetic = |operation: u8| match operation {
            0 | 2 | 3 => NewAndAddend,
            5 => OldAndAddend,
            6 => NewAndBitsToFlip,
            _ => NewOnly,
        };
        Some(match *self.opcode {
            [0x86 | 0x87, ..0xc0, ..] => Exchange,
            _ if !self.is_locked => return None,
            [0x0f, 0xb0 | 0xb1, ..] => Compare,
            [0x0f, 0xc7, ..] => ComparePair,
            [0x0f, 0xc0 | 0xc1, ..] => OldAndAddend,
            [0x0f, opcode, modrm, ..] => match (opcode, extension(modrm)) {
                (0xab, _) | (0xba, 5) => OldAndBitsToSet,
                (0xb3, _) | (0xba, 6) => OldAndBitsToKeep,
                _ => OldAndBitsToFlip,
            },
            [opcode @ ..0x38, ..] => arithmetic(extension(opcode)),
            [0x80..=0x83, modrm, ..] => arithmetic(extension(modrm)),
            [0xfe | 0xff, ..] => NewAndAddend,
            [0xf6 | 0xf7, modrm, ..] if extension(modrm) == 2 => NewAndBitsToFlip,
            // NEG is a loop around an exchange that compares, whose last round is true.
            _ => Exchange,
        })
    }

    fn reg(&self, modrm: u8, width: Width) -> Registers {
        self.register(extension(modrm), self.rex >> 2 & 1, width)
    }

    fn rm(&self, modrm: u8, width: Width) -> Registers {
        if modrm >= 0xc0 { self.register(modrm, self.rex & 1, width) } else { 0 }
    }

    fn register(&self, low_bits: u8, high_bit: u8, width: Width) -> Registers {
        // Without REX, the bytes 4 to 7 are AH, CH, DH and BH.
        let mask = if width == Width::Byte && self.rex == 0 { 3 } else { 7 };
        1 << (high_bit << 3 | low_bits & mask)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Width {
    Byte,
    Wider,
}

/// The middle field of a ModRM byte.
fn extension(modrm: u8) -> u8 {
    modrm >> 3 & 7
}

#[cfg(test)]
mod tests {
    use super::*;
    use iced_x86::{Decoder, DecoderOptions, InstructionInfoFactory, OpAccess};

    #[test]
    fn no_instruction_writes_a_register_that_is_not_read_afterwards() {
        let (mut random, mut factory) =
            (fastrand::Rng::with_seed(1), InstructionInfoFactory::new());
        let mut narrowed = 0;
        for _ in 0..300_000 {
            let rex = random.u8(0x40..0x50);
            let prefixes = [&[][..], &[rex], &[0x66], &[0xf3, rex], &[0xf0, rex], &[rex, 0x65]];
            let escape = &[0x0f][..random.usize(..2)];
            let rest = random.u128(..).to_le_bytes();
            let bytes = [random.choice(prefixes).unwrap(), escape, &rest].concat();
            let bitness = if random.u8(..4) == 0 { 32 } else { 64 };
            let instruction = Decoder::new(bitness, &bytes, DecoderOptions::NONE).decode();
            if instruction.is_invalid() {
                continue;
            }
            let bytes = &bytes[..instruction.len()];
            let writes = Effects::of(bytes).writes;
            narrowed += u32::from(writes != ALL);
            for used in factory.info(&instruction).used_registers() {
                let register = used.register().full_register();
                if register.is_gpr()
                    && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
                {
                    assert!(
                        writes & 1 << register.number() != 0,
                        "{bytes:02x?} writes {register:?}"
                    );
                }
            }
        }
        // Saying that everything is written would pass too.
        assert!(narrowed > 90_000, "{narrowed}");
    }
}
