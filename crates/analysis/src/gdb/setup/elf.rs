//! An ELF file with symbols and debug information, and no code or data.

use super::symbols::Symbol;
use anyhow::Result;
use object::write::elf::{FileHeader, SectionHeader, Sym, Writer};
use object::{Endianness, elf};
use ptslice_text::printable;
use std::ops::Range;

pub struct DebugSection {
    pub name: &'static str,
    pub bytes: Vec<u8>,
}

struct Section {
    addresses: Range<u64>,
    is_code: bool,
}

/// The symbols must be in order of address.
pub fn write(symbols: &[Symbol<'_>], debug: &[DebugSection]) -> Result<Vec<u8>> {
    let names: Vec<_> = symbols.iter().map(|symbol| printable(symbol.name)).collect();
    let mut file = Vec::new();
    let mut writer = Writer::new_single_phase(Endianness::Little, true, &mut file);
    writer.write_file_header(&FileHeader {
        e_type: elf::ET_EXEC,
        e_machine: elf::EM_X86_64,
        ..FileHeader::default()
    })?;

    let mut sections = Vec::<Section>::new();
    writer.write_null_symbol();
    for (&Symbol { address, size, is_code, .. }, name) in symbols.iter().zip(&names) {
        match sections.last_mut() {
            Some(last) if last.is_code == is_code && address <= last.addresses.end => {
                last.addresses.end = last.addresses.end.max(address + size);
            }
            _ => sections.push(Section { addresses: address..address + size, is_code }),
        }
        let name = writer.add_string(name.as_bytes());
        let kind = if is_code { elf::STT_FUNC } else { elf::STT_OBJECT };
        writer.write_symbol(&Sym {
            section: Some(sections.len() as u32),
            st_name: writer.string_offset(Some(name)),
            st_info: elf::SymbolInfo::new(elf::STB_GLOBAL, kind),
            st_value: address,
            st_size: size,
            st_other: Default::default(),
            st_shndx: Default::default(),
        });
    }
    writer.write_strtab()?;

    let mut headers = Vec::new();
    for Section { addresses, is_code } in sections {
        let name = writer.add_section_name(if is_code { b".text" } else { b".bss" });
        headers.push(SectionHeader {
            sh_name: writer.section_name_offset(Some(name)),
            sh_type: elf::SHT_NOBITS,
            sh_flags: elf::SHF_ALLOC | if is_code { elf::SHF_EXECINSTR } else { elf::SHF_WRITE },
            sh_addr: addresses.start,
            sh_size: addresses.end - addresses.start,
            ..SectionHeader::default()
        });
    }
    for DebugSection { name, bytes } in debug {
        let name = writer.add_section_name(name.as_bytes());
        headers.push(SectionHeader {
            sh_name: writer.section_name_offset(Some(name)),
            sh_type: elf::SHT_PROGBITS,
            sh_offset: writer.offset(),
            sh_size: bytes.len() as u64,
            ..SectionHeader::default()
        });
        writer.write(bytes);
    }
    writer.write_shstrtab()?;

    writer.write_null_section_header();
    for header in &headers {
        writer.write_section_header(header);
    }
    writer.write_strtab_section_header();
    writer.write_symtab_section_header(1);
    writer.write_shstrtab_section_header();
    let mut header = Vec::new();
    writer.write_file_header_to(&mut header)?;
    file[..header.len()].copy_from_slice(&header);
    Ok(file)
}
