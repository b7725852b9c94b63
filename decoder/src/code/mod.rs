//! The code that a trace ran, at any time of it, with its symbols.

pub mod elf;
pub mod excerpt;
pub mod kernel;
pub mod user;

use excerpt::{Question, Witness};
use kernel::Kernel;
use ptslice_kernel::symbols::Symbol;
use std::path::PathBuf;
use user::UserCode;

/// How many bytes of code are fetched at a time.
pub(crate) const READ_SIZE: usize = 64;

#[derive(Default)]
pub(crate) struct Code {
    pub kernel: Kernel,
    pub user: UserCode,
    /// Present while a pack is being made.
    pub witness: Option<Witness>,
}

/// One unchanging state of the code: the same address means the same instruction within it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct View {
    /// How many changes the kernel's text has had.
    pub(crate) version: u32,
    pub(crate) space: u32,
    pub(crate) mode: Mode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Mode {
    #[default]
    Bits64,
    Bits32,
    Bits16,
}

impl View {
    /// 64, 32 or 16.
    pub fn bitness(self) -> u32 {
        64 >> self.mode as u32
    }

    /// What, beside the version, a cache must know of the view at an address. All processes share
    /// the kernel's entries.
    #[inline]
    pub(crate) fn tag(self, address: u64) -> u32 {
        if is_kernel(address) { 0 } else { self.space << 2 | self.mode as u32 }
    }
}

#[inline]
pub(crate) fn is_kernel(address: u64) -> bool {
    (address as i64) < 0
}

/// An address in the file that it came from, for finding debug information.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The file.
    pub object: Object,
    /// As linked for a user file; as run for the kernel and its modules.
    pub address: u64,
}

/// A file of code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Object {
    /// The core kernel.
    #[non_exhaustive]
    Kernel {
        /// Where `_text` was, which tells how far KASLR moved it.
        text: u64,
        /// As recorded.
        build_id: Option<Vec<u8>>,
    },
    /// A kernel module.
    #[non_exhaustive]
    Module {
        /// As in kallsyms.
        name: String,
        /// As recorded.
        build_id: Option<Vec<u8>>,
    },
    /// A program or a library.
    #[non_exhaustive]
    File {
        /// Its path where it ran.
        name: String,
        /// Where its code was found on this machine.
        path: PathBuf,
        /// As recorded.
        build_id: Option<Vec<u8>>,
    },
}

impl Code {
    /// Fills `buffer` with the code at an address, and returns how much of it is known.
    pub fn read(&self, view: View, address: u64, buffer: &mut [u8; READ_SIZE]) -> usize {
        self.witness.iter().for_each(|witness| witness.note(Question::Bytes, view, address));
        let Some((region, found, linked)) = self.user.resolve(view.space, address) else {
            return self.kernel.read(view.version, address, buffer);
        };
        let bytes = found.image.bytes_at(linked);
        let length = bytes.len().min((region.range.end - address).min(READ_SIZE as u64) as usize);
        buffer[..length].copy_from_slice(&bytes[..length]);
        length
    }

    /// The symbol at an address, with the range at which it ran.
    pub fn symbol(&self, view: View, address: u64) -> Option<Symbol<'_>> {
        self.witness.iter().for_each(|witness| witness.note(Question::Symbol, view, address));
        let Some((region, found, linked)) = self.user.resolve(view.space, address) else {
            return self.kernel.symbol(view.version, address);
        };
        let symbol = found.image.symbols().find(linked)?;
        let start = address.saturating_sub(linked - symbol.range.start);
        let end = address.saturating_add(symbol.range.end - linked).min(region.range.end);
        Some(Symbol { range: start..end, module: self.file_name(view, address), ..symbol })
    }

    /// The last part of the name of the file at a user address.
    pub fn file_name(&self, view: View, address: u64) -> Option<&str> {
        let file = &self.user.files[self.user.region(view.space, address)?.file as usize];
        file.name.rsplit('/').next()
    }

    pub fn locate(&self, view: View, address: u64) -> Option<Location> {
        let Some((region, found, address)) = self.user.resolve(view.space, address) else {
            return self.kernel.locate(view.version, address);
        };
        let file = &self.user.files[region.file as usize];
        let (name, path, build_id) = (file.name.clone(), found.path.clone(), file.build_id.clone());
        Some(Location { object: Object::File { name, path, build_id }, address })
    }

    /// Why there is no code at an address.
    pub fn explain_missing(&self, view: View, address: u64) -> String {
        match self.user.region(view.space, address).map(|region| self.user.open(region)) {
            Some(Err(reason)) => reason.into(),
            Some(Ok(found)) => format!("{} has no code there", found.path.display()),
            None if !is_kernel(address) => "no file is known to be mapped there".into(),
            None if !self.kernel.has_code() => "the kernel's code was not recorded".into(),
            None => match self.kernel.symbol(view.version, address) {
                Some(symbol) => format!("the code of {} was not recorded", symbol.names[0]),
                None => {
                    "the kernel's code there was not recorded; it may be newer than kcore".into()
                }
            },
        }
    }
}

/// Old recordings pad a short build id with zeros.
fn same_build(recorded: &[u8], found: Option<&[u8]>) -> bool {
    let padding = found.and_then(|found| recorded.strip_prefix(found));
    padding.is_some_and(|padding| padding.iter().all(|&byte| byte == 0))
}
