//! The guest's serial console, of which the end is kept for an error message.

use crate::settings::Settings;
use ptslice_text::printable;
use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

/// What the first process says before it waits for a line.
const BOOTED: &str = "ptslice: booted";
const KEPT_LINES: usize = 120;
const SHOWN_LINES: usize = 25;
const LONGEST_LINE: usize = 1024;

pub struct Console {
    socket: UnixStream,
    echoes: bool,
    line: Vec<u8>,
    lines: VecDeque<String>,
    pub has_booted: bool,
    has_warned: bool,
}

impl Console {
    pub fn new(socket: UnixStream, settings: &Settings) -> Self {
        Self {
            socket,
            echoes: settings.shows_console,
            line: Vec::new(),
            lines: VecDeque::new(),
            has_booted: false,
            has_warned: false,
        }
    }

    /// Waits for some output. False once QEMU is gone.
    pub fn read(&mut self) -> bool {
        let mut buffer = [0; 4096];
        let count = self.socket.read(&mut buffer).unwrap_or(0);
        for &byte in buffer[..count].iter().filter(|&&byte| byte != b'\r') {
            if byte == b'\n' {
                self.end_line();
            } else if self.line.len() < LONGEST_LINE {
                self.line.push(byte);
            }
        }
        count > 0
    }

    fn end_line(&mut self) {
        let line = String::from_utf8_lossy(&std::mem::take(&mut self.line)).replace('\t', " ");
        if line.contains(BOOTED) {
            self.has_booted = true;
        } else if !line.is_empty() {
            if self.echoes {
                let _ = writeln!(io::stderr(), "{}", printable(&line));
            } else if line.contains("WARNING: ") || line.contains("BUG: ") {
                self.warn_once(&line);
            }
            if self.lines.len() == KEPT_LINES {
                self.lines.pop_front();
            }
            self.lines.push_back(line);
        }
    }

    fn warn_once(&mut self, line: &str) {
        if !std::mem::replace(&mut self.has_warned, true) {
            log::warn!("the guest's kernel says (--console shows all): {line}");
        }
    }

    /// Lets the first process go on.
    pub fn release(&mut self) {
        let _ = self.socket.write_all(b"\n");
    }

    /// The last lines, and more if that is what it takes to show where a crash begins.
    pub fn tail(&mut self) -> Vec<String> {
        self.end_line();
        let is_crash = |line: &String| ["BUG", "Oops", "panic"].iter().any(|w| line.contains(w));
        let usual = self.lines.len().saturating_sub(SHOWN_LINES);
        let start = self.lines.iter().position(is_crash).map_or(usual, |crash| crash.min(usual));
        self.lines.range(start..).cloned().collect()
    }
}

impl AsFd for Console {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
