//! Finding the function at an address.

use std::ops::Range;

/// A stretch of code and every name that its start has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol<'a> {
    pub range: Range<u64>,
    pub names: Vec<&'a str>,
    pub module: Option<&'a str>,
}

/// One name of a symbol, as a file lists it.
pub struct Definition<'a> {
    pub address: u64,
    /// With 0, the symbol reaches to the next.
    pub size: u64,
    pub name: &'a str,
    pub module: Option<&'a str>,
}

#[derive(Clone, Default)]
pub struct SymbolTable(Vec<Entry>);

#[derive(Clone)]
struct Entry {
    address: u64,
    size: u64,
    name: Box<str>,
    module: Option<Box<str>>,
}

impl SymbolTable {
    pub fn new<'a>(symbols: impl Iterator<Item = Definition<'a>>) -> Self {
        let entry = |Definition { address, size, name, module }| Entry {
            address,
            size,
            name: name.into(),
            module: module.map(Into::into),
        };
        let mut entries: Vec<_> = symbols.map(entry).collect();
        entries.sort_by_key(|entry| entry.address);
        Self(entries)
    }

    pub fn find(&self, address: u64) -> Option<Symbol<'_>> {
        let after = self.0.partition_point(|entry| entry.address <= address);
        let start = self.0[..after].last()?.address;
        let aliases = &self.0[self.0.partition_point(|entry| entry.address < start)..after];
        let size = aliases.iter().map(|alias| alias.size).max().filter(|&size| size != 0);
        let end = size.map_or(u64::MAX, |size| start.saturating_add(size));
        let range = start..end.min(self.start_after(address));
        let names = aliases.iter().map(|alias| &*alias.name).collect();
        range.contains(&address).then(|| Symbol {
            range,
            names,
            module: aliases[0].module.as_deref(),
        })
    }

    pub fn start_after(&self, address: u64) -> u64 {
        let after = self.0.partition_point(|entry| entry.address <= address);
        self.0.get(after).map_or(u64::MAX, |entry| entry.address)
    }
}
