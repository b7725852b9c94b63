//! Taking the terminal over, and giving it back on every way out.

use anyhow::{Context, Result};
use crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, event, execute};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::termios::{LocalFlags, SetArg, tcgetattr, tcsetattr};
use nix::unistd::dup2_stderr;
use ratatui::backend::CrosstermBackend;
use ratatui::{Frame, Terminal};
use rustc_hash::FxHashSet;
use signal_hook::consts::*;
use signal_hook::iterator::{Handle, Signals};
use signal_hook::low_level::{emulate_default_handler, raise};
use std::fs::File;
use std::io::{self, Stdout};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::time::Duration;

/// Those that end or stop the program.
const SIGNALS: [i32; 9] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU];

pub struct Tty {
    terminal: Terminal<CrosstermBackend<Stdout>>,
    signals: Handle,
    /// Stands in for stderr, so that no warning or panic is written across the screen and lost.
    messages: File,
    stderr: OwnedFd,
}

impl Tty {
    pub fn open() -> Result<Self> {
        let mut signals = Signals::new(SIGNALS)?;
        let tty = Self {
            terminal: Terminal::new(CrosstermBackend::new(io::stdout()))?,
            signals: signals.handle(),
            messages: memfd_create("messages", MFdFlags::MFD_CLOEXEC)?.into(),
            stderr: io::stderr().as_fd().try_clone_to_owned()?,
        };
        std::thread::spawn(move || signals.forever().for_each(obey));
        dup2_stderr(&tty.messages)?;
        take().context("can't read keys from the terminal; `ptslice show` needs none")?;
        // From the first poll on, no change of size is missed.
        event::poll(Duration::ZERO)?;
        Ok(tty)
    }

    pub fn draw(&mut self, render: impl FnOnce(&mut Frame<'_>)) -> io::Result<()> {
        // A signal must not give the terminal back in the middle of a frame.
        let _lock = io::stdout().lock();
        self.terminal.draw(render).map(drop)
    }

    /// Makes the next frame draw every cell.
    pub fn forget_screen(&mut self) -> io::Result<()> {
        let size = self.terminal.size()?;
        self.terminal.resize(size.into())
    }

    /// Each different line that was written to stderr.
    pub fn messages(&self) -> io::Result<Vec<String>> {
        let mut bytes = vec![0; self.messages.metadata()?.len() as usize];
        self.messages.read_exact_at(&mut bytes, 0)?;
        let (text, mut seen) = (String::from_utf8_lossy(&bytes), FxHashSet::default());
        Ok(text.lines().filter(|line| seen.insert(*line)).map(String::from).collect())
    }
}

impl Drop for Tty {
    fn drop(&mut self) {
        give_back();
        self.signals.close();
        // With stderr gone there is nobody left to tell.
        let _ = dup2_stderr(&self.stderr);
        for line in self.messages().unwrap_or_default() {
            let _ = io::Write::write_all(&mut io::stderr(), format!("{line}\n").as_bytes());
        }
    }
}

fn take() -> io::Result<()> {
    let mut out = io::stdout().lock();
    terminal::enable_raw_mode()?;
    // Ctrl-C and Ctrl-Z stay signals, so they work while a long call is being decoded.
    let mut modes = tcgetattr(&out)?;
    modes.local_flags |= LocalFlags::ISIG;
    tcsetattr(&out, SetArg::TCSANOW, &modes)?;
    execute!(out, EnterAlternateScreen)
}

/// It fails only if the terminal is gone.
fn give_back() {
    let _ = terminal::disable_raw_mode();
    let _ = execute!(io::stdout(), LeaveAlternateScreen, cursor::Show);
}

/// Does what a signal would have done, with the terminal as it was found.
fn obey(signal: i32) {
    let _lock = io::stdout().lock();
    give_back();
    let _ = emulate_default_handler(signal);
    // The program was only stopped, and goes on. A change of size has the screen drawn afresh.
    let _ = take().and_then(|()| raise(SIGWINCH));
}
