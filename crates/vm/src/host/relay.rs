//! Standing in for the guest's command: its input, its output, its signals and its status.

use super::machine::Machine;
use super::signals::Signals;
use super::wait::{Seconds, wait_a_second};
use crate::protocol::{self, CHUNK, Job, Kind, Message, Sender, Streams};
use anyhow::{Result, anyhow};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;
use nix::sys::stat::{FileStat, fstat, stat};
use nix::unistd;
use std::fs::File;
use std::io::{self, BufReader, IsTerminal, PipeReader, stderr, stdin, stdout};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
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
        stdin_is_empty: stdin_is_empty(),
        stderr_is_stdout: identity(stdout().as_fd()) == identity(stderr().as_fd()),
    }
}

/// Whether it is /dev/null, or a pipe that has ended.
fn stdin_is_empty() -> bool {
    let device = |file: FileStat| (file.st_mode & libc::S_IFMT, file.st_rdev);
    let input = stdin();
    let mut polled = [PollFd::new(input.as_fd(), PollFlags::POLLIN)];
    let _ = poll(&mut polled, PollTimeout::ZERO);
    polled[0].revents() == Some(PollFlags::POLLHUP)
        || stat("/dev/null").is_ok_and(|null| fstat(&input).map(device) == Ok(device(null)))
}

/// How a run ended.
pub enum End {
    Exited {
        status: u8,
        /// Why some of the command's output could not be written.
        lost_output: Option<Errno>,
    },
    /// The guest's init gave up, for this reason.
    Failed(String),
    /// The machine reset or powered off, or QEMU is gone.
    Stopped,
    Hung,
    Interrupted(Signal),
}

/// What the thread that listens to the guest has seen.
#[derive(Default)]
struct Activity {
    started: AtomicBool,
    heard: AtomicBool,
    /// The guest has said that all its CPUs run.
    answered: AtomicBool,
    /// We are blocked on our stdout or stderr. The guest must wait for that, so it isn't hanging.
    writing: AtomicBool,
}

/// Lets the guest run its job. QEMU is still there afterwards, however that ended.
pub fn run(machine: &mut Machine, job: &Job, signals: &Signals) -> Result<End> {
    let port = File::from(OwnedFd::from(machine.port.try_clone()?));
    let sender = Sender::new(&port)?;
    machine.monitor.outlive_the_guest()?;
    send_job(machine, job, &sender)?;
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
    machine.monitor.go_on()?;

    let (mut silence, mut forwarder) = (0, Forwarder::default());
    let (mut console_is_open, mut guest_runs) = (true, true);
    let mut seconds = Seconds::new();
    loop {
        // After the guest's end, the listener may still have output to deliver.
        let console = if console_is_open { machine.console.as_fd() } else { ended.as_fd() };
        let monitor = if guest_runs { machine.monitor.as_fd() } else { ended.as_fd() };
        let [said, has_event, signalled, done] =
            wait_a_second([console, monitor, signals.as_fd(), ended.as_fd()]);
        if done {
            let end = listener.join().map_err(|_| anyhow!("relaying the guest's output failed"))?;
            return Ok(end.unwrap_or(End::Stopped));
        }
        let started = activity.started.load(Relaxed);
        if said {
            console_is_open = machine.console.read();
        }
        if has_event && !machine.monitor.guest_runs() {
            guest_runs = false;
            // The listener reads what is left, and then finds the port's end.
            let _ = machine.port.shutdown(Shutdown::Read);
        }
        if signalled
            && let Some(signal) = signals.next()
            && (!started || forwarder.forward(signal, &sender, &activity) == Verdict::GiveUp)
        {
            return Ok(End::Interrupted(signal));
        }
        if !seconds.tick() {
            continue;
        }
        if let Some(signal) = forwarder.tick(&activity) {
            return Ok(End::Interrupted(signal));
        }
        if activity.heard.swap(false, Relaxed) {
            silence = 0;
        } else if activity.writing.load(Relaxed) {
            // After SIGTERM or SIGHUP, a blocked stdout must not keep us running.
            if let Some(signal) = forwarder.terminated_by {
                return Ok(End::Interrupted(signal));
            }
        } else {
            silence += 1;
            if silence > machine.hang_timeout() {
                return Ok(End::Hung);
            }
            if started && silence == machine.silence_before_asking() {
                sender.send(Kind::Alive, &[]);
            }
        }
    }
}

/// A steady guest gets its job while it is still stopped, and so at the same instruction in each run.
fn send_job(machine: &mut Machine, job: &Job, sender: &Sender) -> Result<()> {
    /// With its header, a piece fills no more than one of the guest's buffers.
    const PIECE: usize = 4000;
    /// The guest has at least so many. It must run before it can take more.
    const BUFFERS: usize = 32;
    let bytes = postcard::to_stdvec(job)?;
    let mut pieces = bytes.chunks(PIECE).chain([&[][..]]).map(Vec::from);
    for piece in pieces.by_ref().take(if job.is_steady { BUFFERS } else { 0 }) {
        sender.send(Kind::Job, &piece);
        machine.await_delivery()?;
    }
    let (rest, sender): (Vec<_>, _) = (pieces.collect(), sender.clone());
    thread::spawn(move || rest.iter().for_each(|piece| sender.send(Kind::Job, piece)));
    Ok(())
}

/// Passes signals on, and decides when the user has waited long enough for their effect.
#[derive(Default)]
struct Forwarder {
    interrupts: Vec<Instant>,
    terminated_by: Option<Signal>,
    /// A signal that should end the command, after which the guest has not yet answered.
    unanswered: Option<Signal>,
    seconds_unanswered: u32,
}

#[derive(PartialEq)]
enum Verdict {
    Wait,
    GiveUp,
}

impl Forwarder {
    /// Three quick Ctrl-Cs end the guest, whatever its command makes of them.
    fn forward(&mut self, signal: Signal, sender: &Sender, activity: &Activity) -> Verdict {
        sender.send(Kind::Signal, &[signal as u8]);
        match signal {
            Signal::SIGINT => self.interrupts.push(Instant::now()),
            Signal::SIGTERM | Signal::SIGHUP => self.terminated_by = Some(signal),
            _ => return Verdict::Wait,
        }
        if self.unanswered.is_none() {
            (self.unanswered, self.seconds_unanswered) = (Some(signal), 0);
            activity.answered.store(false, Relaxed);
            sender.send(Kind::Alive, &[]);
        }
        self.interrupts.retain(|time| time.elapsed() < Duration::from_secs(2));
        if self.interrupts.len() < 3 { Verdict::Wait } else { Verdict::GiveUp }
    }

    /// Counts a second. Returns the signal if the guest hangs, and so can't act on it.
    fn tick(&mut self, activity: &Activity) -> Option<Signal> {
        const PATIENCE_SECONDS: u32 = 10;
        if activity.answered.load(Relaxed) {
            self.unanswered = None;
        }
        let signal = self.unanswered?;
        if !activity.writing.load(Relaxed) {
            self.seconds_unanswered += 1;
        }
        if self.seconds_unanswered > PATIENCE_SECONDS { Some(signal) } else { None }
    }
}

/// Handles the guest's messages until it reports the command's status or a failure. None if the guest
/// went away before that.
fn listen(
    port: File,
    sender: &Sender,
    activity: &Activity,
    want_input: &mpsc::Sender<()>,
) -> Option<End> {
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
            Kind::Exited => return Some(End::Exited { status: *payload.first()?, lost_output }),
            Kind::Failed => return Some(End::Failed(String::from_utf8_lossy(&payload).into())),
            Kind::Alive => activity.answered.store(true, Relaxed),
            Kind::Signal | Kind::Job => {}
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
