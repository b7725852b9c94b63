//! The parts of the code that a pack keeps, as its index lists them.

use super::elf::{Image, Segment};
use crate::error::Error;
use crate::format::pack::damaged;
use ptslice_kernel::symbols::{Definition, SymbolTable};
use ptslice_perf::bytes::Bytes;
use serde::{Deserialize, Serialize};

/// A pack's `index` section.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Index {
    pub kernel: Option<KernelExcerpt>,
    pub files: Vec<FileExcerpt>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct KernelExcerpt {
    pub text: Option<u64>,
    pub is_from_disk: bool,
    /// At the addresses where it ran.
    pub code: Excerpt,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct FileExcerpt {
    pub name: String,
    pub build_id: Option<Vec<u8>>,
    pub is_guess: bool,
    /// At the addresses where it was linked.
    pub code: Excerpt,
    /// Why the file was not found when the pack was made.
    pub problem: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Excerpt {
    /// Address, offset in the original file, offset in the `code` section, and length.
    pub pieces: Vec<[u64; 4]>,
    /// Address, size, name and module. Both lists hold arrays, as the format has them.
    pub symbols: Vec<(u64, u64, String, Option<String>)>,
}

impl Excerpt {
    pub fn image(&self, code: &Bytes) -> Result<Image, Error> {
        let segment = |&[address, file_offset, at, length]: &[u64; 4]| {
            Some(Segment { address, file_offset, bytes: code.part(at, length)? })
        };
        let segments = self.pieces.iter().map(segment).collect::<Option<_>>();
        let symbols = self.symbols.iter().map(|(address, size, name, module)| Definition {
            address: *address,
            size: *size,
            name,
            module: module.as_deref(),
        });
        let segments = segments.ok_or_else(|| damaged("lacks code that it lists"))?;
        Ok(Image::from_parts(segments, SymbolTable::new(symbols)))
    }
}
