//! What the recorder knows of the emulated guest: from inside, and from the host after a crash.

use anyhow::Result;
use std::path::PathBuf;

/// Set for every process in the guest, to the CPU model.
pub const GUEST_VARIABLE: &str = "PTSLICE_GUEST";
/// Set in a guest that was booted from a build tree, to the path of its vmlinux.
pub const VMLINUX_VARIABLE: &str = "PTSLICE_GUEST_VMLINUX";

/// Whether this process runs in one of our guests.
pub fn in_guest() -> bool {
    std::env::var_os(GUEST_VARIABLE).is_some()
}

/// In a guest booted from a build tree, that tree's vmlinux. The path holds on the host too.
pub fn guest_vmlinux() -> Option<PathBuf> {
    std::env::var_os(VMLINUX_VARIABLE).map(PathBuf::from)
}

/// A guest that will never run again, while QEMU still holds its memory.
pub trait StoppedGuest {
    /// The directory of the [stash](crate::stash).
    fn stash(&self) -> PathBuf;

    fn read_physical(&mut self, address: u64, length: usize) -> Result<Vec<u8>>;

    /// Ends QEMU. After that the memory is gone.
    fn shut_down(&mut self);

    /// The end of a CPU's trace, which is known only after [`Self::shut_down`].
    fn unstored_trace(&self, cpu: u32) -> Option<UnstoredTrace>;
}

/// Where a PT unit would have written next, and the packets that it still held.
pub struct UnstoredTrace {
    /// The physical address of its output region. It is 0 if the kernel knows of all that was stored.
    pub region: u64,
    pub offset: u64,
    pub packets: Vec<u8>,
}
