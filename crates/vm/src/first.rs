//! The guest's first process: loads the modules, does what every run would do alike, waits for the
//! host, makes the host's files the root, and becomes ptslice.
//!
//! build.rs compiles this file alone, without a C library. The host saves the booted guest while this
//! process waits. QEMU can't save a guest later, with a share mounted, and so early a state fits every
//! run and every build of ptslice.
#![cfg_attr(first_process, no_std, no_main)]
#![allow(unsafe_code)]

use core::arch::asm;
use core::ffi::CStr;
use core::mem::MaybeUninit;

const READ: usize = 0;
const WRITE: usize = 1;
const OPEN: usize = 2;
const CLOSE: usize = 3;
const IOCTL: usize = 16;
const ACCESS: usize = 21;
const DUP2: usize = 33;
const NANOSLEEP: usize = 35;
const SOCKET: usize = 41;
const EXECVE: usize = 59;
const CHDIR: usize = 80;
const FCHDIR: usize = 81;
const MKDIR: usize = 83;
const CHROOT: usize = 161;
const MOUNT: usize = 165;
const REBOOT: usize = 169;
const FINIT_MODULE: usize = 313;

const STDIN: usize = 0;
const STDOUT: usize = 1;

const ENOENT: isize = 2;
const ENODEV: isize = 19;
const MS_RDONLY: usize = 1;
const MS_MOVE: usize = 0x2000;

#[cfg(first_process)]
core::arch::global_asm!(".globl _start", "_start:", "call {}", sym main);

#[cfg_attr(not(first_process), allow(dead_code))]
extern "C" fn main() -> ! {
    load_modules();
    raise_loopback();
    if syscall(ACCESS, [address(c"/to-be-saved")]) == 0 {
        read_symbols_ahead();
    }
    if syscall(ACCESS, [address(c"/steady")]) == 0 {
        settle();
    }
    say(b"\nptslice: booted\n");
    // The host sends a line when it wants the guest to go on.
    let mut line = [0u8; 8];
    syscall(READ, [STDIN, line.as_mut_ptr() as usize, line.len()]);

    // Without a cache, 9p writes one page per request.
    let share = c"trans=virtio,version=9p2000.L,msize=512000,cache=loose,noxattr,access=any";
    mount(c"host", c"/host", c"9p", MS_RDONLY, share);
    mount(c"session", c"/session", c"9p", 0, share);
    mount(c"changes", c"/changes", c"tmpfs", 0, c"size=80%");
    syscall(MKDIR, [address(c"/changes/upper"), 0o755]);
    syscall(MKDIR, [address(c"/changes/work"), 0o755]);
    // Without redirect_dir, a directory of the host's could not be renamed.
    let layers = c"lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work,redirect_dir=on";
    mount(c"overlay", c"/merged", c"overlay", 0, layers);

    // The session's share stays outside the new root, as the working directory.
    let session = syscall(OPEN, [address(c"/session")]) as usize;
    syscall(CHDIR, [address(c"/merged")]);
    check(syscall(MOUNT, [address(c"."), address(c"/"), 0, MS_MOVE]), b"move", c"/merged");
    check(syscall(CHROOT, [address(c".")]), b"enter", c"/merged");
    syscall(FCHDIR, [session]);
    syscall(CLOSE, [session]);
    let arguments = [address(c"ptslice-init"), 0];
    let errno = syscall(EXECVE, [address(c"ptslice"), arguments.as_ptr() as usize]);
    fail(errno, b"run", c"ptslice")
}

/// A steady guest boots in a second of its own time, and sleeps in none of ours. For two minutes, its
/// kernel still reseeds its random generator often, and it measures the TSC's rate again.
fn settle() {
    let seconds_and_nanoseconds: [u64; 2] = [130, 0];
    syscall(NANOSLEEP, [seconds_and_nanoseconds.as_ptr() as usize]);
}

/// Errors are ignored, since a kernel without networking is still of use.
fn raise_loopback() {
    const AF_UNIX: usize = 1;
    const SOCK_DGRAM: usize = 2;
    const SIOCSIFFLAGS: usize = 0x8914;
    /// A `struct ifreq`: the name in 16 bytes, then the flag IFF_UP.
    static REQUEST: [u64; 5] = [u16::from_le_bytes(*b"lo") as u64, 0, 1, 0, 0];
    let socket = syscall(SOCKET, [AF_UNIX, SOCK_DGRAM]) as usize;
    syscall(IOCTL, [socket, SIOCSIFFLAGS, REQUEST.as_ptr() as usize]);
    syscall(CLOSE, [socket]);
}

/// Copies /proc/kallsyms to a file until shortly before the end of the core kernel's symbols, and
/// leaves both open for the recorder's read_ahead.rs, which also notices any failure here.
fn read_symbols_ahead() {
    const UNREAD: usize = 100;
    const READ_AHEAD: usize = 101;
    const CREATE_FOR_WRITING: usize = 0o101;
    syscall(MKDIR, [address(c"/proc"), 0o755]);
    syscall(MOUNT, [address(c"proc"), address(c"/proc"), address(c"proc")]);
    let symbols = syscall(OPEN, [address(c"/proc/kallsyms")]) as usize;
    let copy = syscall(OPEN, [address(c"/kallsyms-read-ahead"), CREATE_FOR_WRITING, 0o600]);
    for (file, number) in [(symbols, UNREAD), (copy as usize, READ_AHEAD)] {
        syscall(DUP2, [file, number]);
        syscall(CLOSE, [file]);
    }

    let mut buffer = MaybeUninit::<[u8; 4096]>::uninit();
    let buffer = buffer.as_mut_ptr() as usize;
    // The last 16 bytes, as a number.
    let mut recent = 0u128;
    let (mut step, mut has_data, mut is_near_the_end) = (4096, false, false);
    while !is_near_the_end {
        let length @ 1.. = syscall(READ, [UNREAD, buffer, step]) else { return };
        syscall(WRITE, [READ_AHEAD, buffer, length as usize]);
        // SAFETY: the kernel has just filled them in.
        for &byte in unsafe { core::slice::from_raw_parts(buffer as *const u8, length as usize) } {
            if byte == b'\n' {
                // Without CONFIG_KALLSYMS_ALL, the list ends with the init code.
                has_data |= ends_with(recent, b" _sdata");
                is_near_the_end |= !has_data && ends_with(recent, b" _sinittext");
                is_near_the_end |= ends_with(recent, b" __bss_stop");
                if ends_with(recent, b" __bss_start") {
                    step = 64;
                }
            }
            recent = recent << 8 | u128::from(byte);
        }
    }
}

fn ends_with<const N: usize>(recent: u128, text: &[u8; N]) -> bool {
    let wanted = text.iter().fold(0, |number, &byte| number << 8 | u128::from(byte));
    recent & ((1 << (8 * N)) - 1) == wanted
}

/// The modules are /A, /B and so on, in the order of their dependencies.
fn load_modules() {
    for letter in b'A'..=b'z' {
        let path = [b'/', letter, 0];
        let file = syscall(OPEN, [path.as_ptr() as usize]);
        if file < 0 {
            return;
        }
        check(syscall(FINIT_MODULE, [file as usize, address(c"")]), b"load", c"a module");
        syscall(CLOSE, [file as usize]);
    }
}

fn mount(source: &CStr, place: &CStr, kind: &CStr, flags: usize, options: &CStr) {
    syscall(MKDIR, [address(place), 0o755]);
    let result =
        syscall(MOUNT, [address(source), address(place), address(kind), flags, address(options)]);
    if result == -ENODEV || result == -ENOENT {
        say(b"ptslice: the kernel lacks one of CONFIG_9P_FS, CONFIG_NET_9P_VIRTIO,\n");
        say(b"CONFIG_VIRTIO_PCI, CONFIG_OVERLAY_FS and CONFIG_TMPFS, or its modules weren't found\n");
    }
    check(result, b"mount", kind);
}

fn check(result: isize, verb: &[u8], object: &CStr) {
    if result < 0 {
        fail(result, verb, object);
    }
}

fn fail(result: isize, verb: &[u8], object: &CStr) -> ! {
    const TCSBRK: usize = 0x5409;
    const REBOOT_MAGIC1: usize = 0xfee1_dead;
    const REBOOT_MAGIC2: usize = 0x2812_1969;
    const REBOOT_CMD_RESTART: usize = 0x0123_4567;
    let errno = result.unsigned_abs();
    let digits = [100, 10, 1].map(|unit| b'0' + (errno / unit % 10) as u8);
    say(b"ptslice: can't ");
    say(verb);
    say(b" ");
    say(object.to_bytes());
    say(b": errno ");
    let leading_zeros = usize::from(errno < 100) + usize::from(errno < 10);
    say(&digits[leading_zeros..]);
    say(b"\n");
    // This is tcdrain: it waits until the console has sent the message.
    syscall(IOCTL, [STDOUT, TCSBRK, 1]);
    // Exiting would bury the message under a panic's backtrace.
    loop {
        syscall(REBOOT, [REBOOT_MAGIC1, REBOOT_MAGIC2, REBOOT_CMD_RESTART]);
    }
}

fn say(bytes: &[u8]) {
    syscall(WRITE, [STDOUT, bytes.as_ptr() as usize, bytes.len()]);
}

fn address(string: &CStr) -> usize {
    string.as_ptr() as usize
}

/// Arguments that aren't given are zero.
fn syscall<const N: usize>(number: usize, arguments: [usize; N]) -> isize {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let result;
    // SAFETY: every caller passes pointers that are valid for the call that it names.
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") argument(0),
            in("rsi") argument(1), in("rdx") argument(2), in("r10") argument(3),
            in("r8") argument(4), out("rcx") _, out("r11") _, options(nostack));
    }
    result
}

#[cfg_attr(first_process, panic_handler)]
#[cfg_attr(not(first_process), allow(dead_code))]
fn panic(_: &core::panic::PanicInfo) -> ! {
    fail(0, b"go on after", c"a panic")
}
