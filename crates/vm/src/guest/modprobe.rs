//! modprobe, insmod and rmmod for the guest's kernel, whose modules the host's tools know nothing of.

use crate::kernel::modules::{self, Module, Modules};
use crate::protocol::boot;
use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::kmod::{DeleteModuleFlags, delete_module, init_module};
use ptslice_system::procfs::{kernel_release, read_value};
use std::ffi::CString;
use std::path::{Path, PathBuf};

fn directory() -> PathBuf {
    Path::new("/lib/modules").join(kernel_release())
}

pub fn run(program: &str) -> Result<()> {
    // The kernel starts us with no environment, so only process 1 shows that this is our guest.
    let is_guest = read_value("/proc/1/cmdline").is_some_and(|init| init.starts_with(boot::INIT));
    ensure!(is_guest, "ptslice stands in for {program} only in its guest");
    let words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let (flags, words): (Vec<_>, Vec<_>) = words.partition(|word| word.starts_with('-'));
    let known = ["--", "-q", "--quiet", "-r", "--remove"];
    let usable = flags.iter().all(|flag| known.contains(&&**flag));
    if !usable || words.is_empty() {
        bail!("usage: modprobe MODULE [PARAMETER..] | insmod FILE [PARAMETER..] | rmmod MODULE..");
    }
    let (module, parameters) = (&words[0], &words[1..]);
    if program == "rmmod" || flags.iter().any(|flag| flag == "-r" || flag == "--remove") {
        words.iter().try_for_each(|module| remove(module))
    } else if program == "insmod" {
        let bytes = modules::read_file(Path::new(module))?;
        insert(&bytes, &parameters.join(" ")).with_context(|| format!("can't load {module}"))
    } else {
        load(module, &parameters.join(" "))
    }
}

/// Loads the modules with this name or alias, after those that they need.
pub fn load(request: &str, parameters: &str) -> Result<()> {
    let modules = Modules::in_directory(&directory());
    let names = modules.resolve(request);
    ensure!(!names.is_empty() || modules.is_built_in(request), "there is no module {request}");
    let is_loaded = |name: &str| Path::new("/sys/module").join(name).join("initstate").exists();
    let mut found = Vec::new();
    names.iter().try_for_each(|name| modules.gather(name, &is_loaded, &mut found))?;
    for Module { name, bytes } in found {
        match insert(&bytes, if names.contains(&name) { parameters } else { "" }) {
            Ok(()) | Err(Errno::EEXIST) => {}
            // One of an alias's modules may be for another CPU.
            Err(Errno::ENODEV) if names.len() > 1 => {}
            Err(errno) => bail!("can't load {name}: {}", errno.desc()),
        }
    }
    Ok(())
}

fn insert(module: &[u8], parameters: &str) -> nix::Result<()> {
    init_module(module, &CString::new(parameters).map_err(|_| Errno::EINVAL)?)
}

fn remove(module: &str) -> Result<()> {
    delete_module(&CString::new(modules::name_of(module))?, DeleteModuleFlags::O_NONBLOCK)
        .with_context(|| format!("can't remove {module}"))
}
