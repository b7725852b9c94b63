//! /proc/kallsyms in the guest, where printing all of it takes two seconds.
//!
//! Before a boot is saved, the guest's first process reads the core kernel's symbols, which never
//! change, into a file. It keeps /proc/kallsyms open at that place. So reading on from there gives the
//! modules, programs and probes of this moment, from the kernel itself.
#![allow(unsafe_code)]

use nix::fcntl::{FcntlArg, fcntl};
use ptslice_kernel::kallsyms::Entry;
use ptslice_perf::bytes::Bytes;
use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// Process 1's descriptors, and the file's name.
const UNREAD: RawFd = 100;
const READ_AHEAD: RawFd = 101;
const NAME: &str = "kallsyms-read-ahead";
/// A symbol's name follows its address and its kind.
const NAME_COLUMN: usize = 19;
/// The kernel gives no more at once.
const LONG_STEP: usize = 4096;
/// Fewer bytes than the lines after the mark at which we stop.
const SHORT_STEP: usize = 64;
/// More lines than follow that mark.
const LAST_LINES: usize = 64;

/// For process 1: copies the list until shortly before the end of the core kernel's symbols, and
/// returns that part. `read_number` reads the kernel's memory.
///
/// Under emulation a system call costs as much as printing twenty symbols, so few are made.
pub fn start(read_number: fn(u64) -> Option<u32>) -> Option<Bytes> {
    let path = Path::new("/").join(NAME);
    let mut unread = File::open("/proc/kallsyms").ok()?;
    let mut copy = File::options().write(true).create_new(true).mode(0o600).open(&path).ok()?;
    // Whole lines up to `begun`, and a part of one from there to `end`.
    let mut buffer = vec![0; 64 * LONG_STEP];
    let (mut begun, mut end) = (0, 0);
    let (mut lines, mut all_lines) = (0, 0usize);
    let (mut has_data, mut is_in_bss, mut is_near_the_end) = (false, false, false);
    while !is_near_the_end {
        if end + LONG_STEP > buffer.len() {
            copy.write_all(&buffer[..begun]).ok()?;
            buffer.copy_within(begun..end, 0);
            (begun, end) = (0, end - begun);
        }
        let surely_before_the_mark = all_lines.saturating_sub(lines + LAST_LINES) * NAME_COLUMN;
        let step = if is_in_bss { surely_before_the_mark } else { LONG_STEP };
        let (start, step) = (end, step.clamp(SHORT_STEP, LONG_STEP));
        end += unread.read(buffer.get_mut(start..start + step)?).ok().filter(|&n| n > 0)?;
        for newline in memchr::memchr_iter(b'\n', &buffer[start..end]).map(|at| start + at) {
            let line = &buffer[begun..newline];
            match line.get(NAME_COLUMN..)? {
                b"kallsyms_num_syms" => {
                    all_lines = read_number(Entry::parse(line)?.address).unwrap_or(0) as usize;
                }
                b"_sdata" => has_data = true,
                // Without CONFIG_KALLSYMS_ALL, the list ends with the init code.
                b"_sinittext" if !has_data => is_near_the_end = true,
                b"__bss_start" => is_in_bss = true,
                b"__bss_stop" => is_near_the_end = true,
                _ => {}
            }
            (begun, lines) = (newline + 1, lines + 1);
        }
    }
    copy.write_all(&buffer[..end]).ok()?;
    fcntl(unread, FcntlArg::F_DUPFD_CLOEXEC(UNREAD)).ok()?;
    fcntl(copy, FcntlArg::F_DUPFD_CLOEXEC(READ_AHEAD)).ok()?;
    Bytes::map(&path).ok()
}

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
