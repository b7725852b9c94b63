//! The list of loaded modules, as /proc/modules has it.

use std::ops::Range;

pub struct Module<'a> {
    pub name: &'a str,
    /// From the start of its code, for its whole size. That includes its data, which lies elsewhere.
    pub extent: Range<u64>,
}

/// Leaves out the modules whose address is hidden.
pub fn parse(list: &str) -> impl Iterator<Item = Module<'_>> {
    list.lines().filter_map(parse_line)
}

fn parse_line(line: &str) -> Option<Module<'_>> {
    let words: Vec<_> = line.split_ascii_whitespace().collect();
    let [name, size, _references, _users, _state, start, ..] = words[..] else { return None };
    let start = u64::from_str_radix(start.strip_prefix("0x")?, 16).ok()?;
    let end = start.checked_add(size.parse().ok()?)?;
    (start != 0).then_some(Module { name, extent: start..end })
}
