//! Where the guest's QEMU and kernel come from. Choosing fetches nothing.

use super::distribution::Distribution;
use crate::cache::Cache;
use crate::debian::{self, Flavour, Part};
use crate::kernel::{Kernel, installed};
use crate::qemu;
use anyhow::Result;
use ptslice_system::Unsupported;
use ptslice_system::process::{find_program, variable};
use std::fmt;
use std::path::PathBuf;

const OTHER_QEMU: &str = "Or name a QEMU 10.2, 11.0 or 11.1 with plugins in PTSLICE_QEMU.";
const OTHER_KERNEL: &str = "Or give a kernel of your own to --kernel (`ptslice vm config`).";

pub enum Choice<T> {
    /// Debian's, from the cache. It may have yet to be fetched.
    Debian,
    /// Debian's is to be fetched, because the host's own won't do.
    DebianInstead(Unfit),
    Host(T),
    Nothing(Unfit),
}

/// Why the host's own won't do.
pub struct Unfit {
    pub cause: String,
    pub cure: String,
    /// One that needs no download, for when fetching Debian's fails.
    pub local_cure: Option<String>,
}

impl fmt::Display for Unfit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}\n{}", self.cause, self.cure)
    }
}

/// The one that the user names, else the cache's, else the one on the PATH, else Debian's.
pub fn qemu(cache: &Cache) -> Result<Choice<PathBuf>> {
    if let Some(name) = variable("PTSLICE_QEMU") {
        let unfit = |why| Unsupported(format!("PTSLICE_QEMU={}: {why}", name.display()));
        let program = find_program(&name).ok_or_else(|| unfit("no such program".into()))?;
        let program = std::path::absolute(program)?;
        qemu::plugin_version(cache, &program).map_err(|error| unfit(format!("{error:#}")))?;
        return Ok(Choice::Host(program));
    }
    if Part::Qemu.program(cache).exists() {
        return Ok(Choice::Debian);
    }
    let cause = match find_program(qemu::PROGRAM.as_ref()) {
        Some(program) => match qemu::plugin_version(cache, &program) {
            Ok(_) => return Ok(Choice::Host(program)),
            Err(error) => format!("{}: {error:#}", program.display()),
        },
        None => format!("there is no {} on the PATH", qemu::PROGRAM),
    };
    if debian::is_configured() {
        return Ok(Choice::Debian);
    }
    let cure = format!("{}\n{OTHER_QEMU}", Distribution::of_host().cure_for_qemu());
    Ok(fall_back(Unfit { cause, cure, local_cure: None }))
}

/// Debian's on Debian or once it is in the cache, else the host's, else Debian's.
pub fn kernel(cache: &Cache) -> Choice<Kernel> {
    if Part::Kernel(Flavour::Generic).program(cache).exists() || debian::is_configured() {
        return Choice::Debian;
    }
    let error = match installed::best(cache) {
        Ok(kernel) => return Choice::Host(kernel),
        Err(error) => error,
    };
    let local_cure = error.downcast_ref().map(installed::Unreadable::cure);
    let cure = local_cure.clone().unwrap_or_else(|| Distribution::of_host().cure_for_kernel());
    let (cause, cure) = (format!("{error:#}"), format!("{cure}\n{OTHER_KERNEL}"));
    fall_back(Unfit { cause, cure, local_cure })
}

fn fall_back<T>(unfit: Unfit) -> Choice<T> {
    if debian::can_be_fetched() { Choice::DebianInstead(unfit) } else { Choice::Nothing(unfit) }
}
