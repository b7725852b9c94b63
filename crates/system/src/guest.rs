//! What a process can learn about the emulated guest that it runs in.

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
