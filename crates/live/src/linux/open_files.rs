//! The limit on open files. Events times threads times CPUs soon passes the usual 1,024.

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use ptslice_system::Unsupported;
use std::fs::File;
use std::sync::OnceLock;

/// Enough for the files that are open at once after the events.
const SPARE: usize = 12;

/// The soft and the hard limit that this process was started with.
static INHERITED: OnceLock<Option<(u64, u64)>> = OnceLock::new();

/// Raises the soft limit as far as the hard one allows.
pub fn raise_limit() {
    if let Some((_, hard)) = *INHERITED.get_or_init(|| getrlimit(Resource::RLIMIT_NOFILE).ok()) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}

/// For the traced command, which may rely on a low limit, as users of select(2) do.
pub fn restore_limit() {
    if let Some(&Some((soft, hard))) = INHERITED.get() {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft, hard);
    }
}

/// Fails if the events have left too few descriptors. A file in /proc that can't be opened would
/// otherwise pass for one that doesn't exist.
pub fn require_spare() -> Result<()> {
    let spare: std::io::Result<Vec<_>> =
        (0..SPARE).map(|_| File::open("/proc/self/stat")).collect();
    Ok(spare.map(drop)?)
}

/// Adds the cure to an error that comes from the limit, and leaves any other as it is.
pub fn explain(error: anyhow::Error) -> anyhow::Error {
    // Some errors keep only the text of their cause.
    let message = format!("{error:#}");
    if !message.contains(Errno::EMFILE.desc()) {
        return error;
    }
    Unsupported(format!(
        "{}\n  ptslice needs a descriptor for each event, thread and CPU, and the limit is {}\n  \
         raise it with `ulimit -n`, or use -a, which needs none for each thread",
        message.lines().next().unwrap_or_default(),
        getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft)
    ))
    .into()
}
