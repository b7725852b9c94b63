//! Finding and copying the code of one module.

use super::kcore::{LiveKernel, is_blank};
use crate::linux::kallsyms::{self, Entry};
use crate::linux::ring::PAGE;
use ptslice_kernel::modules;
use ptslice_perf::code_notes::Function;
use ptslice_softpt::module::{Memory, Module, Symbol};
use ptslice_system::procfs::read_value;
use ptslice_text::parse_number;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

const PAGE_SIZE: u64 = PAGE as u64;
const INIT_TEXT: &str = ".init.text";

/// Addresses of whole pages.
pub type Pages = BTreeSet<u64>;

/// A module as it was at one moment.
pub struct ModuleCopy {
    pub functions: Vec<Function>,
    /// By address. The init code is among them while it runs.
    pub pages: BTreeMap<u64, Vec<u8>>,
    /// Present while its init code runs.
    pub initialising: Option<Module>,
}

impl Memory for &LiveKernel {
    fn bytes(&mut self, address: u64, length: usize) -> Option<Vec<u8>> {
        self.read(address..address.checked_add(length as u64)?).ok()
    }
}

/// Keeps the page that was read last. A module's names follow each other, and in the guest a system
/// call for each of them would add up to tenths of a second.
struct LastPage<'a> {
    kernel: &'a LiveKernel,
    page: Option<(u64, Vec<u8>)>,
}

impl Memory for LastPage<'_> {
    fn bytes(&mut self, address: u64, length: usize) -> Option<Vec<u8>> {
        let (start, offset) = (address & !(PAGE_SIZE - 1), (address % PAGE_SIZE) as usize);
        if length > PAGE - offset {
            return self.kernel.bytes(address, length);
        }
        if self.page.as_ref().is_none_or(|(kept, _)| *kept != start) {
            self.page = Some((start, self.kernel.bytes(start, PAGE)?));
        }
        Some(self.page.as_ref()?.1[offset..][..length].to_vec())
    }
}

impl ModuleCopy {
    /// `None` if the module is gone.
    pub fn take(kernel: &LiveKernel, name: &str) -> Option<Self> {
        // The init code and its symbols may be freed while they are read, but only once.
        let stable = (0..2).find_map(|_| Self::from_memory(kernel, name));
        stable.or_else(|| Self::from_kallsyms(kernel, name))
    }

    fn from_memory(mut kernel: &LiveKernel, name: &str) -> Option<Self> {
        let module = find(kernel, name)?;
        let functions = functions_of(kernel, &module)?;
        let pages = read(kernel, pages_of(&functions))?;
        if Module::at(&mut kernel, module.address)? != module {
            return None;
        }
        Some(Self { functions, pages, initialising: module.is_initialising().then_some(module) })
    }

    /// For a kernel that shuffles the fields of its structures. It leaves the init code out.
    fn from_kallsyms(kernel: &LiveKernel, name: &str) -> Option<Self> {
        let modules = std::fs::read_to_string("/proc/modules").ok()?;
        let start = modules::parse(&modules).find(|module| module.name == name)?.extent.start;
        let all = kallsyms::read().ok()?;
        let listed = all.dynamic_entries().filter(|entry| module_of(entry) == Some(name));
        let mut functions: Vec<_> = listed
            .map(|entry| Function { address: entry.address, size: 0, name: entry.name.into() })
            .collect();
        let ranges = ranges_of(&with_last_pages(kernel, pages_of(&functions)));
        let mut core = ranges.into_iter().find(|range| range.contains(&start))?;
        if let Some(init) = section_address(name, INIT_TEXT).filter(|&init| init > start) {
            core.end = core.end.min(init);
        }
        functions.retain(|function| (start..core.end).contains(&function.address));
        let pages = read(kernel, with_last_pages(kernel, pages_of(&functions)))?;
        Some(Self { functions, pages, initialising: None })
    }
}

/// The pages that a module keeps, once it is no longer as `initialising` was.
pub fn pages_after_init(mut kernel: &LiveKernel, initialising: &Module) -> Option<Pages> {
    match Module::at(&mut kernel, initialising.address) {
        Some(module) if module == *initialising => None,
        Some(module) => Some(pages_of(&functions_of(kernel, &module).unwrap_or_default())),
        None => Some(Pages::new()),
    }
}

/// The pages of each module in kallsyms.
pub fn listed_pages(kernel: &LiveKernel, entries: &[Entry]) -> BTreeMap<String, Pages> {
    let mut modules = BTreeMap::<&str, Pages>::new();
    let is_alike = |a: &Entry, b: &Entry| a.module == b.module && a.address ^ b.address < PAGE_SIZE;
    for neighbours in entries.chunk_by(is_alike) {
        if let Some(name) = neighbours.iter().find_map(module_of) {
            modules.entry(name).or_default().insert(neighbours[0].address & !(PAGE_SIZE - 1));
        }
    }
    modules.into_iter().map(|(name, pages)| (name.into(), with_last_pages(kernel, pages))).collect()
}

/// Joins the pages that follow each other.
pub fn ranges_of<'a>(pages: impl IntoIterator<Item = &'a u64>) -> Vec<Range<u64>> {
    let mut ranges: Vec<Range<u64>> = Vec::new();
    for &page in pages {
        match ranges.last_mut() {
            Some(last) if last.end == page => last.end += PAGE_SIZE,
            _ => ranges.push(page..page + PAGE_SIZE),
        }
    }
    ranges
}

pub fn pages_in(ranges: &[Range<u64>]) -> impl Iterator<Item = u64> {
    ranges.iter().flat_map(|range| range.clone().step_by(PAGE))
}

pub fn has_init_code(name: &str) -> bool {
    section_address(name, INIT_TEXT).is_some()
}

fn section_address(module: &str, section: &str) -> Option<u64> {
    parse_number(&read_value(format!("/sys/module/{module}/sections/{section}"))?)
}

pub fn find(mut kernel: &LiveKernel, name: &str) -> Option<Module> {
    let module = Module::at(&mut kernel, section_address(name, ".gnu.linkonce.this_module")?)?;
    (module.name == name).then_some(module)
}

/// The lines that kallsyms has for its functions and variables. Reading that file would take seconds.
pub fn as_in_kallsyms(kernel: &LiveKernel, module: &Module) -> Option<String> {
    let (area, mut memory) = (kernel.last_segment()?, LastPage { kernel, page: None });
    let functions = module.functions(&mut memory, area.clone())?;
    let variables = module.variables(&mut memory, area)?;
    let mut lines = String::new();
    for (kind, symbols) in [('t', functions), ('d', variables)] {
        for Symbol { address, name, .. } in symbols {
            lines += &format!("{address:016x} {kind} {name}\t[{}]\n", module.name);
        }
    }
    Some(lines)
}

fn functions_of(mut kernel: &LiveKernel, module: &Module) -> Option<Vec<Function>> {
    let area = kernel.last_segment()?;
    let symbols = module.functions(&mut kernel, area)?.into_iter();
    Some(symbols.map(|s| Function { address: s.address, size: s.size, name: s.name }).collect())
}

/// None unless the entry is a module's function.
fn module_of<'a>(entry: &Entry<'a>) -> Option<&'a str> {
    entry.module.filter(|name| is_module(name) && kallsyms::is_function(entry))
}

/// kallsyms names other owners of code as it does modules.
pub fn is_module(owner: &str) -> bool {
    owner != "bpf" && !owner.starts_with("__builtin__")
}

fn pages_of(functions: &[Function]) -> Pages {
    let pages = |function: &Function| {
        let end = function.address.saturating_add(function.size.max(1));
        (function.address & !(PAGE_SIZE - 1)..end).step_by(PAGE)
    };
    functions.iter().flat_map(pages).collect()
}

/// kallsyms has no sizes. A function that leaves no padding at its page's end goes on in the next.
fn with_last_pages(kernel: &LiveKernel, mut pages: Pages) -> Pages {
    const PADDING: u64 = 8;
    for range in ranges_of(&pages) {
        let is_full = |&end: &u64| kernel.read(end - PADDING..end).is_ok_and(|b| !is_blank(&b));
        pages.extend((range.end..).step_by(PAGE).take_while(is_full));
    }
    pages
}

fn read(kernel: &LiveKernel, pages: Pages) -> Option<BTreeMap<u64, Vec<u8>>> {
    pages.into_iter().map(|address| Some((address, kernel.page(address)?))).collect()
}
