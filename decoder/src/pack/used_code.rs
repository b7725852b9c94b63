//! Which code and symbols any view of a trace can ask for. Every function that the decoder looked
//! into is kept whole, with the names of all that its instructions refer to.

use crate::code::access_log::{Access, AccessKind, AccessLog};
use crate::code::elf::{Image, READ_SIZE};
use crate::code::excerpt::{Excerpt, FileExcerpt, Index, KernelExcerpt};
use crate::code::user::Resolved;
use crate::flow::block::BlockCache;
use crate::model::{Location, View};
use crate::trace::Trace;
use crate::{disassembly, records};
use ptslice_kernel::symbols::Symbol;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;
use std::ops::Range;

const PAGE: u64 = 4096;
/// A symbol without a size may reach over megabytes, so it is kept in stretches of this size.
const STRETCH: u64 = 64 << 10;

pub(super) struct UsedCode<'a> {
    trace: &'a Trace,
    kernel: Wanted<'a>,
    /// By index of the user file.
    files: BTreeMap<u32, Wanted<'a>>,
    /// The starts of the functions that were kept, by version of the kernel's text.
    functions: FxHashSet<(u32, FileAddress)>,
    /// Each instruction that ran, with one view and address at which it did.
    instructions: BTreeMap<FileAddress, (View, u64)>,
}

/// Names code in the same way whichever process ran it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct FileAddress {
    /// The index of a user file, or `None` for the kernel.
    file: Option<u32>,
    linked: u64,
}

#[derive(Default)]
struct Wanted<'a> {
    ranges: Vec<Range<u64>>,
    symbols: BTreeMap<u64, Symbol<'a>>,
}

impl<'a> UsedCode<'a> {
    pub fn of(trace: &'a Trace, access_log: AccessLog) -> Self {
        let mut used = Self {
            trace,
            kernel: Wanted::default(),
            files: BTreeMap::new(),
            functions: FxHashSet::default(),
            instructions: BTreeMap::new(),
        };
        let mut blocks = BlockCache::new(&trace.code);
        for Access { kind, view, address } in access_log.into_sorted() {
            used.keep_name(view, address);
            if kind == AccessKind::Bytes {
                used.keep_bytes(view, address, address..address.saturating_add(READ_SIZE as u64));
                // Each address comes once in a view, so nothing is worth keeping.
                blocks.clear();
                blocks.set_view(view);
                let Some(block) = blocks.at(address) else { continue };
                used.keep_names_in(view, address..block.end());
                blocks.addresses(&block).for_each(|address| used.keep_function(view, address));
            }
        }
        // A profile looks for code at `_text` to tell whether the recording has its kernel.
        if let Some(text) = trace.code.kernel.text {
            used.kernel.ranges.push(text..text.saturating_add(1));
        }
        let sampled =
            records::samples(trace).flat_map(|s| Vec::from_iter(s.call_chain().chain([s.ip])));
        for address in FxHashSet::from_iter(sampled) {
            used.keep_name(View::default(), address);
        }
        used
    }

    pub fn locations(&self) -> Vec<Location> {
        self.instructions.values().filter_map(|&(view, at)| self.trace.locate(view, at)).collect()
    }

    fn file_address(&self, view: View, address: u64) -> FileAddress {
        match self.trace.code.user.resolve(view.space, address) {
            Some(Resolved { region, linked, .. }) => {
                FileAddress { file: Some(region.file), linked }
            }
            None => FileAddress { file: None, linked: address },
        }
    }

    fn keep_function(&mut self, view: View, address: u64) {
        let in_file = self.file_address(view, address);
        self.instructions.entry(in_file).or_insert((view, address));
        let around = |size: u64| address & !(size - 1)..(address | (size - 1)).saturating_add(1);
        let range = match self.trace.code.symbol(view, address).map(|symbol| symbol.range) {
            Some(range) if range.end - range.start <= STRETCH => range,
            Some(range) => {
                range.start.max(around(STRETCH).start)..range.end.min(around(STRETCH).end)
            }
            None => around(PAGE),
        };
        let start =
            FileAddress { linked: in_file.linked.wrapping_sub(address - range.start), ..in_file };
        if self.functions.insert((view.version, start)) {
            self.keep_name(view, address);
            self.keep_bytes(view, address, range.clone());
            self.keep_names_in(view, range);
        }
    }

    /// Keeps a range of the file that `address` lies in.
    fn keep_bytes(&mut self, view: View, address: u64, range: Range<u64>) {
        let FileAddress { file, linked } = self.file_address(view, address);
        let start = linked.saturating_sub(address - range.start);
        let wanted = file.map_or(&mut self.kernel, |file| self.files.entry(file).or_default());
        wanted.ranges.push(start..linked.saturating_add(range.end - address));
    }

    fn keep_name(&mut self, view: View, address: u64) {
        let code = &self.trace.code;
        let (wanted, symbol) = match code.user.resolve(view.space, address) {
            Some(Resolved { region, found, linked }) => {
                let wanted = self.files.entry(region.file).or_default();
                // A user address is resolved through the piece of code that holds it.
                wanted.ranges.push(linked..linked.saturating_add(1));
                (wanted, found.image.symbols().find(linked))
            }
            None => (&mut self.kernel, code.kernel.listed(address)),
        };
        wanted.symbols.extend(symbol.map(|symbol| (symbol.range.start, symbol)));
    }

    /// Keeps the names that a listing of this code would show.
    fn keep_names_in(&mut self, view: View, range: Range<u64>) {
        let bytes =
            self.trace.code(view, range.start, range.end.wrapping_sub(range.start) as usize);
        for instruction in disassembly::instructions(view, range.start, &bytes) {
            let immediates =
                (0..instruction.op_count()).filter_map(|n| instruction.try_immediate(n).ok());
            let addresses = [instruction.near_branch_target(), instruction.memory_displacement64()];
            for address in immediates.chain(addresses).filter(|&address| address >= PAGE) {
                // Looking at a file that never ran would add a warning about it.
                let file =
                    |at| self.trace.code.user.region(view.space, at).map(|region| region.file);
                if file(address).is_none() || file(address) == file(range.start) {
                    self.keep_name(view, address);
                }
            }
        }
    }

    /// The index, and the bytes that it refers to.
    pub fn excerpts(&self) -> (Index, Vec<u8>) {
        let (kernel, mut code) = (&self.trace.code.kernel, Vec::new());
        let kernel = kernel.image().map(|image| KernelExcerpt {
            text: kernel.text,
            is_from_disk: kernel.is_from_disk(),
            code: self.kernel.cut_from(image, kernel.slide(), &mut code),
        });
        let files = self.trace.code.user.files.iter().zip(0..).filter_map(|(file, index)| {
            let found = file.outcome()?;
            let excerpt = match (found, self.files.get(&index)) {
                (Ok(found), Some(wanted)) => wanted.cut_from(&found.image, 0, &mut code),
                _ => Excerpt::default(),
            };
            Some(FileExcerpt {
                name: file.name.clone(),
                build_id: file.build_id.clone(),
                is_guess: found.as_ref().is_ok_and(|found| found.is_guess),
                code: excerpt,
                problem: found.as_ref().err().cloned(),
            })
        });
        (Index { kernel, files: files.collect() }, code)
    }
}

impl Wanted<'_> {
    fn cut_from(&self, image: &Image, slide: u64, code: &mut Vec<u8>) -> Excerpt {
        let (ranges, mut excerpt) = (merged(self.ranges.clone()), Excerpt::default());
        for segment in image.segments() {
            let start = segment.address.wrapping_add(slide);
            let end = start.saturating_add(segment.bytes.len() as u64);
            let overlapping = ranges[ranges.partition_point(|range| range.end <= start)..].iter();
            for range in overlapping.take_while(|range| range.start < end) {
                let (from, to) = (range.start.max(start) - start, range.end.min(end) - start);
                let file_offset = segment.file_offset.wrapping_add(from);
                excerpt.pieces.push([start + from, file_offset, code.len() as u64, to - from]);
                code.extend_from_slice(&segment.bytes[from as usize..to as usize]);
            }
        }
        for Symbol { range, names, module } in self.symbols.values() {
            let size = range.end.wrapping_sub(range.start);
            let entry = |&name: &&str| (range.start, size, name.into(), module.map(Into::into));
            excerpt.symbols.extend(names.iter().map(entry));
        }
        excerpt
    }
}

fn merged(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    ranges
}
