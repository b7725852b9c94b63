//! Keeping a recording when the guest that makes it crashes or hangs.
//!
//! In the guest, the recorder's `mirror` copies what its files have gained to the host's stash after
//! each drain, and then writes a `checkpoint`: how long the files are, and how far the rings are read.
//! On the host, `rescue` takes those files, reads the rest of the `rings` from the stopped guest's
//! `memory`, and closes the recording as the recorder would have.

mod checkpoint;
mod memory;
mod mirror;
mod rescue;
mod rings;

pub(crate) use mirror::Mirror;
pub use rescue::{mark_crash, rescue, windows_recorded};
