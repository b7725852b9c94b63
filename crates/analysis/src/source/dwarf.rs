//! One ELF file's debug information.

use super::elf::{Elf, map_elf};
use super::frame::Frame;
use super::search::{Search, hex};
use super::units::{Reader, Units};
use anyhow::{Result, anyhow, ensure};
use gimli::LittleEndian;
use object::{
    Object, ObjectKind, ObjectSection, ObjectSymbol, Relocation, RelocationKind, RelocationTarget,
    SectionKind,
};
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Those that lines, inlined functions and types need. The others are large, and may be compressed.
const SECTIONS: [&str; 10] = [
    ".debug_abbrev",
    ".debug_addr",
    ".debug_aranges",
    ".debug_info",
    ".debug_line",
    ".debug_line_str",
    ".debug_ranges",
    ".debug_rnglists",
    ".debug_str",
    ".debug_str_offsets",
];

pub struct DebugFile {
    pub path: PathBuf,
    elf: Elf,
    units: Units,
    /// `None` for a name that several functions have.
    symbols: OnceCell<FxHashMap<&'static str, Option<u64>>>,
    /// Where a kernel's `_text` was linked.
    pub text: Option<u64>,
    pub built: Option<SystemTime>,
}

impl DebugFile {
    /// `None` if the file is the right one but has no debug information.
    pub fn open(path: &Path, build_id: Option<&[u8]>, search: &Search) -> Result<Option<Self>> {
        let elf = map_elf(path)?;
        if let Some(recorded) = build_id {
            let found = elf.build_id().ok().flatten().unwrap_or_default();
            // Old recordings pad a short build id with zeros.
            let is_zeros = |padding: &[u8]| padding.iter().all(|&byte| byte == 0);
            ensure!(
                !found.is_empty() && recorded.strip_prefix(found).is_some_and(is_zeros),
                "it is another build than the one traced, whose build id is {}",
                hex(recorded)
            );
        }
        if !elf.has_debug_symbols() {
            return Ok(None);
        }
        let load = |elf: &Elf| gimli::DwarfSections::load(|id| section(elf, id.name()));
        let shared = shared_part(&elf, path, search).as_ref().map(load).transpose()?;
        let units = Units::new(load(&elf)?, shared)
            .map_err(|error| anyhow!("its debug information is damaged: {error}"))?;
        let text = elf.symbol_by_name("_text").map(|symbol| symbol.address());
        let built = path.metadata().and_then(|metadata| metadata.modified()).ok();
        Ok(Some(Self { path: path.into(), elf, units, symbols: OnceCell::new(), text, built }))
    }

    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let found =
            self.units.context(address).map(|known| known.find_frames(address).skip_all_loads());
        let Some(Ok(mut found)) = found else {
            return Vec::new();
        };
        let frame = |frame: addr2line::Frame<'_, Reader>| {
            let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            let function = name.map(|name| format!("{:#}", rustc_demangle::demangle(&name)));
            let location = frame.location?;
            let path = tidy(location.file?);
            Some(Frame { function, file: path.clone(), path, line: location.line.unwrap_or(0) })
        };
        std::iter::from_fn(|| found.next().ok()?).filter_map(frame).collect()
    }

    pub fn dwarf(&self) -> gimli::Dwarf<Reader> {
        self.units.dwarf()
    }

    /// Where the one function of this name starts.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        let index = || {
            let mut symbols = FxHashMap::default();
            for symbol in self.elf.symbols().filter(|symbol| symbol.is_definition()) {
                let address = Some(placed(&self.elf, &symbol));
                let known = symbols.entry(symbol.name().unwrap_or_default()).or_insert(address);
                if *known != address {
                    *known = None;
                }
            }
            symbols
        };
        *self.symbols.get_or_init(index).get(name)?
    }

    /// The part that the paths of a kernel's files start with.
    pub fn kernel_root(&self) -> Option<String> {
        let frames = self.frames(self.elf.symbol_by_name("start_kernel")?.address());
        frames.last()?.path.strip_suffix("init/main.c").map(Into::into)
    }
}

/// The file into which dwz has moved what several files have in common.
fn shared_part(elf: &Elf, path: &Path, search: &Search) -> Option<Elf> {
    let (name, build_id) = elf.gnu_debugaltlink().ok()??;
    let named = path.parent()?.join(&*String::from_utf8_lossy(name));
    let mut found =
        [named].into_iter().chain(search.by_build_id(build_id)).filter_map(|p| map_elf(&p).ok());
    found.find(|shared| shared.build_id().ok().flatten() == Some(build_id))
}

fn section(elf: &Elf, name: &str) -> Result<Reader> {
    let section = match elf.section_by_name(name) {
        Some(section) if SECTIONS.contains(&name) => section,
        _ => return Ok(Reader::default()),
    };
    let mut bytes = section.uncompressed_data().map_err(|error| anyhow!("{name}: {error}"))?;
    // A vmlinux keeps its relocations too, but they are applied already, and take seconds to read.
    if elf.kind() == ObjectKind::Relocatable {
        // A module has millions of them, against a few symbols.
        let mut targets = FxHashMap::default();
        let mut target_of = |index| {
            let look_up = || Some(placed(elf, &elf.symbol_by_index(index).ok()?));
            *targets.entry(index).or_insert_with(look_up)
        };
        for (offset, relocation) in section.relocations() {
            if let (RelocationKind::Absolute, RelocationTarget::Symbol(index)) =
                (relocation.kind(), relocation.target())
                && let Some(target) = target_of(index)
            {
                relocate(bytes.to_mut(), offset as usize, &relocation, target);
            }
        }
    }
    let bytes = match bytes {
        Cow::Borrowed(bytes) => bytes,
        Cow::Owned(bytes) => bytes.leak(),
    };
    Ok(Reader::new(bytes, LittleEndian))
}

fn relocate(bytes: &mut [u8], at: usize, relocation: &Relocation, target: u64) -> Option<()> {
    let value = target.wrapping_add_signed(relocation.addend()).to_le_bytes();
    let value = value.get(..usize::from(relocation.size() / 8))?;
    bytes.get_mut(at..)?.get_mut(..value.len())?.copy_from_slice(value);
    Some(())
}

/// All sections of a module start at 0, so those with code are set apart here.
fn placed(elf: &Elf, symbol: &object::Symbol<'_, '_>) -> u64 {
    let is_code = |index: &_| elf.section_by_index(*index).is_ok_and(|s| is_text(&s));
    match symbol.section_index() {
        Some(index) if elf.kind() == ObjectKind::Relocatable && is_code(&index) => {
            symbol.address().wrapping_add((index.0 as u64) << 32)
        }
        _ => symbol.address(),
    }
}

/// In a file of debug information alone, a section of code has its name but no bytes.
fn is_text(section: &object::Section<'_, '_>) -> bool {
    section.kind() == SectionKind::Text || section.name().is_ok_and(|name| name.contains(".text"))
}

/// Without `.` and `..`, so that one file has one name.
pub fn tidy(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        match parts.last() {
            Some(&last) if part == ".." && last != ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    format!("{}{}", if path.starts_with('/') { "/" } else { "" }, parts.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MODULE: &str = "static inline __attribute__((always_inline)) void poke(volatile int *p) {
            *p = 1;
        }
        void first(int *p) { poke(p); }
        __attribute__((section(\".init.text\"))) void second(volatile int *p) { *p = 2; }";

    fn open(flags: &str, build_id: &[u8]) -> Result<Option<DebugFile>> {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("m.c"), MODULE).unwrap();
        std::fs::write(directory.path().join("other.c"), "int other(void) { return 7; }").unwrap();
        let always =
            "-O2 -g -gz -fcf-protection=none -nostdlib -Wl,--build-id=0x12345678 other.c m.c";
        let mut compiler = std::process::Command::new("cc");
        compiler.args(always.split(' ')).args(flags.split(' ')).current_dir(&directory);
        assert!(compiler.status().unwrap().success());
        let search = Search::new(&Default::default(), &Default::default());
        DebugFile::open(&directory.path().join("a.out"), Some(build_id), &search)
    }

    /// Link-time optimisation makes units that refer to one another.
    #[test]
    fn a_modules_sections_and_a_programs_units_are_told_apart() {
        for flags in ["-r", "-shared", "-shared -flto"] {
            let file = open(flags, &[0x12, 0x34, 0x56, 0x78, 0]).unwrap().unwrap();
            let lines = |name| {
                let frames = file.frames(file.address_of(name).unwrap()).into_iter();
                frames
                    .map(|frame| format!("{} {}", frame.function.unwrap(), frame.line))
                    .collect::<Vec<_>>()
            };
            assert_eq!(lines("first"), ["poke 2", "first 4"], "{flags}");
            assert_eq!([lines("second"), lines("other")], [["second 5"], ["other 1"]], "{flags}");
        }
    }

    /// Clang writes no `.debug_aranges` unless it is asked to.
    #[test]
    fn a_unit_that_the_table_of_ranges_leaves_out_is_found() {
        let directory = tempfile::tempdir().unwrap();
        let script = "printf '\\nint unlisted(void) { return 1; }' > u.c && cc -g -c u.c && \
            objcopy --remove-section .debug_aranges u.o";
        let mut shell = std::process::Command::new("sh");
        assert!(shell.args(["-c", script]).current_dir(&directory).status().unwrap().success());
        let flags = format!("-shared {}", directory.path().join("u.o").display());
        let file = open(&flags, &[0x12, 0x34, 0x56, 0x78]).unwrap().unwrap();
        assert_eq!(file.frames(file.address_of("unlisted").unwrap())[0].line, 2);
    }

    #[test]
    fn another_build_is_refused() {
        assert!(open("-r", &[0x12, 0x34, 0x56, 0x79]).is_err());
    }

    #[test]
    fn a_file_has_one_name() {
        assert_eq!(super::tidy("/build/./out/../src//fs/namei.c"), "/build/src/fs/namei.c");
        assert_eq!(super::tidy("./../../include/linux/err.h"), "../../include/linux/err.h");
    }
}
