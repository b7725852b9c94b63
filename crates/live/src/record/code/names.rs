//! Saves what gives logged values their names: the types of the kernel and its modules, and the symbols
//! of modules that come after kallsyms was read.

use super::kcore::LiveKernel;
use super::module;
use anyhow::{Context, Result};
use ptslice_perf::file;
use ptslice_softpt::request;
use ptslice_system::output::Directory;
use std::arch::x86_64::__cpuid as cpuid;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

const KERNELS_BTF: &str = "/sys/kernel/btf";

pub struct Names {
    /// `None` once a module may have taken another's addresses.
    symbols: Option<File>,
    /// The modules whose symbols are yet to be saved.
    awaited: Vec<String>,
    /// Those whose types are.
    loaded: Vec<String>,
    has_seen_free: bool,
    has_seen_reuse: bool,
}

impl Names {
    /// Saves the types that are there. `None` unless values are logged.
    pub fn start(directory: &Directory) -> Result<Option<Self>> {
        if !values_are_logged() {
            return Ok(None);
        }
        let names = ptslice_system::procfs::names_in(KERNELS_BTF);
        names.iter().try_for_each(|name| save_btf(directory, name))?;
        Ok(Some(Self {
            symbols: Some(directory.create(file::SYMBOLS)?),
            awaited: Vec::new(),
            loaded: Vec::new(),
            has_seen_free: false,
            has_seen_reuse: false,
        }))
    }

    pub fn on_module_load(&mut self, name: &str) {
        self.has_seen_reuse |= self.has_seen_free;
        self.loaded.push(name.into());
    }

    pub fn on_module_free(&mut self) {
        self.has_seen_free = true;
    }

    pub fn save(&mut self, kernel: &LiveKernel, directory: &Directory) -> Result<()> {
        for name in self.loaded.drain(..) {
            save_btf(directory, &name)?;
            self.awaited.push(name);
        }
        // The lines have no times, and no name is better than another module's.
        if let Some(file) = self.symbols.take_if(|_| self.has_seen_reuse) {
            file.set_len(0)?;
        }
        for name in std::mem::take(&mut self.awaited) {
            let (Some(file), Some(found)) = (&mut self.symbols, module::find(kernel, &name)) else {
                continue;
            };
            if found.is_initialising() {
                self.awaited.push(name);
            } else if let Some(lines) = module::as_in_kallsyms(kernel, &found) {
                file.write_all(lines.as_bytes()).context("can't save a module's symbols")?;
            }
        }
        Ok(())
    }
}

/// Does nothing if the module has no BTF, or is gone.
fn save_btf(directory: &Directory, name: &str) -> Result<()> {
    let Ok(bytes) = fs::read(Path::new(KERNELS_BTF).join(name)) else { return Ok(()) };
    let inside = Path::new(file::BTF).join(name);
    let place = directory.path().join(&inside);
    let saved = match fs::read(&place) {
        Err(_) => directory.create(inside)?.write_all(&bytes),
        Ok(earlier) if earlier == bytes => Ok(()),
        // Two builds of one module have run, and no types are better than those of the wrong one.
        Ok(_) => File::create(place).map(drop),
    };
    saved.with_context(|| format!("can't save the BTF of {name}"))
}

fn values_are_logged() -> bool {
    if !ptslice_system::guest::in_guest() {
        return false;
    }
    let answer = cpuid(request::HAS_VALUES);
    (answer.eax, answer.ebx) == (request::DONE, 1)
}
