//! Standing in for the guest's command: its input, its output, its signals and its status.

use super::machine::Machine;
use super::signals::{Interrupted, Signals};
use super::wait::{Seconds, wait_a_second};
use crate::protocol::{self, CHUNK, Kind, Message, Sender, Streams};
use anyhow::{Result, anyhow};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;
use nix::sys::stat::fstat;
use nix::unistd;
use std::fs::File;
use std::io::{self, BufReader, IsTerminal, PipeReader, stderr, stdin, stdout};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

pub fn describe_streams() -> Streams {
    let identity = |stream| fstat(stream).map(|file| (file.st_dev, file.st_ino)).ok();
    let (columns, rows) =
        terminal_size::terminal_size().map_or((80, 24), |(width, height)| (width.0, height.0));
    Streams {
        stdin_is_terminal: stdin().is_terminal(),
        stdout_is_terminal: stdout().is_terminal(),
        stderr_is_terminal: stderr().is_terminal(),
        columns,
        rows,
        stderr_is_stdout: identity(stdout().as_fd()) == identity(stderr().as_fd()),
    }
}

/// What the thread that listens to the guest has seen.
#[derive(Default)]
struct Activity {
    started: AtomicBool,
    heard: AtomicBool,
    /// We are blocked on our stdout or stderr. The guest must wait for that, so it isn't hanging.
    writing: AtomicBool,
}

/// Lets the guest run its job, and returns the command's status.
pub fn run(mut machine: Machine, signals: &Signals) -> Result<u8> {
    let (port, sender) = (machine.port.try_clone()?, Sender::new(&machine.port)?);
    let activity = Arc::new(Activity::default());
    let (ended, running) = io::pipe()?;
    let (want_input, requests) = mpsc::channel();
    let (input_ended, input_sender) = (ended.try_clone()?, sender.clone());
    thread::spawn(move || feed(&requests, &input_sender, &input_ended));
    let (seen, replies) = (activity.clone(), sender.clone());
    let listener = thread::spawn(move || {
        let _running = running;
        listen(port, &replies, &seen, &want_input)
    });
    machine.console.release();

    let (mut silence, mut forwarder, mut qemu_runs) = (0, Forwarder::default(), true);
    let mut seconds = Seconds::new();
    loop {
        // After QEMU's end, the listener may still have output to deliver.
        let console = if qemu_runs { machine.console.as_fd() } else { ended.as_fd() };
        let [said, signalled, done] = wait_a_second([console, signals.as_fd(), ended.as_fd()]);
        if done {
            break;
        }
        let started = activity.started.load(Relaxed);
        if said {
            qemu_runs = machine.console.read();
        }
        if signalled && started {
            forwarder.forward(signals, &sender)?;
        } else if signalled {
            signals.check()?;
        }
        if !seconds.tick() {
            continue;
        }
        if activity.heard.swap(false, Relaxed) {
            silence = 0;
        } else if activity.writing.load(Relaxed) {
            forwarder.give_up_on_output()?;
        } else {
            silence += 1;
            if silence > machine.hang_timeout() {
                return Err(machine.hang());
            }
            // Asking rarely keeps the answers out of most system-wide traces.
            if started && silence == machine.hang_timeout().div_ceil(4) {
                sender.send(Kind::Alive, &[]);
            }
        }
    }
    match listener.join().map_err(|_| anyhow!("relaying the guest's output failed"))? {
        Some(status) => {
            machine.shut_down();
            status
        }
        None => Err(machine.failure("the guest stopped before its command ended")),
    }
}

#[derive(Default)]
struct Forwarder {
    interrupts: Vec<Instant>,
    terminated_by: Option<Signal>,
}

impl Forwarder {
    /// Three quick Ctrl-Cs end the guest, whatever its command makes of them.
    fn forward(&mut self, signals: &Signals, sender: &Sender) -> Result<(), Interrupted> {
        let Some(signal) = signals.next() else { return Ok(()) };
        sender.send(Kind::Signal, &[signal as u8]);
        match signal {
            Signal::SIGINT => self.interrupts.push(Instant::now()),
            Signal::SIGTERM | Signal::SIGHUP => self.terminated_by = Some(signal),
            _ => {}
        }
        self.interrupts.retain(|time| time.elapsed() < Duration::from_secs(2));
        if self.interrupts.len() < 3 { Ok(()) } else { Err(Interrupted(signal)) }
    }

    /// After SIGTERM or SIGHUP, a blocked stdout must not keep us running.
    fn give_up_on_output(&self) -> Result<(), Interrupted> {
        self.terminated_by.map_or(Ok(()), |signal| Err(Interrupted(signal)))
    }
}

/// Handles the guest's messages until it reports the command's status or a failure. None if the guest
/// went away before that.
fn listen(
    port: File,
    sender: &Sender,
    activity: &Activity,
    want_input: &mpsc::Sender<()>,
) -> Option<Result<u8>> {
    let mut port = BufReader::with_capacity(CHUNK, port);
    let mut lost_output = None;
    loop {
        let Message { kind, payload } = protocol::receive(&mut port).ok()?;
        activity.heard.store(true, Relaxed);
        match kind {
            Kind::Started => activity.started.store(true, Relaxed),
            Kind::Stdin => drop(want_input.send(())),
            Kind::Stdout | Kind::Stderr => {
                let (out, err) = (stdout(), stderr());
                let stream = if kind == Kind::Stdout { out.as_fd() } else { err.as_fd() };
                activity.writing.store(true, Relaxed);
                if let Err(errno) = write_all(stream, &payload) {
                    sender.send(kind, &[]);
                    if errno != Errno::EPIPE {
                        lost_output.get_or_insert(errno);
                    }
                }
                activity.writing.store(false, Relaxed);
            }
            Kind::Exited => {
                return Some(match lost_output {
                    Some(errno) => Err(anyhow!("can't write the output: {}", errno.desc())),
                    None => Ok(*payload.first()?),
                });
            }
            Kind::Failed => {
                return Some(Err(anyhow!("in the guest: {}", String::from_utf8_lossy(&payload))));
            }
            Kind::Signal | Kind::Alive => {}
        }
    }
}

/// Unbuffered, and patient with a descriptor that another program made non-blocking.
fn write_all(stream: BorrowedFd, mut bytes: &[u8]) -> nix::Result<()> {
    while !bytes.is_empty() {
        match unistd::write(stream, bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::EAGAIN | Errno::EINTR) => {
                let _ = poll(&mut [PollFd::new(stream, PollFlags::POLLOUT)], PollTimeout::NONE);
            }
            Err(errno) => return Err(errno),
        }
    }
    Ok(())
}

/// Answers each request with one piece of our input, until the run has `ended`.
fn feed(requests: &mpsc::Receiver<()>, sender: &Sender, ended: &PipeReader) {
    let (input, mut buffer) = (stdin(), vec![0; CHUNK]);
    let is_background = || unistd::tcgetpgrp(&input).is_ok_and(|group| group != unistd::getpgrp());
    for () in requests {
        let count = loop {
            match wait_a_second([input.as_fd(), ended.as_fd()]) {
                [_, true] => return,
                [false, _] => {}
                // Reading would stop a background job, whose command may want no input at all.
                _ if is_background() => drop(wait_a_second([ended.as_fd()])),
                _ => match unistd::read(&input, &mut buffer) {
                    Err(Errno::EAGAIN | Errno::EINTR) => {}
                    result => break result.unwrap_or(0),
                },
            }
        };
        sender.send(Kind::Stdin, &buffer[..count]);
    }
}
