//! The command's stdin, stdout and stderr: pipes, or a terminal where the host has one.

use crate::commands::vm::protocol::{CHUNK, Kind, Sender, Streams};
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
    pub theirs: [OwnedFd; 3],
    pub input: File,
    pub outputs: Vec<(Kind, File)>,
}

pub fn open(streams: &Streams) -> Result<Ends> {
    let mut terminal = None;
    let mut outputs = Vec::new();
    let mut output = |kind, is_terminal| {
        let (ours, theirs) = if is_terminal {
            let (ours, theirs) = open_terminal(streams.size)?;
            terminal = Some((ours.try_clone()?, theirs.try_clone()?));
            (ours, theirs)
        } else {
            io::pipe().map(|(ours, theirs)| (ours.into(), theirs.into()))?
        };
        outputs.push((kind, ours.into()));
        anyhow::Ok(theirs)
    };
    let stdout: OwnedFd = output(Kind::Stdout, streams.is_terminal[1])?;
    let stderr = match streams.stderr_is_stdout {
        true => stdout.try_clone()?,
        false => output(Kind::Stderr, streams.is_terminal[2])?,
    };
    let (input, stdin) = match terminal.filter(|_| streams.is_terminal[0]) {
        Some(ends) => ends,
        None => io::pipe().map(|(theirs, ours)| (ours.into(), theirs.into()))?,
    };
    Ok(Ends { theirs: [stdin, stdout, stderr], input: input.into(), outputs })
}

/// The host's terminal echoes and ends lines, so this one doesn't.
fn open_terminal((ws_col, ws_row): (u16, u16)) -> Result<(OwnedFd, OwnedFd)> {
    let pair = openpty(&Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }, None)?;
    let mut modes = tcgetattr(&pair.slave)?;
    modes.local_flags.remove(LocalFlags::ECHO);
    modes.output_flags.remove(OutputFlags::OPOST);
    tcsetattr(&pair.slave, SetArg::TCSANOW, &modes)?;
    for end in [&pair.master, &pair.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    Ok((pair.master, pair.slave))
}

/// Ends with the output, or when the host's reader has gone, which the command then finds out.
pub fn send_output(kind: Kind, mut output: File, sender: &Sender, is_unread: &AtomicBool) {
    let mut buffer = vec![0; CHUNK];
    while let Ok(count @ 1..) = output.read(&mut buffer)
        && !is_unread.load(Relaxed)
    {
        sender.send(kind, &buffer[..count]);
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
