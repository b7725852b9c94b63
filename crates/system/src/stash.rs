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

const PAGE: usize = 4096;

#[derive(Clone, Copy)]
enum Request {
    Write = 0,
    Copy = 1,
}

/// The control registers by which the host can read the caller's memory.
#[derive(Clone, Copy)]
pub struct Paging {
    pub cr3: u64,
    pub cr4: u64,
}

/// Whether this process may use the stash. Only the command that the host started may, and only if
/// the host asked for one.
pub fn is_offered() -> bool {
    paging().is_some()
}

/// The caller's, if the stash [is offered](is_offered).
pub fn paging() -> Option<Paging> {
    let is_the_command = crate::guest::in_guest()
        && std::os::unix::process::parent_id() == 1
        && nix::unistd::getsid(None) == Ok(nix::unistd::getpid());
    let answer = is_the_command.then(|| request(Request::Write, [PROBE, 0, 0, 0]))?;
    matches!(answer.status, WRITTEN | FAILED).then_some(answer.paging)
}

/// Writes `bytes` at `offset` of a file, which then ends after them. Their pages must be present.
pub fn write(number: u64, offset: u64, bytes: &[u8]) -> Option<Paging> {
    let address = bytes.as_ptr().expose_provenance() as u64;
    let answer = request(Request::Write, [number, offset, address, bytes.len() as u64]);
    if answer.status == WRITTEN { Some(answer.paging) } else { None }
}

/// Has the emulator fill `bytes` from `address` on, with zeros for pages that are not present.
///
/// # Safety
/// The page tables at `cr3` must map this process's memory as its own do.
pub unsafe fn read_memory(cr3: u64, address: u64, bytes: &mut [u8]) -> bool {
    // The emulator causes no page fault, so each page must be present and no longer be shared.
    for page in bytes.chunks_mut(PAGE) {
        for end in [0, page.len() - 1] {
            // SAFETY: the pointer comes from a reference.
            unsafe { std::ptr::write_volatile(&raw mut page[end], 0) };
        }
    }
    let destination = bytes.as_mut_ptr().expose_provenance() as u64;
    request(Request::Copy, [cr3, destination, address, bytes.len() as u64]).status == WRITTEN
}

/// Where the host finds a file.
pub fn path(stash: &Path, number: u64) -> PathBuf {
    stash.join(number.to_string())
}

struct Answer {
    status: u64,
    paging: Paging,
}

fn request(kind: Request, words: [u64; 4]) -> Answer {
    let (status, cr3, cr4);
    // SAFETY: CPUID changes only these four registers, and the emulator writes only to a copy's destination.
    unsafe {
        std::arch::asm!(
            "mov {saved}, rbx", "cpuid", "mov rbx, {saved}",
            saved = out(reg) _,
            inout("rax") LEAF => status,
            inout("rcx") kind as u64 => cr4,
            inout("rdx") words.as_ptr().expose_provenance() as u64 => cr3,
            options(nostack, preserves_flags),
        );
    }
    Answer { status, paging: Paging { cr3, cr4 } }
}
