//! The command's stdin, stdout and stderr: pipes, or a terminal where the host has one.

use crate::protocol::{CHUNK, Kind, Sender, Streams};
use anyhow::Result;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::pty::{Winsize, openpty};
use nix::sys::termios::{LocalFlags, OutputFlags, SetArg, tcgetattr, tcsetattr};
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::Receiver;

pub struct Ends {
    /// The command's stdin, stdout and stderr.
    pub of_command: [OwnedFd; 3],
    pub input: File,
    pub outputs: Vec<Output>,
}

/// Our end of the command's stdout or stderr.
pub struct Output {
    pub kind: Kind,
    file: File,
}

/// The two ends of a pipe or a terminal.
struct Pair {
    ours: OwnedFd,
    theirs: OwnedFd,
}

pub fn open(streams: &Streams) -> Result<Ends> {
    let mut terminal = None;
    let mut outputs = Vec::new();
    let mut output = |kind| {
        let is_terminal = match kind {
            Kind::Stdout => streams.stdout_is_terminal,
            _ => streams.stderr_is_terminal,
        };
        let pair = if is_terminal {
            let pair = open_terminal(streams)?;
            terminal =
                Some(Pair { ours: pair.ours.try_clone()?, theirs: pair.theirs.try_clone()? });
            pair
        } else {
            let (reader, writer) = io::pipe()?;
            Pair { ours: reader.into(), theirs: writer.into() }
        };
        outputs.push(Output { kind, file: pair.ours.into() });
        anyhow::Ok(pair.theirs)
    };
    let stdout = output(Kind::Stdout)?;
    let stderr = if streams.stderr_is_stdout { stdout.try_clone()? } else { output(Kind::Stderr)? };
    let input = match terminal {
        Some(pair) if streams.stdin_is_terminal => pair,
        _ => {
            let (reader, writer) = io::pipe()?;
            Pair { ours: writer.into(), theirs: reader.into() }
        }
    };
    Ok(Ends { of_command: [input.theirs, stdout, stderr], input: input.ours.into(), outputs })
}

/// The host's terminal echoes and ends lines, so this one doesn't.
fn open_terminal(streams: &Streams) -> Result<Pair> {
    let (ws_col, ws_row) = (streams.columns, streams.rows);
    let pair = openpty(&Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }, None)?;
    let mut modes = tcgetattr(&pair.slave)?;
    modes.local_flags.remove(LocalFlags::ECHO);
    modes.output_flags.remove(OutputFlags::OPOST);
    tcsetattr(&pair.slave, SetArg::TCSANOW, &modes)?;
    for end in [&pair.master, &pair.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    Ok(Pair { ours: pair.master, theirs: pair.slave })
}

impl Output {
    /// Relays the output until it ends, or until the host's reader has gone. Then our end closes, and
    /// the command gets SIGPIPE as it would on the host.
    pub fn send_all(mut self, sender: &Sender, is_unread: &AtomicBool) {
        let mut buffer = vec![0; CHUNK];
        while let Ok(count @ 1..) = self.file.read(&mut buffer)
            && !is_unread.load(Relaxed)
        {
            sender.send(self.kind, &buffer[..count]);
        }
    }
}

/// Asks for one piece at a time, so that unread input never blocks the port.
pub fn take_input(mut input: File, sender: &Sender, pieces: &Receiver<Vec<u8>>) {
    const END_OF_FILE: &[u8] = b"\x04";
    loop {
        sender.send(Kind::Stdin, &[]);
        let piece = pieces.recv().unwrap_or_default();
        if piece.is_empty() && input.is_terminal() {
            let _ = input.write_all(END_OF_FILE);
        }
        if piece.is_empty() || input.write_all(&piece).is_err() {
            return;
        }
    }
}
