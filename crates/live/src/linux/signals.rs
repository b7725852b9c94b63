//! Signals as flags, with a descriptor that wakes a poll when one arrives.

use ptslice_system::procfs::own_status_has;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub struct Signals {
    stop: Arc<AtomicBool>,
    /// Each signal writes a byte to `wake_writer`, which makes `wake_reader` readable.
    wake_reader: UnixStream,
    wake_writer: UnixStream,
    handlers: Vec<signal_hook::SigId>,
}

impl Signals {
    /// From now on Ctrl-C, SIGTERM and SIGHUP ask for a stop. They and SIGCHLD wake a poll.
    pub fn catch() -> io::Result<Self> {
        for default in DEFAULTS.lock().unwrap_or_else(|poison| poison.into_inner()).drain(..) {
            signal_hook::low_level::unregister(default);
        }
        let (wake_reader, wake_writer) = UnixStream::pair()?;
        wake_reader.set_nonblocking(true)?;
        let mut signals =
            Self { stop: Arc::default(), wake_reader, wake_writer, handlers: Vec::new() };
        signals.wake_on(SIGCHLD)?;
        for signal in [SIGINT, SIGTERM] {
            signals.stop_on(signal)?;
        }
        // Under `nohup` a hangup must not end the run.
        if !own_status_has("SigIgn", SIGHUP as u32 - 1) {
            signals.stop_on(SIGHUP)?;
        }
        Ok(signals)
    }

    /// Makes one more signal ask for a stop.
    pub fn stop_on(&mut self, signal: i32) -> io::Result<()> {
        self.handlers.push(signal_hook::flag::register(signal, self.stop.clone())?);
        self.wake_on(signal)
    }

    fn wake_on(&mut self, signal: i32) -> io::Result<()> {
        let wake_writer = self.wake_writer.try_clone()?;
        self.handlers.push(signal_hook::low_level::pipe::register(signal, wake_writer)?);
        Ok(())
    }

    pub fn stop_requested(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    /// Call after a poll found the descriptor readable.
    pub fn acknowledge(&self) {
        while (&self.wake_reader).read(&mut [0; 64]).is_ok_and(|count| count > 0) {}
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wake_reader.as_fd()
    }
}

impl Drop for Signals {
    /// Whatever follows, such as a long decode, can be interrupted again.
    fn drop(&mut self) {
        for handler in self.handlers.drain(..) {
            signal_hook::low_level::unregister(handler);
        }
        let dropped = Arc::new(AtomicBool::new(true));
        for signal in [SIGINT, SIGTERM] {
            let default = signal_hook::flag::register_conditional_default(signal, dropped.clone());
            DEFAULTS.lock().unwrap_or_else(|poison| poison.into_inner()).extend(default);
        }
    }
}

/// The actions that stand in for the default ones while nothing is caught.
static DEFAULTS: std::sync::Mutex<Vec<signal_hook::SigId>> = std::sync::Mutex::new(Vec::new());
