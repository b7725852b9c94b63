//! The parts of the code that a pack keeps: noting which are used, and putting them back in place.

use super::elf::{Image, Segment};
use super::{Code, View, is_kernel};
use crate::Error;
use crate::format::pack::{Sections, damaged, section};
use ptslice_kernel::symbols::SymbolTable;
use ptslice_perf::bytes::Bytes;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use std::sync::{Mutex, PoisonError};

/// The addresses that were asked about.
#[derive(Default)]
pub(crate) struct Witness(Mutex<FxHashSet<(Question, View, u64)>>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Question {
    Bytes,
    Symbol,
}

impl Witness {
    pub fn note(&self, question: Question, view: View, address: u64) {
        let view = if is_kernel(address) { View { space: 0, ..view } } else { view };
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert((question, view, address));
    }

    /// In order of view and address.
    pub fn into_questions(self) -> Vec<(Question, View, u64)> {
        let mut all = Vec::from_iter(self.0.into_inner().unwrap_or_else(PoisonError::into_inner));
        all.sort_unstable_by_key(|&(_, view, address)| (view.version, view.space, address));
        all
    }
}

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
    /// Address, size, name and module.
    pub symbols: Vec<(u64, u64, String, Option<String>)>,
}

impl Excerpt {
    fn image(&self, code: &Bytes) -> Result<Image, Error> {
        let segment = |&[address, file_offset, at, length]: &[u64; 4]| {
            Some(Segment { address, file_offset, bytes: code.part(at, length)? })
        };
        let segments = self.pieces.iter().map(segment).collect::<Option<_>>();
        let symbols = self.symbols.iter().map(|s| (s.0, s.1, &s.2[..], s.3.as_deref()));
        let segments = segments.ok_or_else(|| damaged("lacks code that it lists"))?;
        Ok(Image::from_parts(segments, SymbolTable::new(symbols)))
    }
}

impl Code {
    /// Takes the pack's code, unless the user named a whole kernel.
    pub fn adopt_pack(&mut self, pack: &Sections) -> Result<(), Error> {
        let get = |name| pack.get(name).cloned().unwrap_or_default();
        let index: Index = serde_json::from_slice(&get(section::INDEX))
            .map_err(|_| damaged("has a broken index"))?;
        let code = get(section::CODE);
        if let Some(kernel) = index.kernel {
            self.kernel.adopt_excerpt(kernel.code.image(&code)?, kernel.text, kernel.is_from_disk);
        }
        for file in index.files {
            let found = match file.problem {
                Some(problem) => Err(problem),
                None => Ok((file.code.image(&code)?, file.is_guess)),
            };
            self.user.packed.get_or_insert_default().insert((file.name, file.build_id), found);
        }
        self.user.packed.get_or_insert_default();
        Ok(())
    }
}
