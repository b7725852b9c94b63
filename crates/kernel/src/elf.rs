//! The program headers and notes of an ELF file. A copy of kcore has nothing else, and is too large
//! to be parsed whole.

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::note::NT_GNU_BUILD_ID;
use goblin::elf::program_header::PT_LOAD;
use goblin::elf::{Elf, SectionHeader};

pub use goblin::elf::ProgramHeader;

/// The headers of the loaded segments. `None` if the file is no little-endian ELF file.
pub fn loads(file: &[u8]) -> Option<Vec<ProgramHeader>> {
    let mut headers = parse_headers(file)?.program_headers;
    headers.retain(|header| header.p_type == PT_LOAD);
    Some(headers)
}

pub fn build_id(file: &[u8]) -> Option<&[u8]> {
    let mut elf = parse_headers(file)?;
    // A file without program headers has its notes only as sections.
    let (offset, count) = (elf.header.e_shoff as usize, elf.header.e_shnum.into());
    elf.section_headers =
        SectionHeader::parse(file, offset, count, context_of(&elf)).unwrap_or_default();
    let notes = elf.iter_note_sections(file, None).into_iter().chain(elf.iter_note_headers(file));
    let mut notes = notes.flatten().filter_map(Result::ok);
    Some(notes.find(|note| note.n_type == NT_GNU_BUILD_ID && note.name == "GNU")?.desc)
}

fn parse_headers(file: &[u8]) -> Option<Elf<'_>> {
    let mut elf = Elf::lazy_parse(Elf::parse_header(file).ok()?).ok()?;
    if !elf.little_endian {
        return None;
    }
    let (offset, count) = (elf.header.e_phoff as usize, elf.header.e_phnum.into());
    elf.program_headers = ProgramHeader::parse(file, offset, count, context_of(&elf)).ok()?;
    Some(elf)
}

fn context_of(elf: &Elf<'_>) -> Ctx {
    Ctx::new(if elf.is_64 { Container::Big } else { Container::Little }, Endian::Little)
}
