//! /proc/kallsyms in the guest, where printing all of it takes two seconds.
//!
//! Before a boot is saved, the guest's first process reads the core kernel's symbols, which never
//! change, into a file. It keeps /proc/kallsyms open at that place. So reading on from there gives the
//! modules, programs and probes of this moment, from the kernel itself.
#![allow(unsafe_code)]

use ptslice_kernel::kallsyms::Entry;
use ptslice_perf::bytes::Bytes;
use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::path::{Path, PathBuf};

/// Process 1's descriptors, and the file's name. ptslice-vm's first.rs has them too.
const UNREAD: RawFd = 100;
const READ_AHEAD: RawFd = 101;
const NAME: &str = "kallsyms-read-ahead";

/// The whole list. None outside a guest, and after the first time.
pub fn finish() -> Option<Bytes> {
    if !ptslice_system::guest::in_guest() {
        return None;
    }
    let held = descriptor_of_init(READ_AHEAD)?;
    let path = PathBuf::from(format!("/proc/self/fd/{}", held.as_raw_fd()));
    // In a pid namespace, process 1 is some other program.
    if fs::read_link(&path).ok()?.file_name() != Some(NAME.as_ref()) {
        return None;
    }
    append_the_rest(&path)?;
    Bytes::map(&path).ok()
}

fn append_the_rest(path: &Path) -> Option<()> {
    let mut text = File::options().append(true).open(path).ok()?;
    text.lock().ok()?;
    let mut unread = descriptor_of_init(UNREAD)?;
    // They differ if an earlier reader was killed halfway.
    if unread.stream_position().ok()? != text.metadata().ok()?.len() {
        return None;
    }
    let mut rest = Vec::with_capacity(1 << 20);
    unread.read_to_end(&mut rest).ok()?;
    // The kernel had begun one line and looked at the next. Unless that is the core's, it may skip
    // modules. The address is 0 if the kernel was booted to hide it.
    let next = Entry::parse(rest.split(|&byte| byte == b'\n').nth(1)?)?;
    if next.module.is_some() || next.address == 0 {
        return None;
    }
    text.write_all(&rest).ok()
}

/// A duplicate, which shares its position.
fn descriptor_of_init(number: RawFd) -> Option<File> {
    // SAFETY: the calls take no pointer, and each descriptor that they return is new.
    unsafe {
        let own = |result: libc::c_long| (result >= 0).then(|| File::from_raw_fd(result as RawFd));
        let init = own(libc::syscall(libc::SYS_pidfd_open, 1, 0))?;
        own(libc::syscall(libc::SYS_pidfd_getfd, init.as_raw_fd(), number, 0))
    }
}
