//! What is left of a run once its guest is gone.

use super::launch::{SHARE, STASH};
use super::outputs;
use super::signals::Signals;
use crate::cache::{self, Cache, Scratch};
use crate::protocol::OUTPUT_DIRECTORY;
use anyhow::{Result, anyhow};
use std::fs;
use std::path::{Path, PathBuf};

/// How many outputs that could not be put in their place stay in the cache.
const KEPT_OUTPUTS: usize = 3;

pub struct Finished {
    pub crash: Option<Crash>,
    pub(super) status: Result<u8>,
    /// Whether the guest has copied all its outputs to the share.
    pub(super) has_handed_over: bool,
    pub(super) cache: Cache,
    pub(super) scratch: Scratch,
    /// Signals wait until the outputs are in their places.
    pub(super) _signals: Signals,
}

/// The guest's kernel crashed or hung, or the guest was stopped by force.
pub struct Crash {
    /// One line.
    pub reason: String,
    pub console: String,
}

impl Finished {
    /// Where the output with this index is, if the guest wrote it and handed it over.
    fn output(&self, index: usize) -> Option<PathBuf> {
        let outputs = self.scratch.path().join(SHARE).join(OUTPUT_DIRECTORY);
        let path = outputs.join(index.to_string());
        // The guest can make links in the share, and they would lead to the host's files.
        let is_there = !outputs.is_symlink() && !path.is_symlink() && path.exists();
        if self.has_handed_over && is_there { Some(path) } else { None }
    }

    pub fn stash(&self) -> PathBuf {
        self.scratch.path().join(STASH)
    }

    /// Where the software PT unit has left its log of values, if it was asked for one.
    pub fn values(&self) -> PathBuf {
        self.stash().join("values")
    }

    /// Puts the outputs at `paths`, beside what is in a directory there, and returns the status.
    pub fn merge_outputs(self, paths: &[&Path]) -> Result<u8> {
        for (index, path) in paths.iter().enumerate() {
            if let Some(written) = self.output(index) {
                outputs::merge(&written, path).map_err(|error| self.keep(&written, error))?;
            }
        }
        self.status
    }

    /// Puts the directory `written` at `path`, whole or not at all. What was there becomes `NAME.old`.
    pub fn replace_directory(
        &self,
        written: &Path,
        path: &Path,
        is_replaceable: impl Fn(&Path) -> bool,
    ) -> Result<()> {
        outputs::replace(written, path, is_replaceable).map_err(|error| self.keep(written, error))
    }

    /// The command's exit status, or why there is none.
    pub fn status(self) -> Result<u8> {
        self.status
    }

    /// Saves an output that could not be put in its place, and adds to the error where it is.
    fn keep(&self, written: &Path, error: anyhow::Error) -> anyhow::Error {
        let keep = || {
            let directory = self.cache.directory("unplaced")?;
            let place = directory.join(cache::key(written));
            fs::rename(written, &place)?;
            cache::remove_oldest(&directory, KEPT_OUTPUTS);
            anyhow::Ok(place)
        };
        // A reader that closed its pipe doesn't want the output.
        let is_unwanted = error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe);
        if is_unwanted {
            return error;
        }
        match keep() {
            Ok(place) => anyhow!("{error:#}\n  for now it is kept at {}", place.display()),
            Err(_) => error,
        }
    }
}
