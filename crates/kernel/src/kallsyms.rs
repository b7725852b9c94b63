//! The kernel's symbols. The list is 10 MB of text and a trace needs a thousandth of it, so the
//! core kernel's part, which is sorted, is searched where it lies.

use crate::symbols::{Definition, Symbol, SymbolTable};
use std::ops::Deref;
use std::sync::OnceLock;

/// The text of /proc/kallsyms, in a buffer or a mapped file.
#[derive(Default)]
pub struct Kallsyms<Text = Vec<u8>> {
    text: Text,
    /// Where the sorted part ends and the modules' part begins.
    sorted_end: usize,
    rest: OnceLock<SymbolTable>,
}

/// One line of the list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub address: u64,
    /// The letter that `nm` would give it.
    pub kind: char,
    pub name: &'a str,
    pub module: Option<&'a str>,
}

impl<'a> Entry<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        Self::of_line(str::from_utf8(line).ok()?)
    }

    /// All but the symbols of the padding before each function, which are a third of the list.
    pub fn without_padding(text: &'a str) -> impl Iterator<Item = Self> {
        const NAME_AT: usize = "ffffffff81000000 T ".len();
        let is_padding =
            |line: &&str| line.get(NAME_AT..).is_some_and(|it| it.starts_with("__pfx_"));
        text.lines().filter(move |line| !is_padding(line)).filter_map(Self::of_line)
    }

    fn of_line(line: &'a str) -> Option<Self> {
        let mut words = line.split_ascii_whitespace();
        Some(Self {
            address: u64::from_str_radix(words.next()?, 16).ok()?,
            kind: words.next()?.parse().ok()?,
            name: words.next()?,
            module: words.next().map(|module| module.trim_matches(['[', ']'])),
        })
    }

    pub fn is_code(&self) -> bool {
        matches!(self.kind, 't' | 'T' | 'w' | 'W')
    }
}

struct Line<'a> {
    start: usize,
    /// The start of the next line.
    end: usize,
    text: &'a [u8],
}

impl Line<'_> {
    /// Each search reads some twenty addresses, so this takes no branch on a digit.
    fn address(&self) -> u64 {
        let value = |digit: &u8| (digit & 0xf) + 9 * (digit >> 6);
        if let Some((digits, [b' ', ..])) = self.text.split_first_chunk::<16>()
            && digits.iter().fold(true, |all, &digit| all & (digit > b' '))
        {
            let pair = |at: usize| value(&digits[2 * at]) << 4 | value(&digits[2 * at + 1]);
            return u64::from_be_bytes(std::array::from_fn(pair));
        }
        let digits = self.text.iter().take_while(|&&byte| byte > b' ');
        digits.fold(0, |address, digit| address << 4 | u64::from(value(digit)))
    }
}

fn entries_in(text: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    text.split(|&byte| byte == b'\n').filter_map(Entry::parse)
}

impl<Text: Deref<Target = [u8]>> Kallsyms<Text> {
    pub fn new(text: Text) -> Self {
        const PROBES: usize = 64;
        let mut list = Self { sorted_end: text.len(), text, rest: OnceLock::new() };
        list.sorted_end = list.bisect(|line| !line.text.contains(&b'['));
        let probes =
            (0..PROBES).map(|probe| list.line_at(list.sorted_end * probe / PROBES).address());
        if !probes.is_sorted() {
            list.sorted_end = 0;
        }
        list
    }

    pub fn text(&self) -> &[u8] {
        &self.text
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        entries_in(&self.text)
    }

    /// The symbols of modules, BPF programs and trampolines, which follow the kernel's own.
    pub fn dynamic_entries(&self) -> impl Iterator<Item = Entry<'_>> {
        entries_in(&self.text[self.sorted_end..]).filter(|entry| entry.module.is_some())
    }

    /// The function at an address.
    pub fn find(&self, address: u64) -> Option<Symbol<'_>> {
        let after = self.bisect(|line| line.address() <= address);
        if after == self.sorted_end {
            return self.rest().find(address).or_else(|| self.sorted_before(after, address));
        }
        self.sorted_before(after, address).or_else(|| self.rest().find(address))
    }

    fn sorted_before(&self, after: usize, address: u64) -> Option<Symbol<'_>> {
        /// Nothing says where the last symbol ends.
        const LAST_SIZE: u64 = 4096;
        let line_before = |start: usize| Some(self.line_at(start.checked_sub(1)?));
        let start = line_before(after)?.address();
        let lines = std::iter::successors(line_before(after), |line| line_before(line.start));
        let aliases = lines.take_while(|line| line.address() == start);
        let aliases = aliases.filter_map(|line| Entry::parse(line.text));
        let mut names: Vec<_> = aliases.filter(Entry::is_code).map(|alias| alias.name).collect();
        names.reverse();
        let next = (after < self.sorted_end).then(|| self.line_at(after).address());
        let range = start..next.unwrap_or(start.saturating_add(LAST_SIZE));
        let is_function = !names.is_empty() && !matches!(names[..], ["_etext" | "_einittext"]);
        (is_function && range.contains(&address)).then_some(Symbol { range, names, module: None })
    }

    /// Of the first symbol with this name.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        let hits = memchr::memmem::find_iter(&self.text, name);
        let mut entries = hits.filter_map(|hit| Entry::parse(self.line_at(hit).text));
        Some(entries.find(|entry| entry.name == name)?.address)
    }

    fn rest(&self) -> &SymbolTable {
        self.rest.get_or_init(|| {
            let functions = entries_in(&self.text[self.sorted_end..]).filter(Entry::is_code);
            SymbolTable::new(functions.map(|Entry { address, name, module, .. }| Definition {
                address,
                size: 0,
                name,
                module,
            }))
        })
    }

    /// The start of the first line of the sorted part that is not before what we seek.
    fn bisect(&self, is_before: impl Fn(&Line<'_>) -> bool) -> usize {
        let (mut low, mut high) = (0, self.sorted_end);
        while low < high {
            let line = self.line_at(low.midpoint(high));
            if is_before(&line) { low = line.end } else { high = line.start }
        }
        low.min(self.sorted_end)
    }

    fn line_at(&self, offset: usize) -> Line<'_> {
        let start = memchr::memrchr(b'\n', &self.text[..offset]).map_or(0, |newline| newline + 1);
        let rest = &self.text[start..];
        let length = memchr::memchr(b'\n', rest).unwrap_or(rest.len());
        Line { start, end: start + length + 1, text: &rest[..length] }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorted_and_shuffled_lists_give_the_same_symbols() {
        let lines = ["1000 T first", "1000 t alias", "1040 T second", "1080 D data", "2000 T last"];
        let modules = "9040 t later\t[mod]\n9000 t earlier\t[mod]\n";
        for order in [[0, 1, 2, 3, 4], [4, 2, 0, 1, 3]] {
            let text = order.map(|index| format!("{}\n", lines[index])).concat() + modules;
            let list = Kallsyms::new(text.into_bytes());
            let first = list.find(0x103f).unwrap();
            assert_eq!((first.range, first.names), (0x1000..0x1040, vec!["first", "alias"]));
            assert_eq!(list.find(0xfff), None);
            let in_module = list.find(0x9010).unwrap();
            assert_eq!((in_module.names[0], in_module.module), ("earlier", Some("mod")));
            assert_eq!(list.address_of("last"), Some(0x2000));
        }
    }
}
