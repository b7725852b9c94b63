//! The flags that describe a bare stream of packets.

use clap::builder::{OsStringValueParser, TypedValueParser};
use ptslice_decoder::{Error, RawSetup, Trace};
use ptslice_text::parse_number;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Bare streams")]
pub struct RawArgs {
    /// Read a bare stream of PT packets instead of a recording
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    raw: Option<PathBuf>,
    /// An ELF file that it ran, and how far that was moved
    #[arg(long, value_name = "FILE[@BIAS]", requires = "raw", hide_short_help = true)]
    #[arg(value_parser = OsStringValueParser::new().map(|text| placed(&text).unwrap_or((text.into(), 0))))]
    elf: Vec<(PathBuf, u64)>,
    /// A file of bare code that it ran, and its address
    #[arg(long, value_name = "FILE@ADDR", requires = "raw", hide_short_help = true)]
    #[arg(value_parser = OsStringValueParser::new().try_map(image))]
    image: Vec<(PathBuf, u64)>,
    /// The CPU's family, model and stepping, for its errata
    #[arg(long, value_name = "F/M/S", requires = "raw", value_parser = cpu, hide_short_help = true)]
    cpu: Option<(u32, u32)>,
    /// A range that its address filter let through
    #[arg(long, value_name = "ADDR/SIZE", requires = "raw", value_parser = range, hide_short_help = true)]
    ip_filter: Vec<(u64, u64)>,
}

impl RawArgs {
    pub fn is_given(&self) -> bool {
        self.raw.is_some()
    }

    pub fn open(&self) -> Option<(&Path, Result<Trace, Error>)> {
        let mut setup = RawSetup::default();
        setup.elf = self.elf.clone();
        setup.images = self.image.clone();
        setup.cpu = self.cpu;
        setup.filter = self.ip_filter.clone();
        self.raw.as_deref().map(|path| (path, Trace::open_raw(path, &setup)))
    }
}

/// Addresses are hexadecimal, with or without `0x`.
fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text.to_ascii_lowercase().trim_start_matches("0x"), 16).ok()
}

fn range(text: &str) -> Result<(u64, u64), &'static str> {
    let range = text.split_once('/').and_then(|(at, size)| hexadecimal(at).zip(hexadecimal(size)));
    range.ok_or("write it in hexadecimal, as in 0x401000/0x200")
}

fn placed(text: &OsStr) -> Option<(PathBuf, u64)> {
    let at = text.as_bytes().iter().rposition(|&byte| byte == b'@')?;
    let address = hexadecimal(str::from_utf8(&text.as_bytes()[at + 1..]).ok()?)?;
    Some((OsStr::from_bytes(&text.as_bytes()[..at]).into(), address))
}

fn image(text: OsString) -> Result<(PathBuf, u64), &'static str> {
    placed(&text).ok_or("add the code's address, as in code.bin@0x400000")
}

fn cpu(text: &str) -> Result<(u32, u32), &'static str> {
    let numbers: Option<Vec<u32>> =
        text.split('/').map(|n| parse_number(n)?.try_into().ok()).collect();
    match numbers.as_deref() {
        Some(&[family, model] | &[family, model, _]) => Ok((family, model)),
        _ => Err("write it as in /proc/cpuinfo, such as 6/94/3"),
    }
}
