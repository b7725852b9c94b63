//! The kernel's code over time: a copy of its text, and the changes that were recorded.

use super::change::{self, Change, Kind, PAGE};
use super::elf::{Image, READ_SIZE};
use super::excerpt::KernelExcerpt;
use super::extent;
use super::history::{Aspect, History};
use crate::capture::files::Files;
use crate::capture::sideband::{Mapping, Sideband};
use crate::error::Error;
use crate::model::{Location, Object};
use ptslice_clock::tsc::TscConversion;
use ptslice_kernel::kallsyms::Kallsyms;
use ptslice_kernel::modules;
use ptslice_kernel::symbols::{Symbol, SymbolTable};
use ptslice_perf::bytes::Bytes;
use rustc_hash::FxHashMap;
use std::ops::Range;

const CORE_MAP: &[u8] = b"[kernel.kallsyms]";

#[derive(Default)]
pub(crate) struct Kernel {
    image: Option<Image>,
    /// How far an on-disk image was moved; `None` for a kcore, whose symbols are in kallsyms.
    slide: Option<u64>,
    is_from_disk: bool,
    kallsyms: Kallsyms<Bytes>,
    modules: Vec<Module>,
    /// Where `_text` was.
    pub text: Option<u64>,
    build_id: Option<Vec<u8>>,
    pub history: History,
}

/// The symbol whose address the recording gives, to tell where KASLR put the kernel.
#[derive(Clone, Copy)]
struct RelocationSymbol<'a> {
    name: &'a str,
    address: u64,
}

impl<'a> RelocationSymbol<'a> {
    /// The kernel's mapping has the symbol at the end of its name, and the address as its offset.
    fn of(map: &'a Mapping) -> Option<Self> {
        let name = str::from_utf8(&map.name[CORE_MAP.len()..]).ok()?;
        if name.is_empty() || map.file_offset == 0 {
            return None;
        }
        Some(Self { name, address: map.file_offset })
    }
}

struct Module {
    name: String,
    range: Range<u64>,
    build_id: Option<Vec<u8>>,
}

impl Kernel {
    /// Takes the changes and symbols that it needs out of `sideband`. `clock` is the trace's, if it has one.
    pub fn new(
        files: &Files,
        sideband: &mut Sideband,
        clock: Option<TscConversion>,
    ) -> Result<Self, Error> {
        let maps = &sideband.kernel_maps;
        let core = maps.iter().find(|map| map.name.starts_with(CORE_MAP));
        let anchor = core.and_then(RelocationSymbol::of);
        let mut kernel = Self {
            text: anchor.map(|symbol| symbol.address),
            build_id: core.and_then(|map| map.build_id.clone()),
            modules: parse_modules(&files.modules(), maps),
            ..Self::default()
        };
        if let Some(copy) = &files.kernel {
            kernel.kallsyms = Kallsyms::new(copy.kallsyms.clone());
            kernel.adopt_kcore(copy.kcore.clone(), anchor)?;
        } else if let Some(path) = &files.vmlinux
            && files.pack.is_none()
        {
            let adopted = kernel.adopt_vmlinux(Bytes::map(path)?, anchor);
            adopted.map_err(|cause| Error::Code(format!("{} {cause}", path.display())))?;
        }
        kernel.history = History::new(change::gather(sideband, &files.notes, clock));
        Ok(kernel)
    }

    fn adopt_kcore(
        &mut self,
        kcore: Bytes,
        anchor: Option<RelocationSymbol<'_>>,
    ) -> Result<(), Error> {
        let refuse =
            |cause| Error::Code(format!("{cause}; name this recording's own with --kcore"));
        let image = Image::parse(kcore).ok_or_else(|| refuse("kcore_dir/kcore is no ELF file"))?;
        let name = anchor.map_or("_text", |symbol| symbol.name);
        let recorded = anchor.map(|symbol| symbol.address);
        let listed = self.kallsyms.address_of(name).or_else(|| self.kallsyms.address_of("_stext"));
        match (listed, recorded) {
            (Some(0), _) => return Err(refuse("kcore_dir/kallsyms has its addresses hidden")),
            (None, Some(_)) => return Err(refuse("kcore_dir/kallsyms is empty or damaged")),
            (Some(listed), Some(recorded)) if listed != recorded => {
                return Err(refuse("kcore_dir is from another boot than the trace"));
            }
            _ => (self.text, self.image) = (listed, Some(image)),
        }
        Ok(())
    }

    fn adopt_vmlinux(
        &mut self,
        file: Bytes,
        anchor: Option<RelocationSymbol<'_>>,
    ) -> Result<(), &'static str> {
        let image = Image::parse(file).ok_or("is no ELF file; name the uncompressed vmlinux")?;
        let recorded = self.build_id.as_deref();
        if recorded.is_some_and(|recorded| !image.has_build_id(recorded)) {
            return Err("is another build than the kernel that was traced");
        }
        self.slide = Some(match anchor {
            Some(symbol) => {
                symbol.address.wrapping_sub(image.address_of(symbol.name).ok_or("has no symbols")?)
            }
            None => 0,
        });
        (self.image, self.is_from_disk) = (Some(image), true);
        Ok(())
    }

    /// Takes a pack's part of the kernel, unless the whole was given.
    pub fn adopt_excerpt(&mut self, image: Image, excerpt: &KernelExcerpt) {
        if self.image.is_none() {
            (self.image, self.slide) = (Some(image), Some(0));
            (self.text, self.is_from_disk) = (excerpt.text, excerpt.is_from_disk);
        }
    }

    pub fn image(&self) -> Option<&Image> {
        self.image.as_ref()
    }

    /// How far the code ran from where its image has it.
    pub fn slide(&self) -> u64 {
        self.slide.unwrap_or(0)
    }

    pub fn has_code(&self) -> bool {
        self.image.is_some()
    }

    pub fn is_from_disk(&self) -> bool {
        self.is_from_disk
    }

    /// Fills `buffer` with the code of a version, and returns how much is known.
    pub fn read(&self, version: u32, address: u64, buffer: &mut [u8; READ_SIZE]) -> usize {
        let mut filled = 0;
        while filled < buffer.len()
            && let Some(address) = address.checked_add(filled as u64)
            && let length @ 1.. = self.read_piece(version, address, &mut buffer[filled..])
        {
            filled += length;
        }
        filled
    }

    /// The same, as far as the code has one source.
    fn read_piece(&self, version: u32, address: u64, buffer: &mut [u8]) -> usize {
        let history = &self.history;
        let copied = self.copied(address);
        // Nearly all code only ever gets patches.
        if !history.has_more_than_patches(address) && !extent::may_be_padding(copied) {
            let length = copy(copied, buffer).min((PAGE - address % PAGE) as usize);
            history.patch(version, 0..u32::MAX, address, &mut buffer[..length]);
            return length;
        }
        if let Some((page, bytes, _)) = self.logged(version, address) {
            return copy(bytes.get((address - page.start) as usize..).unwrap_or_default(), buffer);
        }
        let mut last = history.last(Aspect::UnlistedBytes, version, address);
        let is_of_unlisted = |index| matches!(history.get(index).kind, Kind::UnlistedChanged);
        if last.is_some_and(is_of_unlisted) && self.listed(address).is_some() {
            last = history.last(Aspect::Bytes, version, address);
        }
        let bytes = match last.map(|index| history.get(index)) {
            Some(Change { range, kind: Kind::Added(bytes), .. }) => {
                &bytes[(address - range.start) as usize..]
            }
            Some(_) => return 0,
            None => copied,
        };
        // What runs where our copy has padding was put there later.
        let is_core = || self.listed(address).is_some_and(|symbol| symbol.module.is_none());
        let is_nameless = || self.named(version, address).is_none();
        if extent::is_padding(bytes) && !is_core() || extent::may_be_padding(bytes) && is_nameless()
        {
            return 0;
        }
        // The next page may be one that the emulator logged.
        let length = copy(bytes, buffer).min((PAGE - address % PAGE) as usize);
        let next = history.next(Aspect::Bytes, version, address);
        let life = last.unwrap_or(0)..next.unwrap_or(u32::MAX);
        history.patch(version, life, address, &mut buffer[..length]);
        length
    }

    /// The bytes from an address on, as they were when the text was copied.
    fn copied(&self, address: u64) -> &[u8] {
        self.image.as_ref().map_or(&[], |image| image.bytes_at(address.wrapping_sub(self.slide())))
    }

    /// The range, bytes and functions of the page at an address, if the emulator logged it.
    fn logged(
        &self,
        version: u32,
        address: u64,
    ) -> Option<(&Range<u64>, &[u8], Option<&SymbolTable>)> {
        match self.history.get(self.history.last(Aspect::Log, version, address)?) {
            Change { range, kind: Kind::Logged { bytes, functions }, .. } => {
                Some((range, bytes, functions.as_ref()))
            }
            _ => None,
        }
    }

    /// The symbol at an address, among those that the kernel had when its text was copied.
    pub fn listed(&self, address: u64) -> Option<Symbol<'_>> {
        let mut symbol = match (&self.image, self.slide) {
            (Some(image), Some(slide)) => {
                let symbol = image.symbols().find(address.wrapping_sub(slide))?;
                let Range { start, end } = symbol.range;
                Symbol { range: start.wrapping_add(slide)..end.saturating_add(slide), ..symbol }
            }
            _ => self.kallsyms.find(address)?,
        };
        if symbol.module.is_some() {
            let end = extent::end_of(&symbol, |address| self.copied(address));
            let module = self.modules.iter().find(|m| m.range.contains(&symbol.range.start));
            symbol.range.end = module.map_or(end, |module| module.range.end.min(end));
        }
        Some(symbol).filter(|symbol| symbol.range.contains(&address))
    }

    pub fn symbol(&self, version: u32, address: u64) -> Option<Symbol<'_>> {
        self.named(version, address).or_else(|| {
            let mut code = [0; READ_SIZE];
            let length = self.read(version, address, &mut code);
            extent::its_thunk(address, &code[..length])
        })
    }

    /// The symbol that the kernel had at an address in a version.
    fn named(&self, version: u32, address: u64) -> Option<Symbol<'_>> {
        if let Some((page, _, Some(functions))) = self.logged(version, address) {
            return function_in(functions, page, address);
        }
        match self.history.last(Aspect::Names, version, address) {
            Some(index) => self.named_by(self.history.get(index), address),
            // Without a time, the first code that was there is the best guess.
            None if version == 0 => self.listed(address).or_else(|| {
                let first = self.history.get(self.history.next(Aspect::Names, 0, address)?);
                let at_that_time = self.history.changes.partition_point(|c| c.time <= first.time);
                self.named(at_that_time as u32, address)
            }),
            // A listed program's extent takes in the slack after it, which its unload doesn't cover.
            None => self.listed(address).filter(|symbol| {
                symbol.module.is_none()
                    || self.history.last(Aspect::Names, version, symbol.range.start).is_none()
            }),
        }
    }

    fn named_by<'a>(&'a self, change: &'a Change, address: u64) -> Option<Symbol<'a>> {
        let range = &change.range;
        match &change.kind {
            Kind::Functions(functions) => function_in(functions, range, address),
            Kind::Ksymbol { name, is_bpf } => {
                // Version 0.1.0 named a late module `[NAME]`, and added its functions to kallsyms.
                let module = name.strip_prefix('[').and_then(|name| name.strip_suffix(']'));
                let module = module.map(|module| module.trim_end_matches(".init"));
                if module.is_some()
                    && let Some(listed) = self.listed(address)
                    && listed.module == module
                    && range.contains(&listed.range.start)
                {
                    return Some(listed);
                }
                let module = if *is_bpf { Some("bpf") } else { None };
                Some(Symbol { range: range.clone(), names: vec![name], module })
            }
            _ => None,
        }
    }

    pub fn locate(&self, version: u32, address: u64) -> Option<Location> {
        let Some(name) = self.named(version, address)?.module else {
            return Some(Location { address, ..self.locate_text()? });
        };
        let module = self.modules.iter().find(|module| module.name == name);
        let build_id = module.and_then(|module| module.build_id.clone());
        Some(Location { object: Object::Module { name: name.into(), build_id }, address })
    }

    /// The start of the core kernel.
    pub fn locate_text(&self) -> Option<Location> {
        let text = self.text?;
        let object = Object::Kernel { text, build_id: self.build_id.clone() };
        Some(Location { object, address: text })
    }
}

fn copy(bytes: &[u8], buffer: &mut [u8]) -> usize {
    let length = bytes.len().min(buffer.len());
    buffer[..length].copy_from_slice(&bytes[..length]);
    length
}

/// A last function without a size ends with the range that the table is for.
fn function_in<'a>(table: &'a SymbolTable, range: &Range<u64>, address: u64) -> Option<Symbol<'a>> {
    let mut symbol = table.find(address)?;
    if symbol.range.end == u64::MAX {
        symbol.range.end = range.end;
    }
    Some(symbol)
}

fn parse_modules(text: &[u8], maps: &[Mapping]) -> Vec<Module> {
    let by_address: FxHashMap<_, _> = maps.iter().rev().map(|map| (map.address, map)).collect();
    let with_build_id = |module: modules::Module<'_>| {
        let build_id = by_address.get(&module.extent.start).and_then(|map| map.build_id.clone());
        Module { name: module.name.into(), range: module.extent, build_id }
    };
    modules::parse(&String::from_utf8_lossy(text)).map(with_build_id).collect()
}

#[cfg(test)]
mod tests;
