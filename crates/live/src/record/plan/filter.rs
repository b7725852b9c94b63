//! Address filters, from `--filter` to the text that the kernel takes.

use super::program;
use super::spec::Function;
use crate::linux::kallsyms::{self, Kallsyms};
use crate::linux::pmu::Pmu;
use crate::linux::target::Tasks;
use crate::record::settings::TraceSettings;
use anyhow::{Context, Result, anyhow, ensure};
use ptslice_system::Unsupported;
use std::ops::Range;
use std::path::PathBuf;

const KERNEL_START: u64 = 1 << 63;

pub fn resolve(settings: &TraceSettings, pmu: &Pmu, tasks: &Tasks) -> Result<Option<String>> {
    if settings.filters.is_empty() {
        return Ok(None);
    }
    let available = pmu.cap("num_address_ranges") * pmu.cap("ip_filtering");
    ensure!(
        settings.filters.len() as u64 <= available,
        Unsupported(format!(
            "this CPU has {available} address filters, not {}\n  give fewer, or one wider range",
            settings.filters.len()
        ))
    );
    let mut symbols = None;
    let mut filters = Vec::new();
    for text in &settings.filters {
        let filter = find_code(text, &mut symbols).and_then(|code| code.filter(settings, tasks));
        filters.push(filter.with_context(|| format!("--filter {text}"))?);
    }
    Ok(Some(filters.join(",")))
}

/// Kernel addresses, or offsets in a file.
struct Code {
    range: Range<u64>,
    file: Option<PathBuf>,
}

/// Reading the kernel's symbols is slow, so `symbols` keeps them for the next filter.
fn find_code(text: &str, symbols: &mut Option<Kallsyms>) -> Result<Code> {
    if let Some(range) = parse_range(text) {
        return Ok(Code { range, file: None });
    }
    let Function { file, name } = text.parse().map_err(|_| anyhow!(EXPECTED))?;
    if let Some(file) = file {
        let path = program::locate(&file)?;
        return Ok(Code { range: program::extent_of(&path, &name)?, file: Some(path) });
    }
    let symbols = match symbols {
        Some(symbols) => symbols,
        None => symbols.insert(kallsyms::read()?),
    };
    Ok(Code { range: kallsyms::extent_of(symbols, &name)?, file: None })
}

impl Code {
    fn filter(self, settings: &TraceSettings, tasks: &Tasks) -> Result<String> {
        let Self { range, file } = self;
        ensure!(!range.is_empty(), "the range is empty");
        let filter = format!("filter {:#x}/{:#x}", range.start, range.end - range.start);
        let Some(file) = file else {
            ensure!(range.start >= KERNEL_START, "name user code as FILE:FUNCTION");
            ensure!(settings.covers_kernel(), "it is in the kernel, which --user leaves out");
            return Ok(filter);
        };
        ensure!(settings.covers_user(), "it is in user space: add --user");
        ensure!(*tasks != Tasks::All, "the kernel filters by file only for a command, -p or -t");
        let path = file.to_str().filter(|path| !path.contains([' ', ',', '\n']));
        Ok(format!("{filter}@{}", path.context("the kernel takes no space or comma in its path")?))
    }
}

const EXPECTED: &str = "expected FUNCTION, FILE:FUNCTION, START-END or START/SIZE";

/// Addresses are hexadecimal with or without `0x`, as kallsyms prints them.
fn parse_range(text: &str) -> Option<Range<u64>> {
    let address = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
    if let Some((start, size)) = text.split_once('/') {
        let start = address(start)?;
        return Some(start..start.checked_add(ptslice_text::parse_number(size)?)?);
    }
    let (start, end) = text.split_once('-').or(text.split_once(".."))?;
    Some(address(start)?..address(end)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linux::pmu::tests::fake;

    #[test]
    fn ranges_are_joined_and_checked_against_the_unit() {
        let (pmu, _files) = fake(&[("caps/num_address_ranges", "2"), ("caps/ip_filtering", "1")]);
        let filter = |texts: &[&str]| {
            let filters = texts.iter().map(|&text| text.into()).collect();
            resolve(&TraceSettings { filters, ..Default::default() }, &pmu, &Tasks::All)
        };
        assert_eq!(
            filter(&["ffffffff81000000-0xffffffff81000040", "0xffffffffc0000000/16"])
                .unwrap()
                .unwrap(),
            "filter 0xffffffff81000000/0x40,filter 0xffffffffc0000000/0x10"
        );
        assert!(filter(&["a", "b", "c"]).unwrap_err().is::<Unsupported>());
        for bad in ["0x401000/16", "ffffffff81000040-ffffffff81000000", "ffffffffffffffff/2"] {
            assert!(filter(&[bad]).is_err(), "{bad}");
        }
    }
}
