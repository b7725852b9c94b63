//! The kernel's symbols, of data as well as of code.

use super::table::{ByName, Name};
use arcstr::ArcStr;
use ptslice_kernel::kallsyms::Entry;
use std::fmt;
use std::ops::Range;

/// No variable is taken to reach further. Beyond lie strings and tables without a name.
const MAX_SIZE: u64 = 1 << 16;

/// An address by its symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SymbolAt<'a> {
    pub name: &'a str,
    pub offset: u64,
}

impl fmt::Display for SymbolAt<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.offset {
            0 => write!(out, "{}", self.name),
            offset => write!(out, "{}+{offset:#x}", self.name),
        }
    }
}

pub(super) struct Symbol {
    pub address: u64,
    pub name: Name,
    pub module: Option<Name>,
}

#[derive(Default)]
pub(super) struct Symbols {
    /// In order of address.
    all: Vec<Symbol>,
    /// Their addresses alone, which are searched for each pointer that a replay sees.
    starts: Vec<u64>,
    /// `None` for a name that several symbols have.
    addresses: ByName<Option<u64>>,
}

impl Symbols {
    pub fn parse(kallsyms: &[u8]) -> Self {
        let text = ArcStr::from(String::from_utf8_lossy(kallsyms));
        let symbol = |Entry { address, name, module, .. }| Symbol {
            address,
            name: text.substr_from(name),
            module: module.map(|module| text.substr_from(module)),
        };
        let mut all: Vec<_> = Entry::without_padding(&text).map(symbol).collect();
        all.sort_by_key(|symbol| symbol.address);
        let mut addresses = ByName::with_capacity_and_hasher(all.len(), Default::default());
        for Symbol { address, name, .. } in &all {
            let known = addresses.entry(name.clone()).or_insert(Some(*address));
            if *known != Some(*address) {
                *known = None;
            }
        }
        Self { starts: all.iter().map(|symbol| symbol.address).collect(), all, addresses }
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    /// Of the only symbol with this name.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        *self.addresses.get(name)?
    }

    /// The indices of the symbols that start last at or before an address. There are none if the
    /// address may lie outside their image.
    pub fn find(&self, address: u64) -> Range<usize> {
        // Most are of the heap or a stack, which lie below.
        if self.starts.first().is_some_and(|&first| address < first) {
            return 0..0;
        }
        let end = self.starts.partition_point(|&start| start <= address);
        let Some(last) = self.all[..end].last() else { return 0..0 };
        let is_followed = self.all.get(end).is_some_and(|next| next.module == last.module);
        let reach = if is_followed { MAX_SIZE } else { 1 };
        if address - last.address >= reach {
            return 0..0;
        }
        let aliases = self.starts[..end].iter().rev().take_while(|&&start| start == last.address);
        end - aliases.count()..end
    }

    pub fn get(&self, indices: Range<usize>) -> &[Symbol] {
        &self.all[indices]
    }

    /// Of several names, the linker's marks for sections are the last choice.
    pub fn at(&self, address: u64) -> Option<SymbolAt<'_>> {
        let rank = |symbol: &&Symbol| (symbol.name.starts_with('_'), symbol.name.len());
        let symbol = self.get(self.find(address)).iter().min_by_key(rank)?;
        Some(SymbolAt { name: &symbol.name, offset: address - symbol.address })
    }
}
