//! The types come from the C compiler, which is the independent source of what they should be.

mod formats;
mod labels;

use super::dwarf::{self, Definitions};
use super::table::Table;
use crate::source::Reader;
use object::{Object, ObjectSection};
use std::process::Command;

/// What the compiler makes of a source, in a directory that lasts as long as the result.
struct Compiled(tempfile::TempDir);

impl Compiled {
    fn new(source: &str, flags: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("a.c"), source).unwrap();
        let mut compiler = Command::new("gcc");
        compiler.args(flags.split(' ')).args(["-w", "a.c", "-o", "a"]).current_dir(&directory);
        assert!(compiler.status().unwrap().success());
        Self(directory)
    }

    fn output(&self) -> String {
        String::from_utf8(Command::new(self.0.path().join("a")).output().unwrap().stdout).unwrap()
    }

    fn section(&self, name: &str) -> Vec<u8> {
        let bytes = std::fs::read(self.0.path().join("a")).unwrap();
        let elf = object::File::parse(&bytes[..]).unwrap();
        elf.section_by_name(name)
            .map(|section| section.data().unwrap().to_vec())
            .unwrap_or_default()
    }

    fn table_from_btf(&self) -> Table {
        let mut table = Table::default();
        super::btf::read_kernel(&mut table, &self.section(".BTF")).unwrap();
        table
    }

    fn table_from_dwarf(&self) -> Table {
        let section = |id: gimli::SectionId| {
            Ok::<_, ()>(Reader::new(self.section(id.name()).leak(), gimli::LittleEndian))
        };
        let (mut table, found) = (Table::default(), gimli::Dwarf::load(section).unwrap());
        let declarations = dwarf::read(&mut table, &mut Definitions::default(), &found).unwrap();
        table.declare(None, declarations);
        table
    }
}
