//! The signals that belong to the guest's command, as a descriptor to poll.

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};

/// The run ends early because of this signal.
#[derive(Debug)]
pub struct Interrupted(pub Signal);

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "interrupted by {}", self.0)
    }
}

impl std::error::Error for Interrupted {}

pub struct Signals {
    queue: SignalFd,
    earlier_mask: SigSet,
}

impl Signals {
    /// Call before starting threads, which then block these signals too.
    pub fn catch() -> nix::Result<Self> {
        use Signal::*;
        let mut set = SigSet::from_iter([SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2]);
        // Under `nohup` a hangup must not end the run.
        if !ptslice_system::procfs::own_status_has("SigIgn", SIGHUP as u32 - 1) {
            set.add(SIGHUP);
        }
        let queue = SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        Ok(Self { queue, earlier_mask: set.thread_swap_mask(SigmaskHow::SIG_BLOCK)? })
    }

    pub fn next(&self) -> Option<Signal> {
        Signal::try_from(self.queue.read_signal().ok()??.ssi_signo as i32).ok()
    }

    /// For the time before the command runs, when any of them ends the run.
    pub fn check(&self) -> Result<(), Interrupted> {
        self.next().map_or(Ok(()), |signal| Err(Interrupted(signal)))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        // These were meant for a command that has ended.
        while self.next().is_some() {}
        let _ = self.earlier_mask.thread_set_mask();
    }
}
