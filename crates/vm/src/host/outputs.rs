//! Putting what the guest wrote in its place on the host.

use crate::protocol::OUTPUT_DIRECTORY;
use anyhow::{Context, Result};
use nix::unistd::{AccessFlags, access};
use ptslice_system::output::{self, Directory};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Fails now if the output could not be written later.
pub fn check(path: &Path) -> Result<()> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    let place = if path.exists() && !path.is_file() { Some(path) } else { parent };
    access(place.unwrap_or(Path::new(".")), AccessFlags::W_OK)
        .map_err(std::io::Error::from)
        .with_context(|| format!("can't write {}", path.display()))
}

pub fn bring_back(
    share: &Path,
    outputs: &[&Path],
    make_room: &mut dyn FnMut(&Path) -> Result<()>,
) -> Result<()> {
    for (number, path) in outputs.iter().enumerate() {
        let written = share.join(OUTPUT_DIRECTORY).join(number.to_string());
        if written.symlink_metadata().is_ok() {
            make_room(path)?;
            place(&written, path)?;
        }
    }
    Ok(())
}

/// Only files and directories are taken, and only their owner may read them.
fn place(written: &Path, path: &Path) -> Result<()> {
    let found = written.symlink_metadata()?;
    if found.is_dir() {
        if !path.is_dir() {
            Directory::replace(path, |_| false)?;
        }
        for entry in fs::read_dir(written)? {
            let name = entry?.file_name();
            place(&written.join(&name), &path.join(&name))?;
        }
    } else if found.is_file() {
        output::write_whole(path, |file| {
            std::io::copy(&mut File::open(written)?, file)
                .with_context(|| format!("can't write {}", path.display()))?;
            if found.permissions().mode() & 0o100 != 0 && file.metadata()?.is_file() {
                file.set_permissions(Permissions::from_mode(0o700))?;
            }
            Ok(())
        })?;
    }
    Ok(())
}
