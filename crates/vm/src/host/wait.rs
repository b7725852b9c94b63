//! Waiting for descriptors, and counting the seconds of a timeout.

use nix::poll::{PollFd, PollFlags, poll};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

/// Timeouts count these ticks instead of reading the clock, so that the time during which we were
/// suspended by Ctrl-Z counts as one second.
pub struct Seconds(Instant);

impl Seconds {
    pub fn new() -> Self {
        Self(Instant::now())
    }

    /// True once a second.
    pub fn tick(&mut self) -> bool {
        let is_due = self.0.elapsed() >= Duration::from_secs(1);
        if is_due {
            *self = Self::new();
        }
        is_due
    }
}

/// Waits up to a second for one of them to become readable, and says which are.
pub fn wait_a_second<const N: usize>(descriptors: [BorrowedFd; N]) -> [bool; N] {
    let mut watched = descriptors.map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN));
    let _ = poll(&mut watched, 1000u16);
    watched.map(|descriptor| descriptor.any() == Some(true))
}
