//! The running kernel's symbols. The text is searched, not parsed: a run needs few of them.

use super::rights::{self, sysctl};
use super::suggestion;
use crate::exit::Unsupported;
use anyhow::{Context, Result};
use memchr::memmem;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;

const PATH: &str = "/proc/kallsyms";

pub struct Kallsyms(String);

#[derive(Clone, Copy, Debug)]
pub struct Symbol<'a> {
    pub address: u64,
    /// The letter that `nm` would give it.
    pub kind: char,
    pub name: &'a str,
}

impl Symbol<'_> {
    pub fn is_function(&self) -> bool {
        "tTwW".contains(self.kind) && !self.name.starts_with("__pfx_")
    }
}

impl Kallsyms {
    /// Fails, with the cure, where the kernel hides the addresses from us.
    pub fn check() -> Result<(), Unsupported> {
        let file = std::fs::File::open(PATH).map_err(|error| {
            Unsupported(format!("can't read {PATH}: {error}\n  the kernel needs CONFIG_KALLSYMS=y"))
        })?;
        let lines = BufReader::new(file).lines().map_while(Result::ok);
        // Older kernels begin with per-CPU offsets, which start at 0 for anyone.
        if lines.take(16).any(|line| parse(&line).is_some_and(|symbol| symbol.address != 0)) {
            return Ok(());
        }
        Err(Unsupported(match sysctl("kptr_restrict") {
            Some(2..) => "kernel.kptr_restrict is 2, which hides kernel addresses even from \
                          root\n  allow it: sudo sysctl kernel.kptr_restrict=1"
                .into(),
            _ => format!(
                "{PATH} hides its addresses from this user\n{}\n  or allow it: sudo sysctl \
                 kernel.kptr_restrict=0 kernel.perf_event_paranoid=-1",
                rights::as_root()
            ),
        }))
    }

    pub fn read() -> Result<Self> {
        Self::check()?;
        let mut text = String::with_capacity(16 << 20);
        let read = std::fs::File::open(PATH).and_then(|mut file| file.read_to_string(&mut text));
        read.with_context(|| format!("can't read {PATH}"))?;
        Ok(Self(text))
    }

    #[cfg(test)]
    pub fn from_text(text: &str) -> Self {
        Self(text.to_owned())
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    pub fn symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.0.lines().filter_map(parse)
    }

    /// The symbols of modules, BPF programs and trampolines, which follow the kernel's own.
    pub fn dynamic_symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        let first = memchr::memchr(b'\t', self.0.as_bytes()).unwrap_or(self.0.len());
        self.0[self.line_start(first)..].lines().filter_map(parse)
    }

    /// The first symbol of this name.
    pub fn find(&self, name: &str) -> Option<u64> {
        let needle = format!(" {name}");
        memmem::find_iter(self.0.as_bytes(), &needle).find_map(|at| {
            let symbol = parse(self.0[self.line_start(at)..].lines().next()?)?;
            (symbol.name == name).then_some(symbol.address)
        })
    }

    /// Like [`Self::find`], with an error that suggests a similar name.
    pub fn address_of(&self, name: &str) -> Result<u64> {
        self.find(name).with_context(|| {
            let names = || self.symbols().map(|symbol| symbol.name);
            // The compiler renames what it has specialised: `name.isra.0`.
            let advice = match names().find(|other| other.split('.').next() == Some(name)) {
                Some(renamed) => format!("; did you mean {renamed}?"),
                None => suggestion(name, names().filter(|n| n.len().abs_diff(name.len()) <= 2)),
            };
            format!("the kernel has no symbol {name}{advice}")
        })
    }

    /// From a symbol to the next one.
    pub fn extent_of(&self, name: &str) -> Result<Range<u64>> {
        let start = self.address_of(name)?;
        let end = self.symbols().map(|symbol| symbol.address).filter(|&at| at > start).min();
        Ok(start..end.unwrap_or(start | 0xfff))
    }

    fn line_start(&self, at: usize) -> usize {
        memchr::memrchr(b'\n', &self.0.as_bytes()[..at]).map_or(0, |newline| newline + 1)
    }
}

fn parse(line: &str) -> Option<Symbol<'_>> {
    let mut words = line.split_ascii_whitespace();
    let address = u64::from_str_radix(words.next()?, 16).ok()?;
    Some(Symbol { address, kind: words.next()?.chars().next()?, name: words.next()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_whole_and_extend_to_the_next_address() {
        let kallsyms = Kallsyms::from_text(
            "1000 T vfs_readv\n1100 T vfs_read\n1100 t alias\n1180 t walk.isra.0\n9000 t f\t[m]\n",
        );
        assert_eq!(kallsyms.extent_of("vfs_read").unwrap(), 0x1100..0x1180);
        assert_eq!(kallsyms.find("f"), Some(0x9000));
        assert_eq!(kallsyms.dynamic_symbols().map(|s| s.name).collect::<Vec<_>>(), ["f"]);
        let error = |name| kallsyms.address_of(name).unwrap_err().to_string();
        assert!(error("walk").ends_with("did you mean walk.isra.0?"));
        assert!(error("vfs_raed").ends_with("did you mean vfs_read?"));
    }
}
