//! The user's cache directory, which several ptslice processes may use at once.

use anyhow::{Context, Result};
use ptslice_system::Unsupported;
use ptslice_system::process::variable;
use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

pub struct Cache {
    root: PathBuf,
}

/// A private directory for one run. It is removed when dropped, or by the next run after a kill.
pub struct Scratch {
    directory: tempfile::TempDir,
    _in_use: File,
}

impl Cache {
    pub fn open() -> Result<Self> {
        let root = configured_root()
            .context("there is no home directory; set PTSLICE_CACHE to a directory")?;
        let cache = Self { root: std::path::absolute(root)? };
        cache.directory("locks")?;
        Ok(cache)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// A private directory in the cache, created if need be.
    pub fn directory(&self, name: &str) -> Result<PathBuf> {
        let path = self.path(name);
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&path);
        made.map_err(|error| self.unwritable(&error))?;
        Ok(path)
    }

    pub fn unwritable(&self, error: &std::io::Error) -> Unsupported {
        let root = self.root.display();
        Unsupported(format!("can't write to {root}: {error}; set PTSLICE_CACHE to another place"))
    }

    /// Held until the file is dropped. None if another process has it.
    pub fn try_lock(&self, name: &str) -> Result<Option<File>> {
        let file = self.lock_file(name)?;
        Ok(file.try_lock().ok().map(|()| file))
    }

    pub fn lock(&self, name: &str) -> Result<File> {
        let file = self.lock_file(name)?;
        file.lock().with_context(|| format!("can't lock {}", self.root.display()))?;
        Ok(file)
    }

    fn lock_file(&self, name: &str) -> Result<File> {
        Ok(File::create(self.path("locks").join(name)).map_err(|error| self.unwritable(&error))?)
    }

    pub fn scratch(&self) -> Result<Scratch> {
        let parent = self.directory("runs")?;
        let _lock = self.lock("runs")?;
        // A directory that nobody has locked was left by a run that was killed.
        for entry in fs::read_dir(&parent)?.flatten() {
            if File::open(entry.path()).is_ok_and(|directory| directory.try_lock().is_ok()) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        let directory = tempfile::tempdir_in(parent).map_err(|error| self.unwritable(&error))?;
        let in_use = File::open(&directory)?;
        in_use.lock()?;
        Ok(Scratch { directory, _in_use: in_use })
    }
}

impl Scratch {
    pub fn path(&self) -> &Path {
        self.directory.path()
    }
}

/// Where the cache is, whether or not it exists.
pub fn configured_root() -> Option<PathBuf> {
    if let Some(root) = variable("PTSLICE_CACHE") {
        return Some(root.into());
    }
    let caches = match variable("XDG_CACHE_HOME") {
        Some(caches) => PathBuf::from(caches),
        None => std::env::home_dir()?.join(".cache"),
    };
    Some(caches.join("ptslice"))
}

/// A file name that is equal for equal values.
pub fn key(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// Removes all but the `kept` entries of `directory` that were modified last.
pub fn remove_oldest(directory: &Path, kept: usize) {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort_by_cached_key(|path| path.metadata().and_then(|file| file.modified()).ok());
    for path in paths.iter().rev().skip(kept) {
        let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
    }
}
