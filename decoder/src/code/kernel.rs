//! The kernel's code over time: a copy of its text, and the changes that were recorded.

use super::elf::{Image, READ_SIZE};
use super::excerpt::KernelExcerpt;
use crate::capture::files::Files;
use crate::capture::sideband::{KernelSymbol, Mapping, Sideband, TextPoke};
use crate::error::Error;
use crate::model::{Location, Object};
use ptslice_kernel::kallsyms::Kallsyms;
use ptslice_kernel::modules;
use ptslice_kernel::symbols::Symbol;
use ptslice_perf::bytes::Bytes;
use rustc_hash::FxHashMap;
use std::ops::Range;

const CORE_MAP: &[u8] = b"[kernel.kallsyms]";
/// Text pokes are indexed by the lines of code that they touch. A line has `1 << LINE_BITS` bytes.
pub(crate) const LINE_BITS: u32 = 6;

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
    pub pokes: Vec<TextPoke>,
    pokes_by_line: FxHashMap<u64, PokesBySite>,
    /// From KSYMBOL records.
    ksymbols: Vec<KernelSymbol>,
}

/// Indexes into the text pokes, in order.
type PokesBySite = FxHashMap<PokeSite, Vec<u32>>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct PokeSite {
    address: u64,
    old_length: usize,
    new_length: usize,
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
    /// Takes the changes and symbols that it needs out of `sideband`.
    pub fn new(files: &Files, sideband: &mut Sideband) -> Result<Self, Error> {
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
        kernel.ksymbols = std::mem::take(&mut sideband.kernel_symbols);
        kernel.pokes = std::mem::take(&mut sideband.pokes);
        for (index, poke) in kernel.pokes.iter().enumerate() {
            let site = PokeSite {
                address: poke.address,
                old_length: poke.old.len(),
                new_length: poke.new.len(),
            };
            for line in poke.lines() {
                let symbolizer = kernel.pokes_by_line.entry(line).or_default();
                symbolizer.entry(site).or_default().push(index as u32);
            }
        }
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

    /// Fills `buffer` with the code as it was after `version` changes, and returns how much is known.
    /// Changes carry the old bytes too, so it doesn't matter when the copy was taken.
    pub fn read(&self, version: u32, address: u64, buffer: &mut [u8; READ_SIZE]) -> usize {
        let linked = address.wrapping_sub(self.slide());
        let copied = self.image.as_ref().map_or(&[][..], |image| image.bytes_at(linked));
        let length = copied.len().min(buffer.len());
        buffer[..length].copy_from_slice(&copied[..length]);
        if self.pokes.is_empty() {
            return length;
        }
        let mut known = (1u128 << length) - 1;
        let lines =
            [address, address.wrapping_add(buffer.len() as u64 - 1)].map(|a| a >> LINE_BITS);
        let near = lines.iter().filter_map(|line| self.pokes_by_line.get(line));
        // A static key may flip a million times, but only the two flips next to `version` matter.
        let around = |site: &'_ Vec<u32>| {
            let next = site.partition_point(|&index| index < version);
            [site[next.saturating_sub(1)], site[next.min(site.len() - 1)]]
        };
        let mut near: Vec<u32> = near.flat_map(FxHashMap::values).flat_map(around).collect();
        near.sort_unstable();
        let (done, to_come) = near.split_at(near.partition_point(|&index| index < version));
        let mut write = |index: u32, pick: fn(&TextPoke) -> &[u8]| {
            let poke = &self.pokes[index as usize];
            for (at, byte) in buffer.iter_mut().enumerate() {
                let offset = address.wrapping_add(at as u64).wrapping_sub(poke.address);
                if let Some(&value) = pick(poke).get(offset as usize) {
                    (*byte, known) = (value, known | 1 << at);
                }
            }
        };
        // Code that is only added may be reported a little after it first runs.
        for &index in to_come.iter().rev() {
            write(index, |poke| if poke.old.is_empty() { &poke.new } else { &poke.old });
        }
        for &index in done {
            write(index, |poke| &poke.new);
        }
        known.trailing_ones() as usize
    }

    /// The symbol at an address, among those that the kernel had when its text was copied.
    pub fn listed(&self, address: u64) -> Option<Symbol<'_>> {
        match (&self.image, self.slide) {
            (Some(image), Some(slide)) => {
                image.symbols().find(address.wrapping_sub(slide)).map(|s| {
                    let range =
                        s.range.start.wrapping_add(slide)..s.range.end.saturating_add(slide);
                    Symbol { range, ..s }
                })
            }
            _ => self.kallsyms.find(address).and_then(|symbol| self.within_module(symbol, address)),
        }
    }

    pub fn symbol(&self, version: u32, address: u64) -> Option<Symbol<'_>> {
        match (self.listed(address), self.ksymbol_at(version, address)) {
            (Some(listed), Some(later)) if listed.range.start > later.range.start => Some(listed),
            (Some(listed), Some(later)) if listed.range.start == later.range.start => {
                Some(if later.names[0].starts_with('[') { listed } else { later })
            }
            (listed, later) => later.or(listed),
        }
    }

    /// A module's last symbol would otherwise reach over code that has none.
    fn within_module<'a>(&self, mut symbol: Symbol<'a>, address: u64) -> Option<Symbol<'a>> {
        const LONGEST: u64 = 1 << 20;
        if symbol.module.is_some() {
            let module = self.modules.iter().find(|m| m.range.contains(&symbol.range.start));
            let end = module.map_or(symbol.range.start.saturating_add(LONGEST), |m| m.range.end);
            symbol.range.end = symbol.range.end.min(end);
        }
        Some(symbol).filter(|symbol| symbol.range.contains(&address))
    }

    /// The symbol from a KSYMBOL record. Addresses are reused, so the version picks among several.
    fn ksymbol_at(&self, version: u32, address: u64) -> Option<Symbol<'_>> {
        let until = self.pokes.get(version as usize).map_or(u64::MAX, |next| next.time);
        let holding =
            || self.ksymbols.iter().filter(|s| address.wrapping_sub(s.address) < s.length);
        let found = holding().rfind(|symbol| symbol.time < until).or_else(|| holding().next())?;
        let range = found.address..found.address.saturating_add(found.length);
        Some(Symbol { range, names: vec![&found.name], module: found.is_bpf.then_some("bpf") })
    }

    pub fn locate(&self, version: u32, address: u64) -> Option<Location> {
        let Some(name) = self.symbol(version, address)?.module else {
            let object = Object::Kernel { text: self.text?, build_id: self.build_id.clone() };
            return Some(Location { object, address });
        };
        let module = self.modules.iter().find(|module| module.name == name);
        let build_id = module.and_then(|module| module.build_id.clone());
        Some(Location { object: Object::Module { name: name.into(), build_id }, address })
    }
}

impl TextPoke {
    pub fn lines(&self) -> std::ops::RangeInclusive<u64> {
        let length = self.old.len().max(self.new.len()).max(1) as u64;
        self.address >> LINE_BITS..=self.address.saturating_add(length - 1) >> LINE_BITS
    }
}

fn parse_modules(text: &[u8], maps: &[Mapping]) -> Vec<Module> {
    let by_address: FxHashMap<_, _> = maps.iter().rev().map(|map| (map.address, map)).collect();
    let with_build_id = |module: modules::Module<'_>| {
        let build_id = by_address.get(&module.extent.start).and_then(|map| map.build_id.clone());
        Module { name: module.name.into(), range: module.extent, build_id }
    };
    modules::parse(&String::from_utf8_lossy(text)).map(with_build_id).collect()
}
