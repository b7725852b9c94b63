//! Telling whether a file has changed, without reading it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Changes whenever the file does.
#[derive(Hash, PartialEq)]
pub struct Stamp {
    inode: u64,
    size: u64,
    ctime: i64,
    ctime_nsec: i64,
}

impl Stamp {
    pub fn of(path: &Path) -> Option<Self> {
        let file = std::fs::metadata(path).ok()?;
        Some(Self {
            inode: file.ino(),
            size: file.size(),
            ctime: file.ctime(),
            ctime_nsec: file.ctime_nsec(),
        })
    }
}
