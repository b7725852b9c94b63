//! Straight runs of instructions, the unit in which execution is followed.

use crate::prefixes::split_prefixes;
use crate::values::Effects;

/// What matters about an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Plain,
    MovToCr3,
    Branch(Branch),
    Intercepted(Intercept),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Branch {
    Conditional,
    Jump,
    Call,
    IndirectJump,
    IndirectCall,
    Return,
    Far,
}

/// Instructions that we look at, or answer, even while nothing is traced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Intercept {
    Cpuid,
    Rdmsr,
    Wrmsr,
    Rdtsc,
    Rdpmc,
}

impl Kind {
    /// Software interrupts are `Plain`: PT reports them like exceptions, with a FUP.
    pub fn of(instruction: &[u8]) -> Self {
        let reg = |modrm: u8| modrm >> 3 & 7;
        Self::Branch(match *split_prefixes(instruction).1 {
            [0x70..=0x7f | 0xe0..=0xe3, ..] | [0x0f, 0x80..=0x8f, ..] => Branch::Conditional,
            [0xe9 | 0xeb, ..] => Branch::Jump,
            [0xe8, ..] => Branch::Call,
            [0xc2 | 0xc3, ..] => Branch::Return,
            [0xff, modrm, ..] if reg(modrm) == 2 => Branch::IndirectCall,
            [0xff, modrm, ..] if reg(modrm) == 4 => Branch::IndirectJump,
            [0xff, modrm, ..] if matches!(reg(modrm), 3 | 5) => Branch::Far,
            [0x9a | 0xca | 0xcb | 0xcf | 0xea, ..] => Branch::Far,
            [0x0f, 0x05 | 0x07 | 0x34 | 0x35] => Branch::Far,
            [0x0f, 0x22, modrm] if reg(modrm) == 3 => return Self::MovToCr3,
            [0x0f, 0xa2] => return Self::Intercepted(Intercept::Cpuid),
            [0x0f, 0x30] => return Self::Intercepted(Intercept::Wrmsr),
            [0x0f, 0x31] | [0x0f, 0x01, 0xf9] => return Self::Intercepted(Intercept::Rdtsc),
            [0x0f, 0x32] => return Self::Intercepted(Intercept::Rdmsr),
            [0x0f, 0x33] => return Self::Intercepted(Intercept::Rdpmc),
            _ => return Self::Plain,
        })
    }
}

/// Instructions of which only the last is not `Plain`. An intercepted one stands alone.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Run {
    /// QEMU reuses a translation wherever its page is mapped, so only this much of the address holds.
    pub page_offset: u16,
    pub size: u16,
    pub last: Kind,
    pub lengths: Box<[u8]>,
    /// Those of its first instruction, in a translation that logs values.
    pub first_effects: Option<Effects>,
}

pub const PAGE_MASK: u64 = 0xfff;

impl Run {
    pub fn new(address: u64, lengths: &[u8], last: Kind) -> Self {
        let size = lengths.iter().copied().map(u16::from).sum();
        let page_offset = (address & PAGE_MASK) as u16;
        Self { page_offset, size, last, lengths: lengths.into(), first_effects: None }
    }

    /// How many instructions lie before `offset`, if one starts there.
    pub fn count_before(&self, offset: u64) -> Option<usize> {
        addresses(0, &self.lengths).position(|start| start == offset)
    }
}

pub fn addresses(start: u64, lengths: &[u8]) -> impl Iterator<Item = u64> {
    lengths.iter().scan(start, |next, &length| {
        Some(std::mem::replace(next, next.wrapping_add(length.into())))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instructions_are_classified_behind_their_prefixes() {
        let branch = Kind::Branch;
        for (bytes, kind) in [
            (&[0x2e, 0x0f, 0x84, 0, 0, 0, 0][..], branch(Branch::Conditional)),
            (&[0x67, 0xe3, 0], branch(Branch::Conditional)),
            (&[0x2e, 0xe8, 0, 0, 0, 0], branch(Branch::Call)),
            (&[0x41, 0xff, 0xd3], branch(Branch::IndirectCall)),
            (&[0x3e, 0xff, 0xe0], branch(Branch::IndirectJump)),
            (&[0xf3, 0xc3], branch(Branch::Return)),
            (&[0x48, 0xcf], branch(Branch::Far)),
            (&[0x48, 0x0f, 0x07], branch(Branch::Far)),
            (&[0xff, 0x2c, 0x24], branch(Branch::Far)),
            (&[0x0f, 0x22, 0xdf], Kind::MovToCr3),
            (&[0x0f, 0x22, 0xe0], Kind::Plain),
            (&[0x3e, 0x0f, 0x30], Kind::Intercepted(Intercept::Wrmsr)),
            (&[0xff, 0xc0], Kind::Plain),
            (&[0xcd, 0x80], Kind::Plain),
            (&[0x40], Kind::Plain),
        ] {
            assert_eq!(Kind::of(bytes), kind, "{bytes:02x?}");
        }
    }
}
