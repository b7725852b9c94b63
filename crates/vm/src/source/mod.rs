//! Debug information and source files for Debian's kernel, cut down to what a guest can run.
//!
//! Each kernel gets a directory that is named after its build id and laid out like a build tree:
//! `vmlinux`, the source files, and `modules/NAME-BUILDID.ko.zst`. It is made in a scratch directory
//! and renamed into its place, so it is whole or absent.

mod archive;
mod build;
mod files;
mod unpack;

use crate::cache::{self, Cache};
use crate::debian::{self, apt::Apt};
use anyhow::{Result, anyhow, bail, ensure};
use build::Build;
use indicatif::DecimalBytes;
use ptslice_system::Unsupported;
use ptslice_system::process::{find_program, variable};
use std::fs;
use std::path::{Path, PathBuf};

const DIRECTORY: &str = "source";
/// Earlier recordings need their own kernel's files, and the mirror may no longer have them.
const KEPT_KERNELS: usize = 4;
/// What is kept, in percent of the download, as measured on Linux 7.3. No list tells it beforehand.
const KEPT_PERCENT: u64 = 75;

/// Where [`provide`] found or put a kernel's files.
pub struct Provided {
    pub vmlinux: PathBuf,
    pub tree: PathBuf,
}

/// Where the views look: it has a directory for each kernel that was fetched, and need not exist.
pub fn directory() -> Option<PathBuf> {
    if variable("PTSLICE_IGNORE_SOURCE").is_some() {
        return None;
    }
    Some(std::path::absolute(cache::configured_root()?).ok()?.join(DIRECTORY))
}

/// Fetches the files for the kernel in this bzImage, unless the cache has them.
pub fn provide(image: &Path) -> Result<Provided> {
    let cache = Cache::open()?;
    let provided = Build::of(image).and_then(|build| provide_for(&cache, &build));
    provided.map_err(|error| Unsupported(format!("can't set up source lines: {error:#}")).into())
}

fn provide_for(cache: &Cache, build: &Build) -> Result<Provided> {
    let tree = cache.path(DIRECTORY).join(&build.id);
    let vmlinux = tree.join(unpack::VMLINUX);
    if !vmlinux.is_file() {
        let _lock = match cache.try_lock(DIRECTORY)? {
            Some(lock) => lock,
            None => {
                log::info!("waiting for another ptslice to finish setting up source lines");
                cache.lock(DIRECTORY)?
            }
        };
        // The other ptslice may have fetched the same.
        if !vmlinux.is_file() {
            fetch(cache, build, &tree)?;
        }
    }
    Ok(Provided { vmlinux, tree })
}

fn fetch(cache: &Cache, build: &Build, place: &Path) -> Result<()> {
    ensure!(find_program("xz".as_ref()).is_some(), "unpacking them needs xz. Install xz-utils.");
    // This also frees the room that a killed run took.
    let scratch = cache.scratch()?;
    let state = cache.directory("apt-source")?;
    let packages = build.packages().map(|name| format!("{name}={}", build.version));
    let (apt, download) = find_packages(&state, build, &packages)?;
    let kept = download * KEPT_PERCENT / 100;
    log::info!(
        "source lines for Linux {}: fetching {}, of which about {} will be kept in {}",
        build.release,
        DecimalBytes(download),
        DecimalBytes(kept),
        place.display()
    );
    check_room(&state, download + kept)?;
    // After a failure or a kill the downloads stay, so that the next try can go on with them.
    let downloads = apt.download(&packages)?;
    let draft = scratch.path().join("draft");
    let unpacked = unpack::all(build, &downloads, &draft);
    let _ = fs::remove_dir_all(state);
    let summary = unpacked?;

    // The files must be on disk before the rename, or a power cut could leave half of them in place.
    nix::unistd::syncfs(fs::File::open(&draft)?)?;
    let parent = cache.directory(DIRECTORY)?;
    // What lies there has lost its vmlinux.
    let _ = fs::rename(place, scratch.path().join("earlier"));
    fs::rename(&draft, place)?;
    cache::remove_oldest(&parent, KEPT_KERNELS);
    log::info!("kept {summary}");
    Ok(())
}

/// The first suite that has the packages, and their size.
fn find_packages(state: &Path, build: &Build, packages: &[String]) -> Result<(Apt, u64)> {
    let mut failure = anyhow!("no suite is named");
    for suite in debian::suites() {
        let apt = Apt::update(state, &suite)?;
        match apt.download_size(packages) {
            Ok(size) => return Ok((apt, size)),
            Err(error) => failure = error,
        }
    }
    bail!(
        "the mirror lacks the packages of Linux {}: {failure:#}\nDebian drops a kernel soon after \
         the next one. `ptslice vm setup --update --source` fetches the newest; then record again.",
        build.version
    )
}

/// What an earlier try has downloaded into `state` needs no more room.
fn check_room(state: &Path, needed: u64) -> Result<()> {
    let needed = needed.saturating_sub(size_below(state));
    let disk = nix::sys::statvfs::statvfs(state)?;
    let free = disk.blocks_available().saturating_mul(disk.fragment_size());
    ensure!(
        free >= needed,
        "that needs {} more, and the cache's disk has {} free. Make room, or set PTSLICE_CACHE \
         to another place.",
        DecimalBytes(needed),
        DecimalBytes(free)
    );
    Ok(())
}

fn size_below(directory: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => size_below(&entry.path()),
        metadata => metadata.map_or(0, |metadata| metadata.len()),
    };
    fs::read_dir(directory).into_iter().flatten().flatten().map(size).sum()
}
