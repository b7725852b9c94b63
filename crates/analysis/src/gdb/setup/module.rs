//! A module's file, in the form that gdb can place.

use crate::source::elf::Elf;
use anyhow::{Context, Result, bail};
use object::elf::SectionHeader64;
use object::read::elf::FileHeader;
use object::{Endianness, U64};

/// A plain copy in which no section has an address. If a linker has left one, even on a note, gdb
/// takes the file for laid out, and looks for the module's variables in its code.
pub fn without_addresses(module: &Elf) -> Result<Vec<u8>> {
    let Elf::Elf64(module) = module else { bail!("it is no 64-bit file") };
    let (header, endian) = (module.elf_header(), module.endian());
    let mut copy = module.data().to_vec();
    let table = copy.get_mut(header.e_shoff(endian) as usize..).unwrap_or_default();
    let count = module.elf_section_table().len();
    let (sections, _) = object::slice_from_bytes_mut::<SectionHeader64<Endianness>>(table, count)
        .ok()
        .context("its table of sections is damaged")?;
    sections.iter_mut().for_each(|section| section.sh_addr = U64::new(endian, 0));
    Ok(copy)
}
