//! The kernel's constants, from its vmlinux.

use crate::source::elf::map_elf;
use anyhow::{Context, Result};
use object::{Object, ObjectSection, ObjectSymbol};
use std::ops::Range;
use std::path::Path;

/// Its addresses are as linked.
pub struct ReadOnlyData {
    /// How far KASLR moved the kernel.
    pub slide: u64,
    image: Range<u64>,
    start: u64,
    bytes: &'static [u8],
    /// These lie among the constants, but are written while the kernel boots.
    set_at_boot: Range<u64>,
}

impl ReadOnlyData {
    /// `text` is where `_text` was in the traced kernel. A file of debug information alone gives no bytes.
    pub fn of(vmlinux: &Path, text: u64) -> Result<Self> {
        let elf = map_elf(vmlinux)?;
        let address_of = |name| Some(elf.symbol_by_name(name)?.address());
        let range = |start, end| Some(address_of(start)?..address_of(end)?);
        let image = range("_text", "_end").context("it lacks the symbols _text and _end")?;
        let section = elf.section_by_name(".rodata");
        Ok(Self {
            slide: text.wrapping_sub(image.start),
            image,
            start: section.as_ref().map_or(0, ObjectSection::address),
            bytes: section.and_then(|section| section.data().ok()).unwrap_or_default(),
            set_at_boot: range("__start_ro_after_init", "__end_ro_after_init")
                .unwrap_or(0..u64::MAX),
        })
    }

    /// The byte at an address of the traced kernel.
    pub fn byte(&self, address: u64) -> Option<u8> {
        let linked = address.wrapping_sub(self.slide);
        if self.set_at_boot.contains(&linked) {
            return None;
        }
        let offset = usize::try_from((linked & !7).checked_sub(self.start)?).ok()?;
        let mut word = u64::from_le_bytes(*self.bytes.get(offset..)?.first_chunk()?);
        // A vmlinux no longer has its relocations, so a pointer is known by where it points.
        if (self.image.start..=self.image.end).contains(&word) {
            word = word.wrapping_add(self.slide);
        }
        Some(word.to_le_bytes()[(linked & 7) as usize])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pointers_move_with_the_kernel_and_what_boot_sets_is_unknown() {
        const TEXT: u64 = 0xffff_ffff_8100_0000;
        let words = [TEXT + 0x10, -2i64 as u64, 7].map(u64::to_le_bytes);
        let data = ReadOnlyData {
            slide: 0x20_0000,
            image: TEXT..TEXT + 0x1000,
            start: TEXT + 0x100,
            bytes: words.concat().leak(),
            set_at_boot: TEXT + 0x110..TEXT + 0x118,
        };
        let word = |address: u64| {
            let bytes: Option<Vec<_>> = (address..address + 8).map(|at| data.byte(at)).collect();
            Some(u64::from_le_bytes(bytes?.try_into().unwrap()))
        };
        let words =
            [0xf8, 0x100, 0x108, 0x110, 0x118].map(|offset| word(TEXT + 0x20_0000 + offset));
        assert_eq!(words, [None, Some(TEXT + 0x20_0010), Some(-2i64 as u64), None, None]);
    }
}
