//! The source files that debug information names.

use anyhow::Result;
use gimli::{AttributeValue, DebugLineOffset, EndianSlice, LittleEndian, Reader, RelocateReader};
use object::{Object, ObjectKind, ObjectSection, ReadRef, RelocationMap};
use std::collections::HashSet;
use std::path::{Component, Path};

/// Paths from the top of the kernel's tree. None leads out of it.
#[derive(Default)]
pub struct NamedFiles(HashSet<String>);

impl NamedFiles {
    pub fn contains(&self, path: &str) -> bool {
        self.0.contains(path)
    }

    /// Adds those of an ELF file's line tables.
    pub fn add_those_of<'a>(&mut self, bytes: impl ReadRef<'a>) -> Result<()> {
        let elf = object::File::parse(bytes)?;
        let data = |name| match elf.section_by_name(name) {
            Some(section) => section.uncompressed_data(),
            None => Ok(Default::default()),
        };
        let (lines, line_strings) = (data(".debug_line")?, data(".debug_line_str")?);
        let relocations = match elf.section_by_name(".debug_line") {
            Some(section) if elf.kind() == ObjectKind::Relocatable => section.relocation_map()?,
            _ => RelocationMap::default(),
        };
        let lines = EndianSlice::new(&lines, LittleEndian);
        let tables = gimli::DebugLine::from(RelocateReader::new(lines, Relocations(&relocations)));
        let line_strings = gimli::DebugLineStr::new(&line_strings, LittleEndian);
        let text = |value: AttributeValue<Table<'_>>| -> Option<String> {
            match value {
                AttributeValue::String(text) => Some(text.to_string_lossy().ok()?.into()),
                AttributeValue::DebugLineStrRef(offset) => {
                    Some(line_strings.get_str(offset).ok()?.to_string_lossy().into())
                }
                _ => None,
            }
        };
        let mut offset = 0;
        while offset < lines.len() {
            let table = tables.program(DebugLineOffset(offset), 8, None, None)?;
            let header = table.header();
            for file in header.file_names() {
                let directory = file.directory(header).and_then(text).unwrap_or_default();
                self.add(&Path::new(&directory).join(text(file.path_name()).unwrap_or_default()));
            }
            offset += usize::from(header.format().initial_length_size()) + header.unit_length();
        }
        Ok(())
    }

    /// A path may start anywhere above the tree, so each of its tails is taken.
    pub fn add(&mut self, path: &Path) {
        let mut parts = Vec::new();
        for component in path.components() {
            match component {
                Component::Normal(part) => parts.push(part.to_string_lossy()),
                Component::ParentDir => drop(parts.pop()),
                _ => {}
            }
        }
        for start in 0..parts.len() {
            if !self.0.insert(parts[start..].join("/")) {
                break;
            }
        }
    }
}

type Table<'a> = RelocateReader<EndianSlice<'a, LittleEndian>, Relocations<'a>>;

/// In a module, a name's offset is filled in by a relocation.
#[derive(Clone, Debug)]
struct Relocations<'a>(&'a RelocationMap);

impl gimli::Relocate for Relocations<'_> {
    fn relocate_address(&self, offset: usize, value: u64) -> gimli::Result<u64> {
        Ok(self.0.relocate(offset as u64, value))
    }

    fn relocate_offset(&self, offset: usize, value: usize) -> gimli::Result<usize> {
        Ok(self.0.relocate(offset as u64, value as u64) as usize)
    }
}
