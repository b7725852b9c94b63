//! The kernel's symbols. The list is 10 MB of text and a trace needs a thousandth of it, so the
//! core kernel's part, which is sorted, is searched where it lies.

use super::symbols::{Symbol, SymbolTable};
use crate::bytes::Bytes;
use std::sync::OnceLock;

#[derive(Default)]
pub(crate) struct Kallsyms {
    text: Bytes,
    /// Where the sorted part ends and the modules' part begins.
    sorted_end: usize,
    rest: OnceLock<SymbolTable>,
}

struct Line<'a> {
    start: usize,
    /// The start of the next line.
    end: usize,
    text: &'a [u8],
}

impl<'a> Line<'a> {
    fn address(&self) -> u64 {
        let digits = self.text.iter().map_while(|&byte| char::from(byte).to_digit(16));
        digits.fold(0, |address, digit| address << 4 | u64::from(digit))
    }

    /// The name and the module, if the symbol marks code.
    fn function(&self) -> Option<(&'a str, Option<&'a str>)> {
        let mut words = str::from_utf8(self.text).ok()?.split_ascii_whitespace().skip(1);
        let (kind, name) = (words.next()?, words.next()?);
        let module = words.next().map(|module| module.trim_matches(['[', ']']));
        matches!(kind, "t" | "T" | "w" | "W").then_some((name, module))
    }
}

impl Kallsyms {
    pub fn new(text: Bytes) -> Self {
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
        let mut names: Vec<_> = aliases.filter_map(|line| Some(line.function()?.0)).collect();
        names.reverse();
        let next = (after < self.sorted_end).then(|| self.line_at(after).address());
        let range = start..next.unwrap_or(start.saturating_add(LAST_SIZE));
        let is_function = !names.is_empty() && !matches!(names[..], ["_etext" | "_einittext"]);
        (is_function && range.contains(&address)).then_some(Symbol { range, names, module: None })
    }

    pub fn address_of(&self, name: &str) -> Option<u64> {
        let hits = memchr::memmem::find_iter(&self.text, name).map(|hit| self.line_at(hit));
        let is_it = |line: &Line<'_>| {
            line.text.split(u8::is_ascii_whitespace).nth(2) == Some(name.as_bytes())
        };
        hits.filter(is_it).map(|line| line.address()).next()
    }

    fn rest(&self) -> &SymbolTable {
        self.rest.get_or_init(|| {
            let lines = self.text[self.sorted_end..].split(|&byte| byte == b'\n');
            SymbolTable::new(lines.map(|text| Line { start: 0, end: 0, text }).filter_map(|line| {
                line.function().map(|(name, module)| (line.address(), 0, name, module))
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
            let list = Kallsyms::new(text.into_bytes().into());
            let first = list.find(0x103f).unwrap();
            assert_eq!((first.range, first.names), (0x1000..0x1040, vec!["first", "alias"]));
            assert_eq!(list.find(0xfff), None);
            let in_module = list.find(0x9010).unwrap();
            assert_eq!((in_module.names[0], in_module.module), ("earlier", Some("mod")));
            assert_eq!(list.address_of("last"), Some(0x2000));
        }
    }
}
