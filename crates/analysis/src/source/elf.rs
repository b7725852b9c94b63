//! Opening an ELF file that may hold debug information.

use anyhow::{Context, Result, ensure};
use object::Object;
use std::fs::File;
use std::io::Read;
use std::path::Path;

pub type Elf = object::File<'static>;

/// Bounds what a compressed file may unpack to.
const MAX_UNPACKED: u64 = 2 << 30;

/// The name that a stripped file gives for its debug information.
pub fn debug_link(path: &Path) -> Option<String> {
    let (name, _) = map_elf(path).ok()?.gnu_debuglink().ok()??;
    Some(String::from_utf8_lossy(name).into_owned())
}

/// The mapping is kept to the end of the process, since all that is parsed borrows from it.
pub fn map_elf(path: &Path) -> Result<Elf> {
    ensure!(path.metadata()?.is_file(), "it is not a file");
    let file = File::open(path)?;
    let is_packed = path.extension().is_some_and(|extension| extension == "zst");
    let bytes = if is_packed { unpack(file).context("it is damaged")? } else { map(&file)? };
    Elf::parse(bytes).ok().context("it is no ELF file; a kernel's is the uncompressed vmlinux")
}

fn unpack(file: File) -> Result<&'static [u8]> {
    let mut bytes = Vec::new();
    zstd::Decoder::new(file)?.take(MAX_UNPACKED).read_to_end(&mut bytes)?;
    Ok(bytes.leak())
}

fn map(file: &File) -> Result<&'static [u8]> {
    // SAFETY: the bytes are only parsed as untrusted input, and linkers replace their output
    // instead of rewriting it.
    #[allow(unsafe_code)]
    let map = unsafe { memmap2::Mmap::map(file) }?;
    Ok(Box::leak(Box::new(map)))
}
