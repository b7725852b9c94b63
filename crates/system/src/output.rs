//! Writing results safely while we may be root.
//!
//! No link that another user planted is followed. Only a result's owner can read it, and under sudo
//! that owner is the user who ran sudo.

use crate::process::sudo_user;
use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, openat, readlinkat, renameat};
use nix::sys::stat::{FileStat, Mode, SFlag, fchmod, fstat, fstatat, mkdirat};
use nix::unistd::{AccessFlags, UnlinkatFlags, access, fchown, geteuid, linkat, unlinkat};
use signal_hook::consts::SIGXFSZ;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Once};

/// The kernel's own limit on links in one path.
const MAX_LINKS: u32 = 40;

/// Creates a private file, in place of any regular file of that name. A device such as /dev/stdout
/// is written as it is.
pub fn create(path: &Path) -> Result<File> {
    let create = || match Destination::of(path)? {
        Destination::Stream(file) => Ok(file),
        Destination::Name(parent, name) => {
            // Truncating would write through a hard link.
            let _ = unlinkat(&parent, name, UnlinkatFlags::NoRemoveDir);
            new_file(parent.as_fd(), name)
        }
    };
    create().with_context(|| cannot_write(path))
}

/// Like [`create`], but an earlier file stays until `write` has succeeded.
pub fn write_whole<T>(path: &Path, write: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    let write = |file: &mut File| write(file).map_err(|error| name_the_file(error, path));
    let (parent, name) = match Destination::of(path).with_context(|| cannot_write(path))? {
        Destination::Stream(mut file) => return write(&mut file),
        Destination::Name(parent, name) => (parent, name),
    };
    let draft = unused_draft_name(&parent);
    let mut file = new_file(parent.as_fd(), &draft).with_context(|| cannot_write(path))?;
    let result = write(&mut file).and_then(|value| {
        renameat(&parent, &*draft, &parent, name).with_context(|| cannot_write(path))?;
        Ok(value)
    });
    if result.is_err() {
        let _ = unlinkat(&parent, &*draft, UnlinkatFlags::NoRemoveDir);
    }
    result
}

/// Makes a write past `ulimit -f` an error. By default SIGXFSZ would kill us before we can clean up.
pub fn survive_file_size_limit() {
    static HANDLER: Once = Once::new();
    // Programs that we start would inherit an ignored signal, but not a handler.
    HANDLER.call_once(|| drop(signal_hook::flag::register(SIGXFSZ, Arc::default())));
}

/// A killed run may have left a draft, and in a container it may have had our process id.
fn unused_draft_name(parent: &OwnedFd) -> OsString {
    let name =
        |attempt: u32| OsString::from(format!(".ptslice-{}-{attempt}.part", std::process::id()));
    let is_unused = |name: &OsString| within(parent, name).symlink_metadata().is_err();
    (0..).map(name).find(is_unused).expect("a directory has fewer entries")
}

/// Says which file a lack of room is about. Other errors may be about the writer's input.
fn name_the_file(error: anyhow::Error, path: &Path) -> anyhow::Error {
    use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    let kind = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
    let is_bare = error.chain().count() == 1;
    match kind {
        Some(FileTooLarge | QuotaExceeded | StorageFull) if is_bare => {
            error.context(cannot_write(path))
        }
        _ => error,
    }
}

fn cannot_write(path: &Path) -> String {
    format!("can't write {}", path.display())
}

enum Destination<'a> {
    Stream(File),
    Name(OwnedFd, &'a OsStr),
}

impl<'a> Destination<'a> {
    fn of(path: &'a Path) -> Result<Self> {
        let descriptors = ["/dev/fd", "/proc/self/fd"].map(|directory| Some(Path::new(directory)));
        let standard = ["/dev/stdout", "/dev/stderr"].map(Path::new);
        if standard.contains(&path) || descriptors.contains(&path.parent()) {
            return Ok(Self::Stream(File::options().append(true).open(path)?));
        }
        let (parent, name) = locate(path)?;
        let Some(found) = stat_if_present(&parent, name)? else {
            return Ok(Self::Name(parent, name));
        };
        match file_type(&found) {
            SFlag::S_IFREG => Ok(Self::Name(parent, name)),
            SFlag::S_IFDIR => bail!("it is a directory"),
            SFlag::S_IFCHR | SFlag::S_IFIFO if is_trusted(&found) => {
                let flags = OFlag::O_WRONLY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
                Ok(Self::Stream(openat(&parent, name, flags, Mode::empty())?.into()))
            }
            _ => bail!("it is not a regular file"),
        }
    }
}

/// A private directory, written only through its descriptor.
///
/// It begins as a draft beside its place. Whatever is in that place stays until [`Self::publish`],
/// and a draft that is dropped before then is removed.
pub struct Directory {
    descriptor: OwnedFd,
    parent: OwnedFd,
    place: PathBuf,
    /// Its name in `parent`, until it is published.
    draft_name: Option<OsString>,
}

impl Directory {
    pub fn draft(place: &Path) -> Result<Self> {
        let draft = || {
            let (parent, _) = locate(place)?;
            let name = unused_draft_name(&parent);
            mkdirat(&parent, &*name, Mode::S_IRWXU)?;
            let descriptor = open_directory(parent.as_fd(), &name)?;
            give_to_user(&descriptor);
            anyhow::Ok(Self { descriptor, parent, place: place.into(), draft_name: Some(name) })
        };
        draft().with_context(|| cannot_write(place))
    }

    /// Moves the draft to its place, and what was there to `NAME.old`, in place of the one before.
    /// Both must pass `is_replaceable`, so that a mistyped name destroys nothing.
    pub fn publish(&mut self, is_replaceable: impl Fn(&Path) -> bool) -> Result<()> {
        let Some(draft) = &self.draft_name else { return Ok(()) };
        let publish = || {
            let name = self.place.file_name().context("it names no file")?;
            vacate(&self.parent, name, is_replaceable)?;
            anyhow::Ok(renameat(&self.parent, &**draft, &self.parent, name)?)
        };
        publish().with_context(|| cannot_write(&self.place))?;
        self.draft_name = None;
        Ok(())
    }

    /// A path for reading it, which holds while this is open.
    pub fn path(&self) -> PathBuf {
        within(&self.descriptor, "".as_ref())
    }

    /// Holds disk space until the returned file is dropped.
    pub fn reserve(&self, bytes: usize) -> Result<File> {
        let name = OsStr::new(".reserve");
        let mut file = new_file(self.descriptor.as_fd(), name)?;
        unlinkat(&self.descriptor, name, UnlinkatFlags::NoRemoveDir)?;
        file.write_all(&vec![0; bytes])?;
        Ok(file)
    }

    /// Creates a new file at a path inside, and the directories that lead to it.
    pub fn create(&self, path: impl AsRef<Path>) -> Result<File> {
        let path = path.as_ref();
        let create =
            || self.make_way(path).and_then(|(parent, name)| new_file(parent.as_fd(), name));
        create().with_context(|| cannot_write(path))
    }

    /// As [`Self::create`], but takes in a regular file of ours from a private directory, without a copy.
    pub fn link(&self, source: &Path, path: &Path) -> Result<()> {
        let (parent, name) = self.make_way(path)?;
        let file = File::open(source)?.into();
        fchmod(&file, Mode::S_IRUSR | Mode::S_IWUSR)?;
        linkat(AT_FDCWD, source, &parent, name, AtFlags::empty())?;
        give_to_user(&file);
        Ok(())
    }

    /// Returns the directory that is to hold `path`, and the name in it.
    fn make_way<'a>(&self, path: &'a Path) -> Result<(OwnedFd, &'a OsStr)> {
        let mut parent = self.descriptor.try_clone()?;
        for part in path.parent().into_iter().flat_map(Path::components) {
            let Component::Normal(name) = part else { bail!("it lies outside the directory") };
            let made = mkdirat(&parent, name, Mode::S_IRWXU).is_ok();
            parent = open_directory(parent.as_fd(), name)?;
            if made {
                give_to_user(&parent);
            }
        }
        Ok((parent, path.file_name().context("it names no file")?))
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        if let Some(draft) = &self.draft_name {
            let _ = std::fs::remove_dir_all(within(&self.parent, draft));
        }
    }
}

/// Fails if [`Directory::publish`] would, and changes nothing.
pub fn check_room(path: &Path, is_replaceable: impl Fn(&Path) -> bool) -> Result<()> {
    let check = || {
        let (parent, name) = locate(path)?;
        access(&within(&parent, "".as_ref()), AccessFlags::W_OK)?;
        is_taken(&parent, name, is_replaceable).map(drop)
    };
    check().with_context(|| cannot_write(path))
}

fn vacate(parent: &OwnedFd, name: &OsStr, is_replaceable: impl Fn(&Path) -> bool) -> Result<()> {
    if is_taken(parent, name, is_replaceable)? {
        let old = old_name(name);
        match within(parent, &old) {
            path if path.is_symlink() || path.is_file() => std::fs::remove_file(path),
            path if path.is_dir() => std::fs::remove_dir_all(path),
            _ => Ok(()),
        }
        .with_context(|| format!("can't remove {}", old.display()))?;
        renameat(parent, name, parent, &*old)?;
    }
    Ok(())
}

/// Whether something must be moved aside. It is an error if it may not be.
fn is_taken(
    parent: &OwnedFd,
    name: &OsStr,
    is_replaceable: impl Fn(&Path) -> bool,
) -> Result<bool> {
    if stat_if_present(parent, name)?.is_none() {
        return Ok(false);
    }
    ensure!(
        is_replaceable(&within(parent, name)),
        "it exists and is not a recording; choose another name"
    );
    let old = within(parent, &old_name(name));
    let expendable = old.is_symlink() || !old.exists() || is_replaceable(&old);
    ensure!(expendable, "{} is in the way and is not a recording", old_name(name).display());
    Ok(true)
}

fn old_name(name: &OsStr) -> OsString {
    [name, ".old".as_ref()].join(OsStr::new(""))
}

/// A path that reaches `name` through the open directory, whatever has been renamed since.
fn within(directory: &OwnedFd, name: &OsStr) -> PathBuf {
    Path::new(&format!("/proc/self/fd/{}", directory.as_raw_fd())).join(name)
}

/// The status of the file with this name, if there is one. A symbolic link is an error.
fn stat_if_present(parent: &OwnedFd, name: &OsStr) -> Result<Option<FileStat>> {
    match fstatat(parent, name, AtFlags::AT_SYMLINK_NOFOLLOW) {
        Ok(found) if file_type(&found) == SFlag::S_IFLNK => {
            bail!("it is a symbolic link; remove it, or name the place that it points to")
        }
        Ok(found) => Ok(Some(found)),
        Err(Errno::ENOENT) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}

/// The directory that holds `path`, and the name in it.
fn locate(path: &Path) -> Result<(OwnedFd, &OsStr)> {
    let name = path.file_name().context("it names no file")?;
    let parent = walk(AT_FDCWD, path.parent().unwrap_or(Path::new("")), &mut 0)?;
    Ok((parent, name))
}

/// Opens a directory step by step, following only links that root or the user made.
fn walk(start: BorrowedFd<'_>, path: &Path, links: &mut u32) -> Result<OwnedFd> {
    let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let mut here = openat(start, if path.has_root() { "/" } else { "." }, flags, Mode::empty())?;
    for part in path.components().filter(|part| *part != Component::RootDir) {
        let name = part.as_os_str();
        let next = openat(&here, name, flags, Mode::empty())?;
        let found = fstat(&next)?;
        here = if file_type(&found) == SFlag::S_IFLNK {
            ensure!(is_trusted(&found), "{} is another user's symbolic link", name.display());
            *links += 1;
            ensure!(*links <= MAX_LINKS, Errno::ELOOP);
            walk(here.as_fd(), Path::new(&readlinkat(&next, "")?), links)?
        } else {
            next
        };
    }
    Ok(here)
}

fn open_directory(parent: BorrowedFd<'_>, name: &OsStr) -> nix::Result<OwnedFd> {
    let flags = OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    openat(parent, name, flags, Mode::empty())
}

fn new_file(parent: BorrowedFd<'_>, name: &OsStr) -> Result<File> {
    survive_file_size_limit();
    let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    let file = openat(parent, name, flags, Mode::S_IRUSR | Mode::S_IWUSR)?;
    give_to_user(&file);
    Ok(file.into())
}

fn give_to_user(file: &OwnedFd) {
    if let Some((uid, gid)) = sudo_user() {
        // Some file systems have no owners, and the result is still worth having.
        let _ = fchown(file, Some(uid), Some(gid));
    }
}

fn file_type(found: &FileStat) -> SFlag {
    SFlag::from_bits_truncate(found.st_mode) & SFlag::S_IFMT
}

fn is_trusted(found: &FileStat) -> bool {
    let user = sudo_user().map_or(geteuid(), |(uid, _)| uid);
    found.st_uid == 0 || found.st_uid == user.as_raw()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};

    #[test]
    fn links_are_never_written_through() {
        let place = tempfile::tempdir().unwrap();
        let [victim, soft, hard] = ["victim", "soft", "hard"].map(|name| place.path().join(name));
        fs::write(&victim, "precious").unwrap();
        symlink(&victim, &soft).unwrap();
        fs::hard_link(&victim, &hard).unwrap();
        assert!(format!("{:#}", create(&soft).unwrap_err()).contains("symbolic link"));
        assert!(Directory::draft(&soft).unwrap().publish(|_| true).is_err());
        create(&hard).unwrap().write_all(b"result").unwrap();
        assert_eq!(fs::read_to_string(&victim).unwrap(), "precious");
        assert_eq!(fs::metadata(&hard).unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_failed_write_keeps_the_earlier_file() {
        let place = tempfile::tempdir().unwrap();
        let path = place.path().join("out");
        write_whole(&path, |file| Ok(file.write_all(b"first")?)).unwrap();
        assert!(write_whole(&path, |_| -> Result<()> { bail!("no") }).is_err());
        assert_eq!(fs::read_to_string(&path).unwrap(), "first");
        assert_eq!(fs::read_dir(place.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_draft_that_is_dropped_leaves_nothing_and_one_that_was_left_blocks_nothing() {
        let place = tempfile::tempdir().unwrap();
        let path = place.path().join("out");
        fs::write(&path, "earlier").unwrap();
        let draft = Directory::draft(&path).unwrap();
        draft.create("sub/data").unwrap();
        drop(draft);
        assert_eq!(fs::read_dir(place.path()).unwrap().count(), 1);
        std::mem::forget(Directory::draft(&path).unwrap());
        assert_eq!(fs::read_to_string(&path).unwrap(), "earlier");
        write_whole(&path, |file| Ok(file.write_all(b"later")?)).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "later");
    }

    #[test]
    fn only_a_recording_is_rotated() {
        let place = tempfile::tempdir().unwrap();
        let path = place.path().join("trace");
        let is_recording = |path: &Path| path.join("sub/data").exists();
        for text in ["1", "2", "3"] {
            let mut directory = Directory::draft(&path).unwrap();
            directory.publish(is_recording).unwrap();
            directory.create("sub/data").unwrap().write_all(text.as_bytes()).unwrap();
            assert!(directory.create("../escape").is_err());
        }
        assert_eq!(fs::read_to_string(place.path().join("trace.old/sub/data")).unwrap(), "2");
        assert!(Directory::draft(&path.join("sub")).unwrap().publish(is_recording).is_err());
        assert_eq!(fs::read_to_string(path.join("sub/data")).unwrap(), "3");
    }
}
