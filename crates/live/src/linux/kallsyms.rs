//! Reading the running kernel's symbols, with errors that name a cure.

use super::read_ahead;
use super::rights::{self, sysctl};
use anyhow::{Context, Result};
use nix::sys::statfs::{PROC_SUPER_MAGIC, statfs};
pub use ptslice_kernel::kallsyms::Entry;
use ptslice_perf::bytes::Bytes;
use ptslice_system::Unsupported;
use ptslice_text::suggestion;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;

pub type Kallsyms = ptslice_kernel::kallsyms::Kallsyms<Bytes>;

const PATH: &str = "/proc/kallsyms";

/// Fails where the kernel hides the addresses from us.
pub fn check() -> Result<(), Unsupported> {
    let file = File::open(PATH).map_err(|error| {
        Unsupported(format!("can't read {PATH}: {error}\n  the kernel needs CONFIG_KALLSYMS=y"))
    })?;
    let lines = BufReader::new(file).split(b'\n').map_while(Result::ok);
    // Older kernels begin with per-CPU offsets, which start at 0 for anyone.
    if lines.take(16).any(|line| Entry::parse(&line).is_some_and(|entry| entry.address != 0)) {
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

pub fn read() -> Result<Kallsyms> {
    check()?;
    // A file that someone has mounted over it has the last word.
    if statfs(PATH).is_ok_and(|found| found.filesystem_type() == PROC_SUPER_MAGIC)
        && let Some(text) = read_ahead::finish()
    {
        return Ok(Kallsyms::new(text));
    }
    let mut text = Vec::with_capacity(16 << 20);
    let read = File::open(PATH).and_then(|mut file| file.read_to_end(&mut text));
    read.with_context(|| format!("can't read {PATH}"))?;
    Ok(Kallsyms::new(text.into()))
}

/// The padding before a function has a symbol too, which is not one.
pub fn is_function(entry: &Entry<'_>) -> bool {
    entry.is_code() && !entry.name.starts_with("__pfx_")
}

/// The address of a symbol, or an error that suggests a similar name.
pub fn require(symbols: &Kallsyms, name: &str) -> Result<u64> {
    symbols.address_of(name).with_context(|| {
        let names = || symbols.entries().map(|entry| entry.name);
        // The compiler renames what it has specialised: `name.isra.0`.
        let advice = match names().find(|other| other.split('.').next() == Some(name)) {
            Some(renamed) => format!("; did you mean {renamed}?"),
            None => suggestion(name, names().filter(|n| n.len().abs_diff(name.len()) <= 2)),
        };
        format!("the kernel has no symbol {name}{advice}")
    })
}

/// From a symbol to the next one.
pub fn extent_of(symbols: &Kallsyms, name: &str) -> Result<Range<u64>> {
    let start = require(symbols, name)?;
    let end = symbols.entries().map(|entry| entry.address).filter(|&at| at > start).min();
    Ok(start..end.unwrap_or(start | 0xfff))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_whole_and_extend_to_the_next_address() {
        let text = "1000 T vfs_readv\n1100 T vfs_read\n1100 t alias\n1180 t walk.isra.0\n";
        let symbols = Kallsyms::new(text.as_bytes().to_vec().into());
        assert_eq!(extent_of(&symbols, "vfs_read").unwrap(), 0x1100..0x1180);
        let error = |name| require(&symbols, name).unwrap_err().to_string();
        assert!(error("walk").ends_with("did you mean walk.isra.0?"));
        assert!(error("vfs_raed").ends_with("did you mean vfs_read?"));
    }
}
