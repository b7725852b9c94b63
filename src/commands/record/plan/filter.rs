//! Address filters, from `--filter` to the text that the kernel takes.

use super::program;
use super::spec::Function;
use crate::commands::linux::kallsyms::Kallsyms;
use crate::commands::linux::pmu::Pmu;
use crate::commands::record::args::TraceArgs;
use crate::exit::Unsupported;
use anyhow::{Context, Result, anyhow, ensure};
use std::ops::Range;

const KERNEL_START: u64 = 1 << 63;

pub fn resolve(args: &TraceArgs, pmu: &Pmu, cpu_wide: bool) -> Result<Option<String>> {
    if args.filter.is_empty() {
        return Ok(None);
    }
    let available = pmu.cap("num_address_ranges") * pmu.cap("ip_filtering");
    ensure!(
        args.filter.len() as u64 <= available,
        Unsupported(format!(
            "this CPU has {available} address filters, not {}\n  give fewer, or one wider range",
            args.filter.len()
        ))
    );
    let mut kallsyms = None;
    let mut one = |text: &str| {
        let (range, file) = match parse_range(text) {
            Some(range) => (range, None),
            None => match text.parse::<Function>().map_err(|_| anyhow!(EXPECTED))? {
                Function { file: Some(file), name } => {
                    let path = program::locate(&file)?;
                    (program::extent_of(&path, &name)?, Some(path))
                }
                Function { file: None, name } => {
                    let symbols = kallsyms.take().map_or_else(Kallsyms::read, Ok)?;
                    (kallsyms.insert(symbols).extent_of(&name)?, None)
                }
            },
        };
        ensure!(!range.is_empty(), "the range is empty");
        let filter = format!("filter {:#x}/{:#x}", range.start, range.end - range.start);
        let Some(file) = file else {
            ensure!(range.start >= KERNEL_START, "name user code as FILE:FUNCTION");
            ensure!(!args.user, "it is in the kernel, which --user leaves out");
            return Ok(filter);
        };
        ensure!(args.covers_user(), "it is in user space: add --user");
        ensure!(!cpu_wide, "the kernel filters by file only for a command, -p or -t");
        let path = file.to_str().filter(|path| !path.contains([' ', ',', '\n']));
        Ok(format!("{filter}@{}", path.context("the kernel takes no space or comma in its path")?))
    };
    let filters = args.filter.iter().map(|text| one(text).context(format!("--filter {text}")));
    Ok(Some(filters.collect::<Result<Vec<_>>>()?.join(",")))
}

const EXPECTED: &str = "expected FUNCTION, FILE:FUNCTION, START-END or START/SIZE";

/// Addresses are hexadecimal with or without `0x`, as kallsyms prints them.
fn parse_range(text: &str) -> Option<Range<u64>> {
    let address = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
    if let Some((start, size)) = text.split_once('/') {
        let start = address(start)?;
        return Some(start..start.checked_add(crate::commands::linux::parse_number(size)?)?);
    }
    let (start, end) = text.split_once('-').or(text.split_once(".."))?;
    Some(address(start)?..address(end)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::linux::pmu::tests::fake;

    #[test]
    fn ranges_are_joined_and_checked_against_the_unit() {
        let (pmu, _files) = fake(&[("caps/num_address_ranges", "2"), ("caps/ip_filtering", "1")]);
        let filter = |texts: &[&str]| {
            let filter = texts.iter().map(|&text| text.into()).collect();
            resolve(&TraceArgs { filter, ..Default::default() }, &pmu, false)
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
