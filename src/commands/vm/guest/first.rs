//! The guest's first process: loads the modules, waits for the host, makes the host's files the
//! root, and becomes ptslice.
//!
//! build.rs compiles this file alone, without a C library. The booted guest is saved while it waits,
//! since QEMU can't save a mounted share, and that state holds nothing of one run or one ptslice.
#![no_std]
#![no_main]

use core::arch::{asm, global_asm};
use core::ffi::CStr;

const READ: usize = 0;
const WRITE: usize = 1;
const OPEN: usize = 2;
const CLOSE: usize = 3;
const IOCTL: usize = 16;
const EXECVE: usize = 59;
const CHDIR: usize = 80;
const FCHDIR: usize = 81;
const MKDIR: usize = 83;
const CHROOT: usize = 161;
const MOUNT: usize = 165;
const REBOOT: usize = 169;
const FINIT_MODULE: usize = 313;

const ENOENT: isize = 2;
const ENODEV: isize = 19;
const MS_RDONLY: usize = 1;
const MS_MOVE: usize = 0x2000;

global_asm!(".globl _start", "_start:", "call {}", sym main);

extern "C" fn main() -> ! {
    load_modules();
    say(b"\nptslice: booted\n");
    call(READ, [0, [0u8; 8].as_mut_ptr() as usize, 8]);

    // Without a cache, 9p writes one page per request.
    let share = c"trans=virtio,version=9p2000.L,msize=512000,cache=loose,noxattr,access=any";
    mount(c"host", c"/host", c"9p", MS_RDONLY, share);
    mount(c"session", c"/session", c"9p", 0, share);
    mount(c"changes", c"/changes", c"tmpfs", 0, c"size=80%");
    call(MKDIR, [text(c"/changes/upper"), 0o755]);
    call(MKDIR, [text(c"/changes/work"), 0o755]);
    // Without redirect_dir, a directory of the host's could not be renamed.
    let layers = c"lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work,redirect_dir=on";
    mount(c"overlay", c"/merged", c"overlay", 0, layers);

    // The session's share stays outside the new root, as the working directory.
    let session = call(OPEN, [text(c"/session")]) as usize;
    call(CHDIR, [text(c"/merged")]);
    check(call(MOUNT, [text(c"."), text(c"/"), 0, MS_MOVE]), b"move", c"/merged");
    check(call(CHROOT, [text(c".")]), b"enter", c"/merged");
    call(FCHDIR, [session]);
    call(CLOSE, [session]);
    let arguments = [text(c"ptslice-init"), 0];
    let errno = call(EXECVE, [text(c"ptslice"), arguments.as_ptr() as usize]);
    fail(errno, b"run", c"ptslice")
}

/// The modules are /A, /B and so on, in the order of their dependencies.
fn load_modules() {
    for letter in b'A'..=b'z' {
        let path = [b'/', letter, 0];
        let file = call(OPEN, [path.as_ptr() as usize]);
        if file < 0 {
            return;
        }
        check(call(FINIT_MODULE, [file as usize, text(c"")]), b"load", c"a module");
        call(CLOSE, [file as usize]);
    }
}

fn mount(source: &CStr, place: &CStr, kind: &CStr, flags: usize, options: &CStr) {
    call(MKDIR, [text(place), 0o755]);
    let result = call(MOUNT, [text(source), text(place), text(kind), flags, text(options)]);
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
    const DRAIN: [usize; 3] = [1, 0x5409, 1];
    const RESTART: [usize; 3] = [0xfee1_dead, 0x2812_1969, 0x0123_4567];
    let errno = result.unsigned_abs();
    let digits = [100, 10, 1].map(|unit| b'0' + (errno / unit % 10) as u8);
    say(b"ptslice: can't ");
    say(verb);
    say(b" ");
    say(object.to_bytes());
    say(b": errno ");
    say(&digits[usize::from(errno < 100) + usize::from(errno < 10)..]);
    say(b"\n");
    call(IOCTL, DRAIN);
    // Exiting would bury the message under a panic's backtrace.
    loop {
        call(REBOOT, RESTART);
    }
}

fn say(bytes: &[u8]) {
    call(WRITE, [1, bytes.as_ptr() as usize, bytes.len()]);
}

fn text(text: &CStr) -> usize {
    text.as_ptr() as usize
}

/// Arguments that aren't given are zero.
fn call<const N: usize>(number: usize, arguments: [usize; N]) -> isize {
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

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    fail(0, b"go on after", c"a panic")
}
