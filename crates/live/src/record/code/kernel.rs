//! Saves the kernel's code and symbols as they are when the recording begins.

use super::kcore::{ELF_64, LiveKernel};
use super::module::{self, Pages};
use super::names::Names;
use super::watch::Watch;
use crate::linux::kallsyms::{self, Entry, Kallsyms};
use crate::linux::ring::PAGE;
use crate::record::ahead;
use crate::record::file::Recording;
use crate::record::file::records::{Mapping, Records};
use anyhow::Result;
use goblin::elf::note::{NT_GNU_BUILD_ID, NoteDataIterator};
use ptslice_kernel::modules::{self, Module};
use ptslice_perf::file;
use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::path::Path;

const PAGE_SIZE: u64 = PAGE as u64;
/// More padding than lies between two functions, and than data is likely to hold.
const PADDING: [u8; 32] = [0xcc; 32];
/// The area fills from the bottom, after a random offset of up to 4 MB and aligned to 2 MB.
const WIDEST_HOLE: u64 = 7 << 20;

/// What is needed to follow the saved code from here on.
pub struct Saved {
    /// Where the core kernel's code ends.
    pub text_end: u64,
    /// The address of the kernel's list of modules, if kallsyms has data.
    pub module_list: Option<u64>,
    pub modules: BTreeMap<String, Pages>,
    pub watch: Watch,
    /// Present if values are logged.
    pub names: Option<Names>,
}

/// The addresses that take a search through all the core kernel's symbols.
#[derive(Clone, Copy)]
pub struct Landmarks {
    /// The name of the symbol at `text_start`.
    first: &'static str,
    text_start: u64,
    text_end: u64,
    module_list: Option<u64>,
}

impl Landmarks {
    pub fn find(kallsyms: &Kallsyms) -> Result<Self> {
        let first = if kallsyms.address_of("_text").is_some() { "_text" } else { "_stext" };
        Ok(Self {
            first,
            text_start: kallsyms::require(kallsyms, first)?,
            text_end: kallsyms::require(kallsyms, "_etext")?,
            module_list: kallsyms.address_of("modules"),
        })
    }
}

/// Writes `kcore_dir`, and describes it in `records`. With values, the types are saved too.
pub fn save(
    kernel: &LiveKernel,
    kallsyms: &Kallsyms,
    recording: &mut Recording,
    records: &mut Records,
) -> Result<Saved> {
    let inside = |name| Path::new(file::KCORE_DIR).join(name);
    let modules = std::fs::read_to_string("/proc/modules").unwrap_or_default();
    let Landmarks { first, text_start, text_end, module_list } =
        ahead::landmarks().map_or_else(|| Landmarks::find(kallsyms), Ok)?;
    let text = text_start..text_end;

    let symbols: Vec<_> = kallsyms.dynamic_entries().collect();
    let dynamic = dynamic_code(kernel, &symbols, text.end)?;
    let module_pages = module::listed_pages(kernel, &symbols);
    let in_modules: Pages = module_pages.values().flatten().copied().collect();
    // The watch starts before the copy, so that it misses no change after that.
    let others = module::pages_in(&dynamic).filter(|page| !in_modules.contains(page));
    let watch = Watch::new(kernel, others);
    let ranges = [vec![whole_pages(text.clone())], dynamic].concat();
    kernel.copy(&ranges, &mut recording.create_large(inside(file::KCORE))?)?;
    recording.directory.create(inside(file::MODULES))?.write_all(modules.as_bytes())?;
    recording.create_large(inside(file::KALLSYMS))?.write_all(kallsyms.text())?;

    let mut describe = |name: &str, range: Range<u64>, file_offset, notes: &str| {
        let build_id = std::fs::read(notes).ok().and_then(|notes| build_id(&notes));
        records.mapping(&Mapping {
            pid: None,
            range,
            file_offset,
            name: name.as_bytes(),
            build_id,
        });
    };
    describe(&format!("[kernel.kallsyms]{first}"), text.clone(), text.start, "/sys/kernel/notes");
    let modules: Vec<_> = modules::parse(&modules).collect();
    for Module { name, extent, .. } in &modules {
        // The size includes the module's data, which lies elsewhere.
        let others = modules.iter().map(|other| other.extent.start).filter(|&at| at > extent.start);
        let range = extent.start..others.fold(extent.end, u64::min);
        describe(
            &format!("[{name}]"),
            range,
            0,
            &format!("/sys/module/{name}/notes/.note.gnu.build-id"),
        );
    }
    Ok(Saved {
        text_end: whole_pages(text).end,
        module_list,
        modules: module_pages,
        watch,
        names: Names::start(&recording.directory)?,
    })
}

/// The allocations in the modules' area that hold code. Thunks and classic BPF filters have no
/// symbol, so an allocation without any is taken if it is padded as code is. Data stays out.
fn dynamic_code(kernel: &LiveKernel, entries: &[Entry], above: u64) -> Result<Vec<Range<u64>>> {
    let Some(area) = kernel.last_segment().filter(|area| area.start > above) else {
        return Ok(Vec::new());
    };
    let mut symbols: Vec<_> =
        entries.iter().map(|entry| (entry.address, kallsyms::is_function(entry))).collect();
    symbols.retain(|(address, _)| area.contains(address));
    symbols.sort_unstable();
    let last_symbol = symbols.last().map_or(area.start, |symbol| symbol.0);
    let is_code = |Allocation { range, padded }: &Allocation| {
        let position = |address| symbols.partition_point(|symbol| symbol.0 < address);
        match &symbols[position(range.start)..position(range.end)] {
            [] => *padded,
            inside => inside.iter().any(|&(_, is_function)| is_function),
        }
    };
    let all = allocations(kernel, area, last_symbol)?;
    Ok(all.into_iter().filter(is_code).map(|allocation| allocation.range).collect())
}

struct Allocation {
    range: Range<u64>,
    padded: bool,
}

/// Finds them by the guard pages between them, which read as zeros. /proc/vmallocinfo would list
/// them, but it scrambles the addresses on most systems.
fn allocations(kernel: &LiveKernel, area: Range<u64>, last_symbol: u64) -> Result<Vec<Allocation>> {
    const STEP: u64 = 256 << 10;
    let mut found: Vec<Allocation> = Vec::new();
    let mut buffer = vec![0; STEP as usize];
    for start in area.clone().step_by(STEP as usize) {
        if start > found.last().map_or(0, |last| last.range.end).max(last_symbol) + WIDEST_HOLE {
            break;
        }
        let bytes = &mut buffer[..STEP.min(area.end - start) as usize];
        kernel.read_into(start, bytes)?;
        let pages = (start..).step_by(PAGE).zip(bytes.chunks(PAGE));
        for (address, page) in pages.filter(|(_, page)| **page != [0; PAGE]) {
            let is_padded = || memchr::memmem::find(page, &PADDING).is_some();
            match found.last_mut().filter(|last| last.range.end == address) {
                Some(last) => {
                    last.range.end += PAGE_SIZE;
                    last.padded = last.padded || is_padded();
                }
                None => found
                    .push(Allocation { range: address..address + PAGE_SIZE, padded: is_padded() }),
            }
        }
    }
    Ok(found)
}

fn whole_pages(range: Range<u64>) -> Range<u64> {
    range.start & !(PAGE_SIZE - 1)..range.end.next_multiple_of(PAGE_SIZE)
}

/// From a row of ELF notes.
fn build_id(data: &[u8]) -> Option<Vec<u8>> {
    const ALIGNMENT: usize = 4;
    let notes = NoteDataIterator { data, size: data.len(), offset: 0, ctx: (ALIGNMENT, ELF_64) };
    let mut notes = notes.map_while(Result::ok);
    Some(notes.find(|note| note.name == "GNU" && note.n_type == NT_GNU_BUILD_ID)?.desc.to_vec())
}
