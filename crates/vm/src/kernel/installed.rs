//! The kernels that the host's distribution has installed.

use super::config::Config;
use super::modules::Modules;
use super::{Kernel, image};
use crate::cache::{self, Cache};
use crate::setup::distribution::host_path;
use crate::stamp::Stamp;
use anyhow::{Context, Result, anyhow, bail, ensure};
use ptslice_system::Unsupported;
use ptslice_system::procfs::{kernel_release, names_in};
use std::cmp::Reverse;
use std::fmt;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

/// The pausing of traces came with 6.13, and the stable series took it over with this release.
const OLDEST: [u32; 3] = [6, 12, 110];
/// In the cache, for readable copies of images and the configurations found inside images.
const DIRECTORY: &str = "host";

struct Candidate {
    release: String,
    image: PathBuf,
    modules: PathBuf,
}

/// An image that only root can read, as on Ubuntu.
#[derive(Debug)]
pub struct Unreadable {
    image: PathBuf,
    copy: PathBuf,
}

impl Unreadable {
    /// The shell makes the copy, so it is the user's.
    pub fn cure(&self) -> String {
        let quoted = |path: &Path| {
            let text = path.to_string_lossy();
            shlex::try_quote(&text).map_or(String::new(), Into::into)
        };
        format!("Copy it: sudo cat {} > {}", quoted(&self.image), quoted(&self.copy))
    }
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "only root can read {}", self.image.display())
    }
}

impl std::error::Error for Unreadable {}

/// The running kernel if it can be the guest's, else the newest that can.
pub fn best(cache: &Cache) -> Result<Kernel> {
    let (mut candidates, running) = (candidates(), kernel_release());
    candidates.sort_by_key(|one| Reverse((one.release == running, numbers_of(&one.release))));
    let mut failures = Vec::new();
    for candidate in &candidates {
        match candidate.usable(cache) {
            Ok(kernel) => return Ok(kernel),
            Err(error) => failures.push(error),
        }
    }
    // One that only needs copying is the nearest to working.
    let nearest = failures.into_iter().min_by_key(|error| !error.is::<Unreadable>());
    Err(nearest.unwrap_or_else(|| anyhow!("this host has no kernel with its modules installed")))
}

/// If `path` is the image of an installed kernel and can't be read, the user's copy of it.
pub fn in_place_of_unreadable(cache: &Cache, path: &Path) -> Result<Option<Kernel>> {
    if !is_forbidden(path) {
        return Ok(None);
    }
    let is_it = |candidate: &Candidate| Stamp::of(&candidate.image) == Stamp::of(path);
    let Some(candidate) = candidates().into_iter().find(is_it) else { return Ok(None) };
    candidate.open(cache).map(Some).map_err(|error| match error.downcast_ref::<Unreadable>() {
        Some(unreadable) => Unsupported(format!("{unreadable}\n{}", unreadable.cure())).into(),
        None => error,
    })
}

/// A removed kernel often leaves its modules' directory behind, so only those with an image count.
fn candidates() -> Vec<Candidate> {
    let homes = ["lib/modules", "usr/lib/modules"].map(host_path);
    let Some(home) = homes.into_iter().find(|home| home.is_dir()) else { return Vec::new() };
    let candidate = |release: String| {
        let modules = home.join(&release);
        let in_boot =
            ["vmlinuz", "kernel"].map(|name| host_path(&format!("boot/{name}-{release}")));
        let image =
            [modules.join("vmlinuz")].into_iter().chain(in_boot).find(|path| path.is_file())?;
        Some(Candidate { release, image, modules })
    };
    names_in(&home).into_iter().filter_map(candidate).collect()
}

impl Candidate {
    fn usable(&self, cache: &Cache) -> Result<Kernel> {
        let release = &self.release;
        ensure!(
            numbers_of(release)[..] >= OLDEST[..],
            "this host's Linux {release} is too old: recording needs 6.13 or later"
        );
        let kernel = self.open(cache)?;
        let Some(config) = &kernel.config else { return Ok(kernel) };
        let missing = config.missing(Some(&self.modules), 1);
        ensure!(missing.is_empty(), "this host's Linux {release} lacks {}", missing.join(" "));
        let modules = Modules::in_directory(&self.modules);
        if let Some(name) = config.boot_modules().find(|name| modules.file_of(name).is_none()) {
            bail!("the module {name} is not installed in {}", self.modules.display());
        }
        Ok(kernel)
    }

    fn open(&self, cache: &Cache) -> Result<Kernel> {
        let image = std::path::absolute(self.readable_image(cache)?)?;
        let unfit = || format!("can't boot {}", image.display());
        let release = image::release(&image).with_context(unfit)?;
        ensure!(release == self.release, "{}: it is {release}, whose modules it lacks", unfit());
        let configs = [self.modules.join("config"), host_path(&format!("boot/config-{release}"))];
        Ok(Kernel {
            config: configs.into_iter().find_map(Config::read).or_else(|| embedded(cache, &image)),
            modules: Some(std::path::absolute(&self.modules)?),
            vmlinux: None,
            image,
            release,
        })
    }

    fn readable_image(&self, cache: &Cache) -> Result<PathBuf> {
        if !is_forbidden(&self.image) {
            return Ok(self.image.clone());
        }
        let copy = cache.directory(DIRECTORY)?.join(format!("vmlinuz-{}", self.release));
        // A sudo that fails leaves an empty copy.
        let size = |path: &Path| fs::metadata(path).map(|file| file.len()).ok();
        if size(&copy) != size(&self.image) {
            bail!(Unreadable { image: self.image.clone(), copy });
        }
        Ok(copy)
    }
}

/// Arch has no other. Unpacking the image takes too long for every run, so the text is kept.
fn embedded(cache: &Cache, image: &Path) -> Option<Config> {
    let directory = cache.directory(DIRECTORY).ok()?;
    let kept = directory.join(format!("config-{}", cache::key(Stamp::of(image))));
    if !kept.exists() {
        let draft = tempfile::NamedTempFile::new_in(directory).ok()?;
        fs::write(&draft, image::embedded_config(image).unwrap_or_default()).ok()?;
        draft.persist(&kept).ok()?;
    }
    Config::read(kept)
}

fn is_forbidden(path: &Path) -> bool {
    // Opening a FIFO would wait.
    path.is_file()
        && File::open(path).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
}

fn numbers_of(release: &str) -> Vec<u32> {
    release.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}
