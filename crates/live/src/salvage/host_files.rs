//! Files of a recording that go straight to the host's stash. Writing the kernel's code and symbols to
//! the guest's own file system first would take longer than all the rest of a short recording.

use super::checkpoint::{CopiedFile, FIRST_COPY, Stashed};
use ptslice_system::stash;
use std::io::{self, Write};
use std::path::PathBuf;

pub struct HostFiles(pub(super) Vec<CopiedFile>);

impl HostFiles {
    pub fn if_offered() -> Option<Self> {
        stash::is_offered().then(|| Self(Vec::new()))
    }

    /// `path` is within the recording's directory.
    pub fn create(&mut self, path: PathBuf) -> impl Write {
        let copy = Stashed { number: FIRST_COPY + self.0.len() as u64, length: 0 };
        &mut self.0.push_mut(CopiedFile { path: path.into(), inode: 0, copy }).copy
    }
}

impl Write for Stashed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        write(self.number, self.length, bytes)?;
        self.length += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes `bytes` at `offset` of a file in the stash, which then ends after them.
pub(super) fn write(number: u64, offset: u64, bytes: &[u8]) -> io::Result<()> {
    let attempt = || stash::write(number, offset, bytes);
    // The emulator needs the pages present, and the kernel may have moved one or not yet mapped it.
    let after_touching = || {
        let ends = bytes.iter().step_by(crate::linux::ring::PAGE).chain(bytes.last());
        ends.for_each(|&byte| _ = std::hint::black_box(byte));
        attempt()
    };
    let written = attempt().or_else(after_touching).or_else(after_touching);
    written
        .map(drop)
        .ok_or_else(|| io::Error::other("the host can't write to its cache; is that disk full?"))
}
