//! Finding out where the kernel's code lies.

use super::kcore::LiveKernel;
use super::module::{self, Pages};
use super::watch::Watch;
use crate::linux::kallsyms::{self, Entry, Kallsyms};
use crate::linux::ring::PAGE;
use anyhow::Result;
use std::collections::BTreeMap;
use std::ops::Range;

const PAGE_SIZE: u64 = PAGE as u64;
/// More padding than lies between two functions, and than data is likely to hold.
const PADDING: [u8; 32] = [0xcc; 32];
/// The area fills from the bottom, after a random offset of up to 4 MB and aligned to 2 MB.
const WIDEST_HOLE: u64 = 7 << 20;

/// The addresses that take a search through all the core kernel's symbols.
#[derive(Clone, Copy)]
pub struct Landmarks {
    /// The name of the symbol at `text_start`.
    pub first: &'static str,
    pub text_start: u64,
    pub text_end: u64,
    pub module_list: Option<u64>,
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

/// The code outside the core kernel.
pub struct Survey {
    pub ranges: Vec<Range<u64>>,
    pub module_pages: BTreeMap<String, Pages>,
    /// Of the pages that are no module's.
    pub watch: Watch,
}

impl Survey {
    pub fn take(kernel: &LiveKernel, kallsyms: &Kallsyms, text_end: u64) -> Result<Self> {
        let symbols: Vec<_> = kallsyms.dynamic_entries().collect();
        let ranges = dynamic_code(kernel, &symbols, text_end)?;
        let module_pages = module::listed_pages(kernel, &symbols);
        let in_modules: Pages = module_pages.values().flatten().copied().collect();
        let others = module::pages_in(&ranges).filter(|page| !in_modules.contains(page));
        let watch = Watch::new(kernel, others);
        Ok(Self { ranges, module_pages, watch })
    }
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

pub fn whole_pages(range: Range<u64>) -> Range<u64> {
    range.start & !(PAGE_SIZE - 1)..range.end.next_multiple_of(PAGE_SIZE)
}
