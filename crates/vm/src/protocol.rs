//! What the host and the guest tell each other: files at the boot, then messages on a port.

use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

/// The paths in the initramfs, which also has links to the libraries from their places on the host.
pub mod boot {
    pub const INIT: &str = "/ptslice-init";
    pub const LIBRARIES: &str = "/ptslice-libraries";
    /// In the order of their names, each comes after those that it needs.
    pub const MODULES: &str = "/ptslice-modules";
    /// The [`Link`](super::Link)s, encoded.
    pub const LINKS: &str = "/ptslice-links";
    /// These two are empty, and tell by being there.
    pub const IS_STEADY: &str = "/steady";
    pub const WILL_BE_SAVED: &str = "/to-be-saved";
    /// What the first process says on the console before it waits for its job.
    pub const DONE: &str = "ptslice: booted";
}

/// The names under which this program stands in for those of kmod.
pub const MODULE_PROGRAMS: [&str; 3] = ["modprobe", "insmod", "rmmod"];

/// A symbolic link that the guest has on top of the host's files. No other link leads to its place.
#[derive(Hash, Serialize, Deserialize)]
pub struct Link {
    pub place: OsString,
    pub target: OsString,
}

/// In the session's share, output number N comes back as `out/N`.
pub const OUTPUT_DIRECTORY: &str = "out";

/// The most that one message carries.
pub const CHUNK: usize = 1 << 16;

#[derive(Clone, Serialize, Deserialize)]
pub enum Work {
    /// A program and its arguments.
    Command(Vec<OsString>),
    /// The argument for [`Hooks::call`](crate::Hooks::call).
    Call(Vec<u8>),
}

/// What the guest is to do, and its surroundings.
///
/// Paths are `OsString`s, because serde refuses a `PathBuf` that isn't UTF-8.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub work: Work,
    /// This program's file on the host.
    pub program: OsString,
    pub environment: Vec<(OsString, OsString)>,
    pub directory: OsString,
    pub umask: u32,
    pub hostname: OsString,
    pub now: SystemTime,
    /// The random generator of a steady guest keeps its saved state.
    pub is_steady: bool,
    pub outputs: Vec<OsString>,
    pub has_disk: bool,
    pub shows_console: bool,
    pub streams: Streams,
}

/// What the host's stdin, stdout and stderr are connected to.
#[derive(Serialize, Deserialize)]
pub struct Streams {
    pub stdin_is_terminal: bool,
    pub stdout_is_terminal: bool,
    pub stderr_is_terminal: bool,
    pub columns: u16,
    pub rows: u16,
    /// The command then gets the end of its input at once, and not whenever the host gets to that.
    pub stdin_is_empty: bool,
    /// If so, they share a pipe in the guest too, which keeps their order.
    pub stderr_is_stdout: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// From the guest: the command runs.
    Started,
    /// From the guest: what the command wrote. From the host: nobody reads that any more.
    Stdout,
    Stderr,
    /// From the guest: there is room for input. From the host: some input, or none at its end.
    Stdin,
    /// From the host: one byte, a signal for the command.
    Signal,
    /// From the host: do all the guest's CPUs still run? From the guest: they do.
    Alive,
    /// From the guest: one byte, the command's status. The outputs are in the share.
    Exited,
    /// From the guest: why it can't go on.
    Failed,
    /// From the host, before all else: a piece of the job, or nothing at its end.
    Job,
}

/// In the order of their numbers on the port.
const KINDS: [Kind; 9] = {
    use Kind::*;
    [Started, Stdout, Stderr, Stdin, Signal, Alive, Exited, Failed, Job]
};

pub struct Message {
    pub kind: Kind,
    pub payload: Vec<u8>,
}

/// The sending half of the port, for any thread.
#[derive(Clone)]
pub struct Sender(Arc<Mutex<File>>);

impl Sender {
    pub fn new(port: &File) -> io::Result<Self> {
        Ok(Self(Arc::new(Mutex::new(port.try_clone()?))))
    }

    /// A failure means that the other side is gone, which the receiving half finds out.
    pub fn send(&self, kind: Kind, payload: &[u8]) {
        let message = [&[kind as u8][..], &(payload.len() as u32).to_le_bytes(), payload].concat();
        let _ = self.0.lock().unwrap_or_else(PoisonError::into_inner).write_all(&message);
    }
}

pub fn receive(port: &mut impl Read) -> io::Result<Message> {
    let mut header = [0; 5];
    port.read_exact(&mut header)?;
    let [kind, length @ ..] = header;
    let length = u32::from_le_bytes(length) as usize;
    let kind = *KINDS.get(usize::from(kind)).ok_or(io::ErrorKind::InvalidData)?;
    if length > CHUNK {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut payload = vec![0; length];
    port.read_exact(&mut payload)?;
    Ok(Message { kind, payload })
}

pub fn receive_job(port: &mut impl Read) -> anyhow::Result<Job> {
    let mut bytes = Vec::new();
    loop {
        let piece = receive(port)?.payload;
        if piece.is_empty() {
            return Ok(postcard::from_bytes(&bytes)?);
        }
        bytes.extend(piece);
    }
}
