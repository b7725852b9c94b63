//! Choosing the QEMU and the kernel to use, and fetching what is missing.

use crate::cache::Cache;
use crate::debian::{self, Flavour, Part, Refresh};
use crate::kernel::Kernel;
use crate::qemu;
use anyhow::Result;
use ptslice_system::Unsupported;
use ptslice_system::process::{find_program, variable};
use std::path::{Path, PathBuf};

/// What to fetch ahead of its first use.
pub struct Setup {
    pub refresh: Refresh,
    pub flavour: Flavour,
    pub with_perf: bool,
}

/// Where [`Setup::run`] found or put things.
pub struct Installed {
    pub qemu: PathBuf,
    pub kernel: PathBuf,
    pub release: String,
    pub perf: Option<PathBuf>,
}

impl Setup {
    pub fn run(&self) -> Result<Installed> {
        let cache = Cache::open()?;
        let mut parts = Vec::new();
        if find_qemu(&cache)?.is_none_or(|found| found == Part::Qemu.program(&cache)) {
            parts.push(Part::Qemu);
        }
        parts.push(Part::Kernel(self.flavour));
        if self.with_perf {
            parts.push(Part::Perf);
        }
        debian::provide(&cache, &parts, self.refresh)?;
        let qemu = require_qemu(&cache)?;
        let kernel = Kernel::at(&Part::Kernel(self.flavour).program(&cache))?;
        let perf = if self.with_perf { Some(Part::Perf.program(&cache)) } else { None };
        Ok(Installed { qemu, kernel: kernel.image, release: kernel.release, perf })
    }
}

/// The QEMU that the user names, else the cache's, else the system's if it can run the guest.
fn find_qemu(cache: &Cache) -> Result<Option<PathBuf>> {
    if let Some(name) = variable("PTSLICE_QEMU") {
        let unfit = |why| Unsupported(format!("PTSLICE_QEMU={}: {why}", name.display()));
        let program = find_program(&name).ok_or_else(|| unfit("no such program".into()))?;
        let program = std::path::absolute(program)?;
        qemu::probe(cache, &program).map_err(|error| unfit(format!("{error:#}")))?;
        return Ok(Some(program));
    }
    let cached = Part::Qemu.program(cache);
    if cached.exists() {
        return Ok(Some(cached));
    }
    Ok(find_program(qemu::PROGRAM.as_ref()).filter(|path| qemu::probe(cache, path).is_ok()))
}

/// As `find_qemu`, and fetches Debian's if there is none.
pub fn require_qemu(cache: &Cache) -> Result<PathBuf> {
    if let Some(program) = find_qemu(cache)? {
        return Ok(program);
    }
    debian::provide(cache, &[Part::Qemu], Refresh::Missing)?;
    Ok(Part::Qemu.program(cache))
}

/// The kernel at `path`. A lone copy of a cached image gets that one's modules and configuration.
pub fn own_kernel(cache: &Cache, path: &Path) -> Result<Kernel> {
    let kernel = Kernel::at(path)?;
    for flavour in [Flavour::Generic, Flavour::Rt] {
        if let Ok(cached) = Kernel::at(&Part::Kernel(flavour).program(cache))
            && kernel.is_lone_copy_of(&cached)
        {
            return Ok(cached);
        }
    }
    Ok(kernel)
}

pub fn debian_kernel(cache: &Cache) -> Result<Kernel> {
    let kernel = Part::Kernel(Flavour::Generic);
    // Fetching both at once downloads the package lists only once.
    let parts: &[Part] =
        if find_qemu(cache)?.is_none() { &[Part::Qemu, kernel] } else { &[kernel] };
    debian::provide(cache, parts, Refresh::Missing)?;
    Kernel::at(&kernel.program(cache))
}
