//! Putting what the guest wrote in its place on the host. Only files and directories are taken.

use anyhow::{Context, Result};
use nix::unistd::{AccessFlags, access};
use ptslice_system::output::{self, Directory};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Fails now if the output could not be written later.
pub fn check(path: &Path) -> Result<()> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    let place = if path.exists() && !path.is_file() { Some(path) } else { parent };
    access(place.unwrap_or(Path::new(".")), AccessFlags::W_OK)
        .map_err(io::Error::from)
        .with_context(|| format!("can't write {}", path.display()))
}

/// Copies what the guest wrote to `path`, into any directory that is there.
pub fn merge(written: &Path, path: &Path) -> Result<()> {
    let found = written.symlink_metadata()?;
    if found.is_dir() {
        if !path.is_dir() {
            Directory::draft(path)?.publish(|_| false)?;
        }
        for entry in fs::read_dir(written)? {
            let name = entry?.file_name();
            merge(&written.join(&name), &path.join(&name))?;
        }
    } else if found.is_file() {
        output::write_whole(path, |file| {
            copy(written, file).with_context(|| format!("can't write {}", path.display()))
        })?;
    }
    Ok(())
}

/// Puts a copy of the directory `written` at `path`, whole or not at all.
pub fn replace(written: &Path, path: &Path, is_replaceable: impl Fn(&Path) -> bool) -> Result<()> {
    let mut draft = Directory::draft(path)?;
    copy_into(&draft, written, Path::new(""))
        .with_context(|| format!("can't write {}", path.display()))?;
    draft.publish(is_replaceable)
}

fn copy_into(draft: &Directory, root: &Path, below: &Path) -> Result<()> {
    for entry in fs::read_dir(root.join(below))? {
        let entry = entry?;
        let (name, file_type) = (below.join(entry.file_name()), entry.file_type()?);
        if file_type.is_dir() {
            copy_into(draft, root, &name)?;
        } else if file_type.is_file() && draft.link(&entry.path(), &name).is_err() {
            // It is on another file system.
            copy(&entry.path(), &mut draft.create(&name)?)?;
        }
    }
    Ok(())
}

/// Of the permissions, only the owner's right to execute is taken over.
fn copy(written: &Path, file: &mut File) -> io::Result<()> {
    let mut source = File::open(written)?;
    io::copy(&mut source, file)?;
    if source.metadata()?.permissions().mode() & 0o100 != 0 && file.metadata()?.is_file() {
        file.set_permissions(Permissions::from_mode(0o700))?;
    }
    Ok(())
}
