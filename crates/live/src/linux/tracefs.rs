//! Tracepoints' ids and formats.
#![allow(unsafe_code)]

use super::event::{self, Attr, abi};
use super::rights;
use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use ptslice_perf::tracepoint::Format;
use ptslice_system::Unsupported;
use ptslice_text::suggestion;
use std::io::{ErrorKind, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::LazyLock;

pub struct Tracefs {
    root: PathBuf,
    /// A mount that is attached nowhere, and so ends with this process however that ends.
    _private: Option<OwnedFd>,
}

#[derive(Clone, Debug)]
pub struct Tracepoint {
    /// `system:event`
    pub name: String,
    pub id: u64,
    /// The text of its `format` file.
    pub format: String,
}

impl Tracepoint {
    pub fn attr(&self) -> Attr {
        event::attr(abi::PERF_TYPE_TRACEPOINT, self.id)
    }

    pub fn fields(&self) -> Option<Format> {
        Format::parse(&self.format)
    }
}

impl Tracefs {
    /// Uses the system's mount, or else a private one.
    pub fn open() -> Result<Self> {
        if let Some(root) = mount_point() {
            return match std::fs::read(root.join("events/header_page")) {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    Err(Unsupported(rights::tracefs_is_closed(&root)).into())
                }
                _ => Ok(Self { root, _private: None }),
            };
        }
        let mount = mount_detached().map_err(|errno| Unsupported(rights::no_tracefs(errno)))?;
        let root = format!("/proc/self/fd/{}", mount.as_raw_fd()).into();
        Ok(Self { root, _private: Some(mount) })
    }

    /// A file under tracefs, such as `events/header_page`.
    pub fn read(&self, file: &str) -> std::io::Result<String> {
        std::fs::read_to_string(self.root.join(file))
    }

    /// Writes one command to a control file, such as `kprobe_events`, leaving the rest of it alone.
    pub fn append(&self, file: &str, line: &str) -> std::io::Result<()> {
        std::fs::File::options().append(true).open(self.root.join(file))?.write_all(line.as_bytes())
    }

    /// The tracepoint `system:event`, or `None` if this kernel lacks it.
    pub fn find(&self, name: &str) -> Result<Option<Tracepoint>> {
        let is_name = |part: &str| !part.is_empty() && !part.contains(['/', '.', '\0']);
        let Some((system, event)) = name.split_once(':').filter(|(s, e)| is_name(s) && is_name(e))
        else {
            return Ok(None);
        };
        let format = match self.read(&format!("events/{system}/{event}/format")) {
            Ok(format) => format,
            Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                bail!(Unsupported(rights::tracefs_is_closed(&self.root)))
            }
            Err(error) => return Err(error).context(format!("can't read the format of {name}")),
        };
        let id = format.lines().find_map(|line| line.strip_prefix("ID: ")?.parse().ok());
        let id = id.with_context(|| format!("the format of {name} has no ID"))?;
        Ok(Some(Tracepoint { name: name.to_owned(), id, format }))
    }

    /// Like [`Self::find`], with an error that suggests a similar name.
    pub fn tracepoint(&self, name: &str) -> Result<Tracepoint> {
        self.find(name)?.with_context(|| {
            format!("this kernel has no tracepoint {name}{}", suggestion(name, self.names()))
        })
    }

    /// Every tracepoint, as `system:event`.
    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<_> =
            self.read("available_events").unwrap_or_default().lines().map(Into::into).collect();
        names.sort();
        names
    }
}

/// Where the system had mounted tracefs at the first call.
pub fn mount_point() -> Option<PathBuf> {
    static PLACE: LazyLock<Option<PathBuf>> = LazyLock::new(find_mount_point);
    PLACE.clone()
}

fn find_mount_point() -> Option<PathBuf> {
    let mounts = std::fs::read_to_string("/proc/self/mounts").ok()?;
    mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, path, "tracefs", ..] if !path.contains('\\') => Some(path.into()),
        _ => None,
    })
}

fn mount_detached() -> Result<OwnedFd, Errno> {
    const CLOEXEC: libc::c_uint = 1;
    const FSCONFIG_CMD_CREATE: libc::c_uint = 6;
    let none = std::ptr::null::<libc::c_char>();
    // SAFETY: the calls read only the constant name, and each descriptor that they return is new.
    unsafe {
        let own = |fd: libc::c_long| Errno::result(fd).map(|fd| OwnedFd::from_raw_fd(fd as i32));
        let context = own(libc::syscall(libc::SYS_fsopen, c"tracefs".as_ptr(), CLOEXEC))?;
        let fd = context.as_raw_fd();
        Errno::result(libc::syscall(libc::SYS_fsconfig, fd, FSCONFIG_CMD_CREATE, none, none, 0))?;
        own(libc::syscall(libc::SYS_fsmount, fd, CLOEXEC, 0))
    }
}
