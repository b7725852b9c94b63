//! The code that a trace ran, at any time of it, with its symbols.

pub mod access_log;
pub mod change;
pub mod elf;
pub mod excerpt;
mod extent;
mod history;
pub mod kernel;
pub mod user;

use crate::error::Error;
use crate::format::pack::{Sections, damaged, section};
use crate::model::{Location, Object, View, is_kernel};
use access_log::{AccessKind, AccessLog};
use elf::READ_SIZE;
use excerpt::Index;
use kernel::Kernel;
use ptslice_kernel::symbols::Symbol;
use user::{FileId, PackedFile, Resolved, UserCode};

const UNNAMED_CODE: &str = "the kernel's code there was not recorded; it may be newer than kcore, as a \
    classic BPF or seccomp filter or a module's init code can be; `record --vm` has all such code";

#[derive(Default)]
pub(crate) struct Code {
    pub kernel: Kernel,
    pub user: UserCode,
    /// Present while a pack is being made.
    pub access_log: Option<AccessLog>,
}

impl Code {
    /// Takes the pack's code, unless the user named a whole kernel.
    pub fn adopt_pack(&mut self, pack: &Sections) -> Result<(), Error> {
        let get = |name| pack.get(name).cloned().unwrap_or_default();
        let index: Index = serde_json::from_slice(&get(section::INDEX))
            .map_err(|_| damaged("has a broken index"))?;
        let code = get(section::CODE);
        if let Some(excerpt) = index.kernel {
            self.kernel.adopt_excerpt(excerpt.code.image(&code)?, &excerpt);
        }
        let packed = self.user.packed.get_or_insert_default();
        for file in index.files {
            let found = match file.problem {
                Some(problem) => Err(problem),
                None => Ok(PackedFile { image: file.code.image(&code)?, is_guess: file.is_guess }),
            };
            packed.insert(FileId { name: file.name, build_id: file.build_id }, found);
        }
        Ok(())
    }

    /// Fills `buffer` with the code at an address, and returns how much of it is known.
    pub fn read(&self, view: View, address: u64, buffer: &mut [u8; READ_SIZE]) -> usize {
        if let Some(log) = &self.access_log {
            log.note(AccessKind::Bytes, view, address);
        }
        let Some(Resolved { region, found, linked }) = self.user.resolve(view.space, address)
        else {
            return self.kernel.read(view.version, address, buffer);
        };
        let bytes = found.image.bytes_at(linked);
        let length = bytes.len().min((region.range.end - address).min(READ_SIZE as u64) as usize);
        buffer[..length].copy_from_slice(&bytes[..length]);
        length
    }

    /// The symbol at an address, with the range at which it ran.
    pub fn symbol(&self, view: View, address: u64) -> Option<Symbol<'_>> {
        if let Some(log) = &self.access_log {
            log.note(AccessKind::Symbol, view, address);
        }
        let Some(Resolved { region, found, linked }) = self.user.resolve(view.space, address)
        else {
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
        let Some(Resolved { region, found, linked }) = self.user.resolve(view.space, address)
        else {
            return self.kernel.locate(view.version, address);
        };
        let file = &self.user.files[region.file as usize];
        let (name, path, build_id) = (file.name.clone(), found.path.clone(), file.build_id.clone());
        Some(Location { object: Object::File { name, path, build_id }, address: linked })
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
                None => UNNAMED_CODE.into(),
            },
        }
    }
}
