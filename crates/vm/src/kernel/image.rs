//! What a bzImage says about itself, by the x86 boot protocol.

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const SECTOR: usize = 0x200;
const SETUP_SECTORS: usize = 0x1f1;
const MAGIC: usize = 0x202;
const VERSION_POINTER: usize = 0x20e;
const PAYLOAD_OFFSET: usize = 0x248;

/// Bounds what a damaged image can make us read or unpack.
const LARGEST: u64 = 1 << 30;

/// The little-endian number of N bytes at `offset`.
fn number<const N: usize>(image: &[u8], offset: usize) -> Option<usize> {
    let bytes: &[u8; N] = image.get(offset..)?.first_chunk()?;
    Some(bytes.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte)))
}

fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// What `uname -r` will print.
pub fn release(path: &Path) -> Result<String> {
    Ok(version(path)?.split(' ').next().unwrap_or_default().to_owned())
}

/// The release, then who built the kernel and when.
pub fn version(path: &Path) -> Result<String> {
    let image = read(path, 1 << 17)?;
    ensure!(!image.starts_with(b"\x7fELF"), "it is an ELF file; give its build tree or bzImage");
    let has_header = image.get(MAGIC..).is_some_and(|header| header.starts_with(b"HdrS"));
    ensure!(has_header, "it is not a bzImage");
    let pointer = number::<2>(&image, VERSION_POINTER);
    let version = pointer.and_then(|pointer| image.get(SECTOR + pointer..));
    let mut strings = version.context("it is not a bzImage")?.split(|&byte| byte == 0);
    Ok(String::from_utf8_lossy(strings.next().unwrap_or_default()).into_owned())
}

/// The ELF file inside the image, if it is packed with gzip or zstd.
pub fn unpacked(path: &Path) -> Option<Vec<u8>> {
    let image = read(path, LARGEST).ok()?;
    let code = (number::<1>(&image, SETUP_SECTORS)? + 1) * SECTOR;
    let payload = image.get(code + number::<4>(&image, PAYLOAD_OFFSET)?..)?;
    let unpacker: Box<dyn Read> = match payload {
        [0x1f, 0x8b, ..] => Box::new(GzDecoder::new(payload)),
        _ => Box::new(zstd::Decoder::with_buffer(payload).ok()?.single_frame()),
    };
    let mut kernel = Vec::new();
    unpacker.take(LARGEST).read_to_end(&mut kernel).ok()?;
    Some(kernel)
}

/// The configuration that CONFIG_IKCONFIG embeds.
pub fn embedded_config(path: &Path) -> Option<String> {
    const MARK: &[u8] = b"IKCFG_ST";
    let (kernel, mut config) = (unpacked(path)?, String::new());
    let packed = &kernel[memchr::memmem::find(&kernel, MARK)? + MARK.len()..];
    GzDecoder::new(packed).take(LARGEST).read_to_string(&mut config).ok()?;
    Some(config)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut packed = Vec::new();
        flate2::read::GzEncoder::new(bytes, Default::default()).read_to_end(&mut packed).unwrap();
        packed
    }

    #[test]
    fn the_configuration_is_found_inside_either_packing() {
        let kernel = [b"code IKCFG_ST", &gzip(b"CONFIG_A=y\n")[..], b"IKCFG_ED data"].concat();
        let mut header = vec![0; 3 * SECTOR + 5];
        (header[SETUP_SECTORS], header[PAYLOAD_OFFSET]) = (2, 5);
        let file = tempfile::NamedTempFile::new().unwrap();
        for payload in [gzip(&kernel), zstd::encode_all(&kernel[..], 1).unwrap()] {
            let image = [&header, &payload, &b"trailer"[..]].concat();
            std::fs::write(&file, &image).unwrap();
            assert_eq!(embedded_config(file.path()).unwrap(), "CONFIG_A=y\n");
            std::fs::write(&file, &image[..image.len() - 30]).unwrap();
            assert_eq!(embedded_config(file.path()), None);
        }
    }
}
