//! The recordings in ../shared/captures, which stock perf made under emulation.

use super::{shared, stdout_of};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

/// A capture's directory, with `perf.data` and `expected.json`.
pub fn capture(name: &str) -> PathBuf {
    let archive = shared("captures/captures.tar.zst");
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let unpacked = scratch.join("captures");
    // Several test programs may want them at once.
    let lock = File::create(scratch.join("captures.lock")).unwrap();
    lock.lock().unwrap();
    if !unpacked.exists() {
        let draft = tempfile::tempdir_in(scratch).unwrap();
        let mut tar = Command::new("tar");
        stdout_of(
            tar.args(["-I", "zstd --long=30", "-xf"]).arg(archive).arg("-C").arg(draft.path()),
        );
        std::fs::rename(draft.keep(), &unpacked).unwrap();
    }
    unpacked.join(name)
}
