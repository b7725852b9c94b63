//! bpf(2), with its attr as a row of 64-bit words.
#![allow(unsafe_code)]

use nix::errno::Errno;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

const PROGRAM_BY_ID: u32 = 13;
const GET_INFO: u32 = 15;

/// The start of a program's `bpf_prog_info`.
pub fn program_info(program: &OwnedFd) -> io::Result<[u64; 27]> {
    let mut info = [0; 27];
    let attr =
        [pair(program.as_raw_fd() as u32, size_of_val(&info) as u32), info.as_mut_ptr() as u64];
    // SAFETY: the kernel writes at most the given length, and finds no further address in zeros.
    unsafe { bpf(GET_INFO, &attr) }?;
    Ok(info)
}

/// It may be empty. Asking takes CAP_SYS_ADMIN.
pub fn program_name(id: u32) -> io::Result<String> {
    const NAME_WORDS: std::ops::Range<usize> = 8..10;
    // SAFETY: the command takes no address, and returns a new descriptor.
    let program = unsafe { open(PROGRAM_BY_ID, &[id.into()]) }?;
    let info = program_info(&program)?;
    let name = String::from_utf8_lossy(bytemuck::cast_slice(&info[NAME_WORDS]));
    Ok(name.trim_end_matches('\0').into())
}

pub fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

pub fn address<T: ?Sized>(value: &T) -> u64 {
    std::ptr::from_ref(value).cast::<u8>() as u64
}

/// # Safety
/// Every address in `attr` must be valid for what `command` does with it.
pub unsafe fn bpf(command: u32, attr: &[u64]) -> io::Result<i32> {
    // Some commands write results back.
    let mut attr = attr.to_vec();
    // SAFETY: the length is the attr's own, and the caller vouches for its content.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, attr.as_mut_ptr(), 8 * attr.len()) };
    Ok(Errno::result(result)? as i32)
}

/// # Safety
/// As for [`bpf`], and the command must return a new descriptor.
pub unsafe fn open(command: u32, attr: &[u64]) -> io::Result<OwnedFd> {
    // SAFETY: passed on to the caller.
    unsafe { bpf(command, attr).map(|fd| OwnedFd::from_raw_fd(fd)) }
}
