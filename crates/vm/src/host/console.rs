//! The guest's serial console, which is kept for an error message and for the report of a crash.

use crate::protocol::boot;
use crate::settings::Settings;
use ptslice_text::printable;
use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

const KEPT_LINES: usize = 20_000;
/// An error message shows this many lines, or up to `MOST_SHOWN_LINES` to reach a crash's start.
const SHOWN_LINES: usize = 25;
const MOST_SHOWN_LINES: usize = 120;
const LONGEST_LINE: usize = 1024;

pub struct Console {
    socket: UnixStream,
    echoes: bool,
    line: Vec<u8>,
    lines: VecDeque<String>,
    pub has_booted: bool,
    has_warned: bool,
    pub has_oopsed: bool,
    pub has_panicked: bool,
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
            has_oopsed: false,
            has_panicked: false,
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
        if line.contains(boot::DONE) {
            self.has_booted = true;
        } else if !line.is_empty() {
            self.has_oopsed |= is_oops(&line);
            self.has_panicked |= line.contains("Kernel panic - not syncing");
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

    /// The last lines, and more if that is what it takes to show where a crash begins.
    pub fn tail(&mut self) -> Vec<String> {
        self.end_line();
        let is_crash = |line: &String| ["BUG", "Oops", "panic"].iter().any(|w| line.contains(w));
        let usual = self.lines.len().saturating_sub(SHOWN_LINES);
        let earliest = self.lines.len().saturating_sub(MOST_SHOWN_LINES);
        let start = (earliest..usual).find(|&index| is_crash(&self.lines[index])).unwrap_or(usual);
        self.lines.range(start..).cloned().collect()
    }

    /// All the lines that were kept.
    pub fn text(&mut self) -> String {
        self.end_line();
        self.lines.iter().map(|line| format!("{}\n", printable(line))).collect()
    }
}

/// The first line of an oops ends its error code with a count: `Oops: 0002 [#1] SMP`.
fn is_oops(line: &str) -> bool {
    let Some((before, after)) = line.split_once(" [#") else { return false };
    let is_code = |code: &str| code.len() >= 4 && u64::from_str_radix(code, 16).is_ok();
    before.rsplit_once(": ").is_some_and(|(_, code)| is_code(code))
        && after.split_once(']').is_some_and(|(count, _)| count.parse::<u32>().is_ok())
}

impl AsFd for Console {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_oops_is_told_from_a_warning() {
        assert!(is_oops("[ 9.1] Oops: Oops: 0002 [#1] SMP PTI"));
        assert!(is_oops("[ 9.1] invalid opcode: 0000 [#12] PREEMPT SMP"));
        assert!(!is_oops("[ 9.1] WARNING: fs/open.c:12 at f+0x1/0x2, CPU#0: cat/77"));
        assert!(!is_oops("[ 9.1] my driver: request [#1] failed"));
    }
}
