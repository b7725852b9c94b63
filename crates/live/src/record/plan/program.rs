//! What triggers and filters need to know about a program's file.

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSegment, ObjectSymbol, ReadCache, SymbolKind};
use ptslice_system::process::find_program;
use ptslice_text::{parse_number, suggestion};
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

/// The absolute path of a file, or else of the command of that name.
pub fn locate(file: &Path) -> Result<PathBuf> {
    let path = Some(file.to_owned()).filter(|path| path.exists());
    let path = path.or_else(|| find_program(file.as_os_str()));
    let path = path.with_context(|| format!("there is no file or command {}", file.display()))?;
    ensure!(path.is_file(), "{} is not a regular file", path.display());
    Ok(path.canonicalize()?)
}

/// Where a function lies in the file. `name` may also be an address as `nm` prints it, after `0x`.
pub fn extent_of(path: &Path, name: &str) -> Result<Range<u64>> {
    let shown = path.display();
    let data = ReadCache::new(File::open(path).with_context(|| format!("can't read {shown}"))?);
    let elf = object::File::parse(&data).with_context(|| format!("{shown} is not an ELF file"))?;
    let functions = || {
        let all = elf.symbols().chain(elf.dynamic_symbols());
        all.filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition())
    };
    let is_it =
        |found: &str| found == name || format!("{:#}", rustc_demangle::demangle(found)) == name;
    let (address, size) = match parse_number(name) {
        Some(address) => (address, 1),
        None => {
            let symbol = functions().find(|symbol| symbol.name().is_ok_and(is_it));
            let symbol = symbol.with_context(|| {
                let advice = suggestion(name, functions().filter_map(|symbol| symbol.name().ok()));
                format!("{shown} defines no function {name}{advice}")
            })?;
            (symbol.address(), symbol.size().max(1))
        }
    };
    let offset = elf.segments().find_map(|segment| {
        let (start, length) = segment.file_range();
        start.checked_add(address.checked_sub(segment.address()).filter(|&into| into < length)?)
    });
    let offset = offset.with_context(|| format!("{shown} holds no code at {address:#x}"))?;
    Ok(offset..offset.saturating_add(size))
}

pub fn is_32_bit(path: impl AsRef<Path>) -> bool {
    let mut start = [0; 5];
    path.as_ref().is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *b"\x7fELF\x01"
}
