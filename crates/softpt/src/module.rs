//! A module's symbols, read from Linux's memory. kallsyms has those of its init code only for the
//! moment in which that runs, and takes far longer than that to read.

use std::ops::Range;

/// Where `struct module` has its link in the list of modules, and its name.
const LIST_OFFSET: u64 = 8;
const NAME_OFFSET: u64 = 24;
const NAME_SIZE: usize = 56;
/// More than the whole of `struct module`, in words.
const MAX_WORDS: u64 = 512;
const ELF_SYMBOL_SIZE: usize = 24;
const MAX_SYMBOLS: u64 = 1 << 20;
const MAX_SYMBOL_NAME: usize = 512;
const MAX_MODULES: usize = 4096;

/// The kernel's memory.
pub trait Memory {
    /// `None` if any of the bytes can't be read.
    fn bytes(&mut self, address: u64, length: usize) -> Option<Vec<u8>>;
}

/// Two values are equal while the same module is in the same phase.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    pub name: String,
    /// Of its `struct module`.
    pub address: u64,
    /// Of the `struct mod_kallsyms` in use. That lies among the init data until the init code has run.
    table: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    pub address: u64,
    pub size: u64,
    pub name: String,
}

impl Module {
    /// The module whose `struct module` lies at an address.
    pub fn at(memory: &mut impl Memory, address: u64) -> Option<Self> {
        let name = text(&memory.bytes(address.checked_add(NAME_OFFSET)?, NAME_SIZE)?);
        Some(Self { name, address, table: find_table(memory, address)? })
    }

    /// All modules. `head` is the address of the kernel's variable `modules`.
    pub fn all(memory: &mut impl Memory, head: u64) -> Vec<Self> {
        let (mut modules, mut link) = (Vec::new(), head);
        for _ in 0..MAX_MODULES {
            match words(memory, link) {
                Some([next]) if next != head => link = next,
                _ => break,
            }
            modules.extend(Self::at(memory, link.wrapping_sub(LIST_OFFSET)));
        }
        modules
    }

    /// Whether its init code is still there.
    pub fn is_initialising(&self) -> bool {
        self.table.wrapping_sub(self.address) >= 8 * MAX_WORDS
    }

    /// The functions that lie at least partly in a range, in the order of kallsyms.
    pub fn functions(&self, memory: &mut impl Memory, within: Range<u64>) -> Option<Vec<Symbol>> {
        self.symbols(memory, within, b"tw")
    }

    /// Likewise its variables and constants, if the kernel keeps their names.
    pub fn variables(&self, memory: &mut impl Memory, within: Range<u64>) -> Option<Vec<Symbol>> {
        self.symbols(memory, within, b"bdr")
    }

    /// `kinds` are the letters that kallsyms has for them.
    fn symbols(
        &self,
        memory: &mut impl Memory,
        within: Range<u64>,
        kinds: &[u8],
    ) -> Option<Vec<Symbol>> {
        let [symbols, count, strings, types] = words(memory, self.table)?;
        let count = count & u64::from(u32::MAX);
        if count > MAX_SYMBOLS {
            return None;
        }
        let symbols = memory.bytes(symbols, count as usize * ELF_SYMBOL_SIZE)?;
        let types = memory.bytes(types, count as usize)?;
        let mut found = Vec::new();
        for (symbol, kind) in symbols.as_chunks::<ELF_SYMBOL_SIZE>().0.iter().zip(types) {
            let [head, address, size] = to_words(symbol);
            let end = address.saturating_add(size.max(1));
            if !kinds.contains(&kind) || end <= within.start || within.end <= address {
                continue;
            }
            let name = string(memory, strings.wrapping_add(head & u64::from(u32::MAX)))?;
            // Sections have no name, and kallsyms hides the assembler's own labels.
            if !name.is_empty() && !name.starts_with(".L") && !name.starts_with('$') {
                found.push(Symbol { address, size, name });
            }
        }
        Some(found)
    }
}

/// The place of the field `kallsyms` depends on the kernel's options. But `core_kallsyms` follows
/// it, and that is known by its strings, which start just where its symbols end.
fn find_table(memory: &mut impl Memory, module: u64) -> Option<u64> {
    const STEP: u64 = 32;
    let mut fields = Vec::new();
    for word in (0..MAX_WORDS).step_by(STEP as usize) {
        let more = words::<{ STEP as usize }>(memory, module.checked_add(8 * word)?)?;
        let unseen = fields.len().saturating_sub(3);
        fields.extend(more);
        for &[table, symbols, count, strings] in fields[unseen..].array_windows() {
            let size = (count & u64::from(u32::MAX)) * ELF_SYMBOL_SIZE as u64;
            if size > 0 && symbols != 0 && symbols.checked_add(size) == Some(strings) {
                return Some(table);
            }
        }
    }
    None
}

fn words<const N: usize>(memory: &mut impl Memory, address: u64) -> Option<[u64; N]> {
    Some(to_words(&memory.bytes(address, 8 * N)?))
}

fn to_words<const N: usize>(bytes: &[u8]) -> [u64; N] {
    std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index]))
}

/// Reads in aligned pieces, since the page after a string may be missing.
fn string(memory: &mut impl Memory, address: u64) -> Option<String> {
    const PIECE: u64 = 64;
    let mut bytes = Vec::new();
    while !bytes.contains(&0) && bytes.len() < MAX_SYMBOL_NAME {
        let next = address.checked_add(bytes.len() as u64)?;
        bytes.extend(memory.bytes(next, (PIECE - next % PIECE) as usize)?);
    }
    Some(text(&bytes))
}

/// Up to the first NUL, and only with characters that JSON needs no escape for.
fn text(bytes: &[u8]) -> String {
    let plain = |&byte: &u8| match byte {
        b'"' | b'\\' | ..b' ' | 0x7f.. => '?',
        _ => char::from(byte),
    };
    bytes.iter().take_while(|&&byte| byte != 0).map(plain).collect()
}

#[cfg(test)]
pub mod fake {
    use crate::machine::Machine;
    use crate::machine::fake::Fake;

    pub const LIST_HEAD: u64 = 0x100;

    /// Makes one module the whole list, with these functions' addresses, sizes and names.
    pub fn load(machine: &mut Fake, name: &str, functions: &[(u64, u64, &str)]) {
        let (module, symbols, types) = (0x1000, 0x2000, 0x3000);
        let (table, count) = (module + 0x2f8, functions.len() as u64);
        let strings = symbols + 24 * count;
        let mut put = |address, words: &[u64]| {
            let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
            machine.write_physical(address, &bytes);
        };
        put(LIST_HEAD, &[module + 8]);
        put(module, &[0, LIST_HEAD, LIST_HEAD, 0]);
        put(table - 8, &[table, symbols, count, strings, types]);
        for (index, &(address, size, _)) in (0..).zip(functions) {
            put(symbols + 24 * index, &[100 * index, address, size]);
        }
        for (index, (.., name)) in (0..).zip(functions) {
            machine.write_physical(strings + 100 * index, format!("{name}\0").as_bytes());
            machine.write_physical(types + index, b"t");
        }
        machine.write_physical(module + 24, name.as_bytes());
    }
}
