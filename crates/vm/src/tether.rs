//! Child processes that can't outlive us.
#![allow(unsafe_code)]

use nix::sys::signal::{SigHandler, SigSet, Signal};
use nix::unistd::{getpid, getppid};
use std::io;
use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

/// Killed when dropped, and by the kernel when the thread that started it ends, even by SIGKILL.
pub struct Tethered {
    pub child: Child,
}

impl Tethered {
    /// The child also gets the descriptors in `inherited`, under the same numbers.
    pub fn spawn(command: &mut Command, inherited: Vec<RawFd>) -> io::Result<Self> {
        let parent = getpid();
        let prepare = move || {
            nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
            // The parent may have died before the signal was set.
            if getppid() != parent {
                return Err(io::ErrorKind::Interrupted.into());
            }
            for &descriptor in &inherited {
                // SAFETY: clearing close-on-exec touches no memory.
                nix::errno::Errno::result(unsafe { libc::fcntl(descriptor, libc::F_SETFD, 0) })?;
            }
            // Past `ulimit -f` a write must fail, and not end QEMU with all that it holds.
            // SAFETY: ignoring a signal installs no handler.
            unsafe { nix::sys::signal::signal(Signal::SIGXFSZ, SigHandler::SigIgn) }?;
            Ok(SigSet::empty().thread_set_mask()?)
        };
        // SAFETY: `prepare` makes only system calls, and allocates nothing.
        let child = unsafe { command.pre_exec(prepare) }.spawn()?;
        Ok(Self { child })
    }
}

impl Drop for Tethered {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
