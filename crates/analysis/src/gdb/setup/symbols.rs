//! The names of the traced kernel and of what else ran, by address.

use ptslice_decoder::{Block, Trace};
use ptslice_kernel::kallsyms::Entry;
use std::collections::BTreeMap;

/// Nothing tells where the last symbol before a hole ends.
const MAX_SIZE: u64 = 1 << 16;

/// The kernel has these for each export. They are a fifth of its symbols, and no variables.
const EXPORT_RECORDS: [&str; 4] = ["__ksymtab_", "__kstrtab", "__flags_", "__crc_"];

pub struct Symbol<'a> {
    pub name: &'a str,
    pub module: Option<&'a str>,
    pub address: u64,
    /// 0 for an alias, so that gdb calls a function what the other views call it.
    pub size: u64,
    pub is_code: bool,
}

impl Symbol<'_> {
    /// As Rust and C++ do it.
    pub fn is_mangled(&self) -> bool {
        self.name.starts_with("_R") || self.name.starts_with("_Z")
    }

    fn is_export_record(&self) -> bool {
        !self.is_code && EXPORT_RECORDS.iter().any(|prefix| self.name.starts_with(prefix))
    }
}

/// In order of address. kallsyms lacks what is gone by the end, such as a module's init code.
pub fn all<'a>(kallsyms: &'a str, trace: &Trace, ran: &'a BTreeMap<u64, Block>) -> Vec<Symbol<'a>> {
    let named = ran.values().filter(|block| trace.symbol(block.view, block.address).is_some());
    let executed = named.map(|block| Entry {
        address: block.symbol_start,
        kind: 't',
        name: &block.symbol.name,
        module: block.symbol.module.as_deref(),
    });
    let mut entries: Vec<_> = executed.chain(Entry::without_padding(kallsyms)).collect();
    entries.sort_by_key(|entry| entry.address);

    let mut symbols = Vec::with_capacity(entries.len());
    let mut groups = entries.chunk_by(|a, b| a.address == b.address).peekable();
    while let Some([first, aliases @ ..]) = groups.next() {
        let end = groups.peek().map_or(u64::MAX, |next| next[0].address);
        let symbol = |&Entry { name, module, address, .. }: &Entry<'a>, size| Symbol {
            name,
            module,
            address,
            size,
            is_code: first.is_code(),
        };
        symbols.push(symbol(first, MAX_SIZE.min(end - first.address)));
        symbols.extend(aliases.iter().filter(|it| it.name != first.name).map(|it| symbol(it, 0)));
    }
    symbols.retain(|symbol| !symbol.is_export_record());
    symbols
}
