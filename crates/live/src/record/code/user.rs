//! Saves the files whose code a user-space trace runs, under `symfs/` with their full paths.

use crate::record::file::records::Mapping;
use anyhow::Result;
use object::{Object, ReadCache};
use ptslice_perf::file;
use ptslice_system::output::Directory;
use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub const VDSO: &[u8] = b"[vdso]";

#[derive(Default)]
pub struct UserFiles {
    /// With the build id of each.
    seen: HashMap<PathBuf, Option<Vec<u8>>>,
    /// Held open, so that deleting or replacing them loses nothing.
    waiting: Vec<(PathBuf, File)>,
    missed: BTreeSet<PathBuf>,
}

impl UserFiles {
    /// Opens the mapping's file if it is new, and returns its build id.
    pub fn note(&mut self, mapping: &Mapping<'_>) -> Option<Vec<u8>> {
        // The kernel calls anonymous memory `//anon`.
        let relative = mapping.name.strip_prefix(b"/").filter(|rest| !rest.starts_with(b"/"))?;
        let path = Path::new(OsStr::from_bytes(relative));
        if let Some(build_id) = self.seen.get(path) {
            return build_id.clone();
        }
        let process = PathBuf::from(format!("/proc/{}", mapping.pid?));
        let exact =
            process.join(format!("map_files/{:x}-{:x}", mapping.range.start, mapping.range.end));
        let places = [exact, process.join("root").join(path), Path::new("/").join(path)];
        // The process may have ended or mapped something else since, and then the build ids differ.
        let mut candidates =
            places.iter().filter_map(|place| open_regular(place)).map(|f| (build_id(&f), f));
        let Some((id, file)) =
            candidates.find(|(id, _)| mapping.build_id.is_none() || *id == mapping.build_id)
        else {
            self.missed.insert(path.into());
            return None;
        };
        self.missed.remove(path);
        self.waiting.push((path.into(), file));
        self.seen.insert(path.into(), id.clone());
        id
    }

    /// Copies one waiting file, and says whether there was one.
    pub fn save_one(&mut self, directory: &Directory) -> Result<bool> {
        let Some((path, mut file)) = self.waiting.pop() else { return Ok(false) };
        // Two mount namespaces may disagree on whether a path is a file or a directory.
        match directory.create(Path::new(file::SYMFS).join(&path)) {
            Ok(mut copy) => {
                file.rewind()?;
                std::io::copy(&mut file, &mut copy)?;
            }
            Err(_) => drop(self.missed.insert(path)),
        }
        Ok(true)
    }

    /// Returns a warning if any file was missed.
    pub fn finish(mut self, directory: &Directory) -> Result<Option<String>> {
        while self.save_one(directory)? {}
        let paths: Vec<_> =
            self.missed.iter().take(5).map(|path| format!("/{}", path.display())).collect();
        Ok((!paths.is_empty()).then(|| {
            format!(
                "{} files were gone before they could be saved: {}",
                self.missed.len(),
                paths.join(", ")
            )
        }))
    }
}

/// Every 64-bit process has the same one, so ours will do.
pub fn save_vdso(directory: &Directory) -> Result<()> {
    let maps = std::fs::read("/proc/self/maps")?;
    if let Some(vdso) = executable_mappings(0, &maps).find(|mapping| mapping.name == VDSO) {
        let mut code = vec![0; (vdso.range.end - vdso.range.start) as usize];
        File::open("/proc/self/mem")?.read_exact_at(&mut code, vdso.range.start)?;
        directory.create(Path::new(file::SYMFS).join(OsStr::from_bytes(VDSO)))?.write_all(&code)?;
    }
    Ok(())
}

/// From the text of /proc/PID/maps.
pub fn executable_mappings(pid: u32, maps: &[u8]) -> impl Iterator<Item = Mapping<'_>> {
    maps.split(|&byte| byte == b'\n').filter_map(move |line| {
        let mut columns = line.splitn(6, |&byte| byte == b' ');
        let mut column = || str::from_utf8(columns.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let ((start, end), rights, offset) = (column()?.split_once('-')?, column()?, column()?);
        let name = columns.nth(2).unwrap_or_default().trim_ascii_start();
        rights.contains('x').then_some(Mapping {
            pid: Some(pid),
            range: hex(start)?..hex(end)?,
            file_offset: hex(offset)?,
            name: if name.is_empty() { b"//anon" } else { name },
            build_id: None,
        })
    })
}

/// Opening a device can have effects, and a pipe would block.
fn open_regular(path: &Path) -> Option<File> {
    let open = || File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok();
    path.is_file().then(open)?.filter(|file| file.metadata().is_ok_and(|found| found.is_file()))
}

fn build_id(file: &File) -> Option<Vec<u8>> {
    Some(object::File::parse(&ReadCache::new(file)).ok()?.build_id().ok()??.to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maps_give_the_executable_mappings_with_whole_names() {
        let maps = b"1000-2000 r--p 00000000 fe:00 7   /bin/a b\n\
            2000-5000 r-xp 00001000 fe:00 7   /bin/a b\n7000-8000 rwxp 00000000 00:00 0 \n";
        let found: Vec<_> =
            executable_mappings(1, maps).map(|m| (m.range, m.file_offset, m.name)).collect();
        assert_eq!(
            found,
            [(0x2000..0x5000, 0x1000, &b"/bin/a b"[..]), (0x7000..0x8000, 0, b"//anon")]
        );
    }
}
