//! The browser on a pseudo-terminal, with an emulator for its screen.

use crate::support::{PTSLICE, launcher, stdout_of};
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, poll};
use nix::pty::{PtyMaster, grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::signal::{Signal, kill};
use nix::sys::termios::{Termios, tcgetattr};
use nix::unistd::Pid;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

/// Only a test that fails waits this long.
const PATIENCE: Duration = Duration::from_secs(120);
/// The emulator's rows and columns. The program is told a smaller size, and uses a corner.
const ROOM: (u16, u16) = (400, 260);

pub struct Browser {
    child: Child,
    master: PtyMaster,
    slave: File,
    modes_before: Termios,
    emulator: vt100::Parser,
}

/// With single spaces, so that columns' widths don't matter.
pub fn squeezed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn set_size(terminal: &File, rows: u16, columns: u16) {
    let size = ["rows".into(), rows.to_string(), "cols".into(), columns.to_string()];
    stdout_of(Command::new("stty").args(size).stdin(terminal.try_clone().unwrap()));
}

impl Browser {
    /// `flags` are split at spaces.
    pub fn start(trace: &Path, flags: &str) -> Self {
        Self::with_size(trace, flags, 50, 200)
    }

    pub fn with_size(trace: &Path, flags: &str, rows: u16, columns: u16) -> Self {
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let mut options = File::options();
        options.read(true).write(true).custom_flags(libc::O_NOCTTY);
        let slave = options.open(ptsname_r(&master).unwrap()).unwrap();
        set_size(&slave, rows, columns);
        let modes_before = tcgetattr(&slave).unwrap();
        let end = || slave.try_clone().unwrap();
        // setsid makes it the controlling terminal, which sends the signals.
        let mut command = launcher("setsid");
        command.args(["--ctty", PTSLICE, "browse"]).arg(trace).args(flags.split_whitespace());
        command.env("TERM", "xterm").env_remove("NO_COLOR");
        let child = command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        let emulator = vt100::Parser::new(ROOM.0, ROOM.1, 0);
        Self { child, master, slave, modes_before, emulator }
    }

    /// Types once the program has taken the terminal.
    #[track_caller]
    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.until("the browser", |browser| browser.screen().alternate_screen());
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn resize(&mut self, rows: u16, columns: u16) -> &mut Self {
        set_size(&self.slave, rows, columns);
        self
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn signal(&mut self, signal: Signal) -> &mut Self {
        kill(self.pid(), signal).unwrap();
        self
    }

    pub fn screen(&self) -> &vt100::Screen {
        self.emulator.screen()
    }

    pub fn rows(&self) -> Vec<String> {
        self.screen().rows(0, ROOM.1).map(|row| squeezed(&row)).collect()
    }

    pub fn shows(&self, text: &str) -> bool {
        self.rows().iter().any(|row| row.contains(&squeezed(text)))
    }

    #[track_caller]
    pub fn sees(&mut self, text: &str) -> &mut Self {
        self.until(text, |browser| browser.shows(text))
    }

    /// Waits for a pane's cursor to be on some text.
    #[track_caller]
    pub fn is_on(&mut self, text: &str) -> &mut Self {
        self.until(&format!("a cursor on {text}"), |browser| {
            (0..ROOM.0).any(|row| {
                let cells = (0..ROOM.1).filter_map(|column| browser.screen().cell(row, column));
                let lit = cells.filter(|cell| cell.inverse());
                let lit = lit.map(|cell| if cell.has_contents() { cell.contents() } else { " " });
                format!(" {} ", squeezed(&lit.collect::<String>())).contains(text)
            })
        })
    }

    /// Reads the program's output until something holds.
    #[track_caller]
    pub fn until(&mut self, what: &str, mut holds: impl FnMut(&mut Self) -> bool) -> &mut Self {
        let started = Instant::now();
        while !holds(self) {
            let screen = || self.screen().contents();
            assert!(started.elapsed() < PATIENCE, "waited in vain for {what}:\n{}", screen());
            let mut timeout = 20u8;
            while poll(&mut [PollFd::new(self.master.as_fd(), PollFlags::POLLIN)], timeout) == Ok(1)
            {
                let mut bytes = [0; 1 << 16];
                let length = self.master.read(&mut bytes).unwrap();
                self.emulator.process(&bytes[..length]);
                timeout = 0;
            }
        }
        self
    }

    /// Waits for the terminal to be as it was found.
    #[track_caller]
    pub fn gives_terminal_back(&mut self) -> &mut Self {
        self.until("the terminal to be restored", |browser| {
            let is_plain = !browser.screen().alternate_screen() && !browser.screen().hide_cursor();
            is_plain && tcgetattr(&browser.slave).unwrap() == browser.modes_before
        })
    }

    #[track_caller]
    pub fn ends(&mut self) -> ExitStatus {
        self.until("its end", |browser| browser.child.try_wait().unwrap().is_some());
        self.gives_terminal_back().child.wait().unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
