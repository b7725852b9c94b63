//! Bringing a guest's recording to the host, even if the guest crashes or hangs.
//!
//! In the guest, the recorder's `mirror` copies what its files have gained to the host's stash after
//! each drain, and then writes a `checkpoint`: how long the files are, and how far the rings are read.
//! On the host, `rescue` takes those files and closes the recording as the recorder would have. After a
//! crash, it first reads the rest of the `rings` from the stopped guest's `memory`.

mod checkpoint;
mod host_files;
mod memory;
mod mirror;
mod rescue;
mod rings;

pub(crate) use host_files::HostFiles;
pub(crate) use mirror::Mirror;
pub use rescue::{collect, mark_crash, rescue, windows_recorded};
