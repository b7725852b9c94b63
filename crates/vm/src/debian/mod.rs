//! Debian's builds of QEMU, the kernel and perf, unpacked into the cache.
//!
//! Each part is built beside its place, checked, and then renamed into it. So an interrupted or unfit
//! download never replaces one that works.

pub mod apt;
mod mirrors;

pub use mirrors::{can_be_fetched, is_configured};

use crate::cache::Cache;
use crate::kernel::{Kernel, modules::Modules};
use crate::qemu;
use anyhow::{Context, Result, bail, ensure};
use apt::Apt;
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use ptslice_system::Unsupported;
use ptslice_system::process::variable;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Tried in turn, since a suite moves on to builds that may not fit.
const SUITES: [&str; 2] = ["trixie-backports", "forky"];

/// Which of Debian's kernels. Its cloud kernel can't be used, because it has no 9p.
#[derive(Clone, Copy, PartialEq)]
pub enum Flavour {
    Generic,
    Rt,
}

/// Which of the wanted parts to fetch.
#[derive(Clone, Copy, PartialEq)]
pub enum Refresh {
    /// Those that the cache lacks.
    Missing,
    All,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Qemu,
    Kernel(Flavour),
    Perf,
}

impl Part {
    fn name(self) -> &'static str {
        match self {
            Self::Qemu => "qemu",
            Self::Kernel(Flavour::Generic) => "kernel",
            Self::Kernel(Flavour::Rt) => "kernel-rt",
            Self::Perf => "perf",
        }
    }

    fn program_in(self, directory: &Path) -> PathBuf {
        directory.join(match self {
            Self::Qemu => qemu::PROGRAM,
            Self::Kernel(_) => "vmlinuz",
            Self::Perf => "perf",
        })
    }

    /// The file to run or to boot. It exists once the part is complete.
    pub fn program(self, cache: &Cache) -> PathBuf {
        self.program_in(&cache.path(self.name()))
    }

    fn build(self, cache: &Cache, apt: &Apt, draft: &Path) -> Result<()> {
        let program = self.program_in(draft);
        match self {
            Self::Qemu => {
                apt.unpack(&apt.with_dependencies("qemu-system-x86")?, draft)?;
                let firmware = r#"-L "$root/usr/share/qemu" -L "$root/usr/share/seabios""#;
                write_launcher(&program, &format!("{} {firmware}", qemu::PROGRAM))?;
                qemu::probe(cache, &program).map(drop)
            }
            Self::Perf => {
                apt.unpack(&apt.with_dependencies("linux-perf")?, draft)?;
                write_launcher(&program, "perf")?;
                let works = Command::new(&program).arg("version").output()?.status.success();
                ensure!(works, "it does not start");
                Ok(())
            }
            Self::Kernel(flavour) => {
                unpack_kernel(apt, flavour, draft)?;
                Kernel::at(&program)?.check(1)
            }
        }
    }
}

/// Fetches `parts` into the cache.
pub fn provide(cache: &Cache, parts: &[Part], refresh: Refresh) -> Result<()> {
    let is_wanted = |part: &Part| refresh == Refresh::All || !part.program(cache).exists();
    if !parts.iter().any(is_wanted) {
        return Ok(());
    }
    let _lock = match cache.try_lock("setup")? {
        Some(lock) => lock,
        None => {
            log::info!("waiting for another ptslice to finish setting up the guest");
            cache.lock("setup")?
        }
    };
    // The other ptslice may have fetched some of them.
    let mut wanted: Vec<_> = parts.iter().copied().filter(is_wanted).collect();
    let mut failures = Vec::new();
    let state = cache.directory("apt")?;
    for suite in &suites() {
        if wanted.is_empty() {
            break;
        }
        let apt = match Apt::update(&state, suite) {
            Ok(apt) => apt,
            Err(error) => {
                failures.push(format!("{error:#}"));
                break;
            }
        };
        for part in std::mem::take(&mut wanted) {
            log::info!("fetching {} from Debian {suite}", part.name());
            if let Err(error) = install(cache, &apt, part) {
                failures.push(format!("{} from {suite}: {error:#}", part.name()));
                wanted.push(part);
            }
        }
    }
    if !wanted.is_empty() {
        bail!(Unsupported(explain(cache, &wanted, &failures)));
    }
    for failure in failures {
        log::warn!("{failure}");
    }
    // After a failure the downloads stay, so that the next try can use them.
    let _ = fs::remove_dir_all(state);
    Ok(())
}

/// The suites to try, in turn.
pub fn suites() -> Vec<String> {
    match variable("PTSLICE_DEBIAN_SUITE") {
        Some(suite) => vec![suite.to_string_lossy().into_owned()],
        None => SUITES.map(String::from).into(),
    }
}

fn explain(cache: &Cache, missing: &[Part], failures: &[String]) -> String {
    let cure = |part: &Part| match part {
        _ if part.program(cache).exists() => format!("The earlier {} is kept.", part.name()),
        Part::Qemu => {
            "Or install QEMU 10.2 to 11.1 with plugins, on the PATH or in PTSLICE_QEMU.".into()
        }
        Part::Kernel(_) => "Or give a kernel of your own to --kernel (`ptslice vm config`).".into(),
        Part::Perf => "Or install perf 6.13 or later, and leave out --perf.".into(),
    };
    let lines: Vec<_> = failures.iter().cloned().chain(missing.iter().map(cure)).collect();
    format!("can't set up the guest: {}", lines.join("\n"))
}

fn install(cache: &Cache, apt: &Apt, part: Part) -> Result<()> {
    let scratch = cache.scratch()?;
    let (draft, place) = (scratch.path().join(part.name()), cache.path(part.name()));
    fs::create_dir(&draft)?;
    part.build(cache, apt, &draft)?;
    // The files must be on disk before the rename, or a power cut could leave half a part in place.
    nix::unistd::syncfs(fs::File::open(&draft)?)?;
    if renameat2(AT_FDCWD, &draft, AT_FDCWD, &place, RenameFlags::RENAME_EXCHANGE).is_err() {
        let _ = fs::rename(&place, scratch.path().join("earlier"));
        fs::rename(&draft, &place)?;
    }
    Ok(())
}

/// A script that runs `command` from the usr/bin beside it, with the libraries that came with it.
fn write_launcher(path: &Path, command: &str) -> Result<()> {
    let script = format!(
        r#"#!/bin/sh
root=${{0%/*}}
# These characters would split the list of library directories.
case $root in *[:\;]*) exec 9<"$root"; root=/proc/self/fd/9 ;; esac
lib=$root/usr/lib/x86_64-linux-gnu
exec "$lib/ld-linux-x86-64.so.2" --library-path "$lib" "$root"/usr/bin/{command} "$@"
"#
    );
    fs::write(path, script)?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}

/// Leaves what an installed kernel has in /lib/modules/RELEASE: the image, its config and its modules.
fn unpack_kernel(apt: &Apt, flavour: Flavour, draft: &Path) -> Result<()> {
    let newest = if flavour == Flavour::Rt { "linux-image-rt-amd64" } else { "linux-image-amd64" };
    let needs = apt.dependencies(newest)?;
    let release = needs.iter().find_map(|package| package.strip_prefix("linux-image-"));
    let release = release.with_context(|| format!("{newest} names no kernel"))?;
    let packages = ["base", "binary", "modules"].map(|kind| format!("linux-{kind}-{release}"));
    let root = draft.with_extension("root");
    apt.unpack(&packages, &root)?;
    fs::rename(root.join("usr/lib/modules").join(release), draft)?;
    log::info!("indexing the kernel's modules");
    Modules::in_directory(draft).write_index()
}
