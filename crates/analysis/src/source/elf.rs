//! Opening an ELF file that may hold debug information.

use anyhow::{Context, Result, ensure};
use object::Object;
use std::path::Path;

pub type Elf = object::File<'static>;

/// The name that a stripped file gives for its debug information.
pub fn debug_link(path: &Path) -> Option<String> {
    let (name, _) = map_elf(path).ok()?.gnu_debuglink().ok()??;
    Some(String::from_utf8_lossy(name).into_owned())
}

/// The mapping is kept to the end of the process, since all that is parsed borrows from it.
pub fn map_elf(path: &Path) -> Result<Elf> {
    ensure!(path.metadata()?.is_file(), "it is not a file");
    let file = std::fs::File::open(path)?;
    // SAFETY: the bytes are only parsed as untrusted input, and linkers replace their output
    // instead of rewriting it.
    #[allow(unsafe_code)]
    let map = unsafe { memmap2::Mmap::map(&file) }?;
    let bytes: &'static [u8] = Box::leak(Box::new(map));
    Elf::parse(bytes).ok().context("it is no ELF file; a kernel's is the uncompressed vmlinux")
}
