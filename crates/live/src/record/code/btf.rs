//! Saves the types of the kernel and its modules, with which logged values get their names.

use anyhow::{Context, Result};
use ptslice_perf::file;
use ptslice_softpt::request;
use ptslice_system::output::Directory;
use std::arch::x86_64::__cpuid as cpuid;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

const KERNELS_BTF: &str = "/sys/kernel/btf";

pub fn save_all(directory: &Directory) -> Result<()> {
    let names = ptslice_system::procfs::names_in(KERNELS_BTF);
    names.iter().try_for_each(|name| save(directory, name))
}

/// Does nothing without values, or if the module has no BTF or is gone.
pub fn save(directory: &Directory, name: &str) -> Result<()> {
    if !values_are_logged() {
        return Ok(());
    }
    let Ok(bytes) = fs::read(Path::new(KERNELS_BTF).join(name)) else { return Ok(()) };
    let inside = Path::new(file::BTF).join(name);
    let place = directory.path().join(&inside);
    let saved = match fs::read(&place) {
        Err(_) => directory.create(inside)?.write_all(&bytes),
        Ok(earlier) if earlier == bytes => Ok(()),
        // Two builds of one module have run. No types are better than those of the wrong one.
        Ok(_) => File::create(place).map(drop),
    };
    saved.with_context(|| format!("can't save the BTF of {name}"))
}

fn values_are_logged() -> bool {
    ptslice_system::guest::in_guest() && {
        let answer = cpuid(request::HAS_VALUES);
        (answer.eax, answer.ebx) == (request::DONE, 1)
    }
}
