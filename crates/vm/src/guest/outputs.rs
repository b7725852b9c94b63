//! Copying what the command wrote into the session's share.

use crate::protocol::OUTPUT_DIRECTORY;
use crate::stamp::Stamp;
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub struct Outputs<'a> {
    roots: &'a [OsString],
    /// The host's earlier files show through, and must not pass for results.
    before: HashMap<PathBuf, Option<Stamp>>,
}

impl<'a> Outputs<'a> {
    pub fn before_the_command(roots: &'a [OsString]) -> Self {
        let paths = roots.iter().flat_map(|root| walk(root.into()));
        Self { roots, before: paths.map(|path| (path.clone(), Stamp::of(&path))).collect() }
    }

    pub fn hand_over(&self) -> io::Result<()> {
        for (number, root) in self.roots.iter().enumerate() {
            let copy_of_root = Path::new(OUTPUT_DIRECTORY).join(number.to_string());
            for path in walk(root.into()) {
                let mut copy = copy_of_root.clone();
                copy.extend(path.strip_prefix(root).unwrap_or(&path));
                let earlier = self.before.get(&path);
                if path.is_dir() && earlier.is_none() {
                    fs::create_dir_all(copy)?;
                } else if path.is_file() && earlier != Some(&Stamp::of(&path)) {
                    fs::create_dir_all(copy.parent().unwrap_or(&copy))?;
                    send(&path, &copy)?;
                }
            }
        }
        Ok(())
    }
}

/// The files and directories at and below `path`. Links are not followed.
fn walk(path: PathBuf) -> Vec<PathBuf> {
    let Ok(found) = path.symlink_metadata() else { return Vec::new() };
    if found.is_file() {
        return vec![path];
    }
    if !found.is_dir() {
        return Vec::new();
    }
    let entries = fs::read_dir(&path).into_iter().flatten().flatten();
    let mut paths = vec![path];
    paths.extend(entries.flat_map(|entry| walk(entry.path())));
    paths
}

/// Copying memory is slow under emulation, and sendfile copies once where read and write copy twice.
fn send(path: &Path, copy: &Path) -> io::Result<()> {
    let file = File::open(path)?;
    let mode = file.metadata()?.mode() & 0o100 | 0o600;
    let copy = File::options().write(true).create_new(true).mode(mode).open(copy)?;
    while nix::sys::sendfile::sendfile(&copy, &file, None, 1 << 30)? > 0 {}
    copy.sync_data()
}
