//! The stash: numbered files on the host that a program in the guest writes with one instruction.
//!
//! The software PT unit serves the request, and its crate describes it. The guest's kernel takes no
//! part, so a write adds no interrupt to a trace, and what was written outlives a crash.
#![allow(unsafe_code)]

use std::path::{Path, PathBuf};

const LEAF: u64 = 0x4f50_5453;
const WRITTEN: u64 = 1;
const FAILED: u64 = 2;
/// The file that [`is_offered`] writes. Nobody reads it.
const PROBE: u64 = u64::MAX;

/// The control registers by which the host can read the caller's memory.
#[derive(Clone, Copy)]
pub struct Paging {
    pub cr3: u64,
    pub cr4: u64,
}

/// Whether this process may use the stash. Only the command that the host started may, and only if
/// the host asked for one.
pub fn is_offered() -> bool {
    crate::guest::in_guest()
        && std::os::unix::process::parent_id() == 1
        && nix::unistd::getsid(None) == Ok(nix::unistd::getpid())
        && matches!(request(PROBE, 0, &[]).status, WRITTEN | FAILED)
}

/// Writes `bytes` at `offset` of a file, which then ends after them. Their pages must be present.
pub fn write(number: u64, offset: u64, bytes: &[u8]) -> Option<Paging> {
    let answer = request(number, offset, bytes);
    if answer.status == WRITTEN { Some(answer.paging) } else { None }
}

/// Where the host finds a file.
pub fn path(stash: &Path, number: u64) -> PathBuf {
    stash.join(number.to_string())
}

struct Answer {
    status: u64,
    paging: Paging,
}

fn request(number: u64, offset: u64, bytes: &[u8]) -> Answer {
    let words = [number, offset, bytes.as_ptr().expose_provenance() as u64, bytes.len() as u64];
    let (status, cr3, cr4);
    // SAFETY: CPUID changes only these four registers, and the emulator only reads the memory.
    unsafe {
        std::arch::asm!(
            "mov {saved}, rbx", "cpuid", "mov rbx, {saved}",
            saved = out(reg) _,
            inout("rax") LEAF => status,
            inout("rcx") 0u64 => cr4,
            inout("rdx") words.as_ptr().expose_provenance() as u64 => cr3,
            options(nostack, preserves_flags),
        );
    }
    Answer { status, paging: Paging { cr3, cr4 } }
}
