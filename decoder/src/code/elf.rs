//! The code and the function symbols of an ELF file: a program, a library, a vmlinux or a kcore.

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use ptslice_kernel::elf::{self, ProgramHeader};
use ptslice_kernel::symbols::{Definition, SymbolTable};
use ptslice_perf::bytes::Bytes;
use std::sync::OnceLock;

/// How many bytes of code are fetched at a time.
pub(crate) const READ_SIZE: usize = 64;

#[derive(Clone)]
pub(crate) struct Segment {
    pub address: u64,
    pub file_offset: u64,
    pub bytes: Bytes,
}

#[derive(Clone, Default)]
pub(crate) struct Image {
    /// In order of address.
    segments: Vec<Segment>,
    file: Bytes,
    symbols: OnceLock<SymbolTable>,
}

impl Image {
    /// `None` if the file is no little-endian ELF file.
    pub fn parse(file: Bytes) -> Option<Self> {
        let loads = elf::loads(&file)?;
        let mut segments: Vec<_> =
            loads.iter().filter_map(|header| segment_of(&file, header)).collect();
        segments.sort_by_key(|segment| segment.address);
        Some(Self { segments, file, symbols: OnceLock::new() })
    }

    /// Bare code, to be mapped whole.
    pub fn flat(bytes: Bytes) -> Self {
        Self { segments: vec![Segment { address: 0, file_offset: 0, bytes }], ..Self::default() }
    }

    pub fn from_parts(mut segments: Vec<Segment>, symbols: SymbolTable) -> Self {
        segments.sort_by_key(|segment| segment.address);
        Self { segments, file: Bytes::default(), symbols: symbols.into() }
    }

    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// The bytes from a linked address to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> &[u8] {
        let before = self.segments.partition_point(|segment| segment.address <= address);
        let mut candidates = self.segments[..before].iter().rev().take(4);
        let found =
            candidates.find(|segment| address - segment.address < segment.bytes.len() as u64);
        found.map_or(&[], |segment| &segment.bytes[(address - segment.address) as usize..])
    }

    pub fn address_of_offset(&self, file_offset: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let within = file_offset.checked_sub(segment.file_offset)?;
            (within < segment.bytes.len() as u64).then(|| segment.address.wrapping_add(within))
        })
    }

    /// Whether the file has this build id. Old recordings pad a short one with zeros.
    pub fn has_build_id(&self, recorded: &[u8]) -> bool {
        let padding = elf::build_id(&self.file).and_then(|found| recorded.strip_prefix(found));
        padding.is_some_and(|padding| padding.iter().all(|&byte| byte == 0))
    }

    pub fn address_of(&self, name: &str) -> Option<u64> {
        let file = object::File::parse(&*self.file).ok()?;
        file.symbol_by_name(name).map(|symbol| symbol.address())
    }

    pub fn symbols(&self) -> &SymbolTable {
        self.symbols.get_or_init(|| {
            let Ok(file) = object::File::parse(&*self.file) else { return SymbolTable::default() };
            let in_code = |symbol: &object::Symbol<'_, '_>| {
                let section = symbol.section_index().and_then(|i| file.section_by_index(i).ok());
                matches!(symbol.kind(), SymbolKind::Text | SymbolKind::Unknown | SymbolKind::Label)
                    && section.is_some_and(|section| section.kind() == object::SectionKind::Text)
            };
            let symbols = file.symbols().chain(file.dynamic_symbols()).filter(in_code);
            SymbolTable::new(symbols.filter_map(|symbol| {
                let name = symbol.name().ok().filter(|name| !name.is_empty())?;
                Some(Definition {
                    address: symbol.address(),
                    size: symbol.size(),
                    name,
                    module: None,
                })
            }))
        })
    }
}

fn segment_of(file: &Bytes, header: &ProgramHeader) -> Option<Segment> {
    // A file that was cut short still has its first part.
    let size = header.p_filesz.min((file.len() as u64).checked_sub(header.p_offset)?);
    let bytes = file.part(header.p_offset, size).filter(|bytes| !bytes.is_empty())?;
    Some(Segment { address: header.p_vaddr, file_offset: header.p_offset, bytes })
}
