//! Running the job's command, and looking after it for the host.
#![allow(unsafe_code)]

use super::threads::Threads;
use super::{Hooks, call, streams};
use crate::protocol::{self, CHUNK, Job, Kind, Message, Sender, Work};
use anyhow::{Context, Result};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, SysconfVar, setsid, sysconf, tcgetpgrp};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

/// One for the host's messages, one for each stream, and one that reaps.
pub const THREADS: usize = 5;
/// How long the command's leftover processes may hold its output open.
const GRACE: Duration = Duration::from_secs(2);

/// Whether the host's reader of stdout, and of stderr, has gone.
static UNREAD: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];

fn unread(kind: Kind) -> &'static AtomicBool {
    &UNREAD[usize::from(kind == Kind::Stderr)]
}

/// Returns the status once all output is sent, and no process is left that could write to an output.
pub fn run(
    job: &Job,
    hooks: Hooks,
    port: File,
    sender: &Sender,
    threads: &mut Threads,
) -> Result<u8> {
    let ends = streams::open(&job.streams)?;
    let directory = job.directory.display();
    std::fs::metadata(&job.directory).with_context(|| format!("can't enter {directory}"))?;
    let (child, result) = match &job.work {
        Work::Call(argument) => {
            let (child, result) = call::fork(job, ends.of_command, || (hooks.call)(argument))?;
            (child, Some(result))
        }
        Work::Command(words) => match spawn(job, words, ends.of_command) {
            Ok(child) => (child, None),
            Err(error) => {
                let program = words[0].to_string_lossy();
                let program = ptslice_text::printable(&program);
                let message = format!("error: can't run {program}: {error}\n");
                sender.send(Kind::Stderr, message.as_bytes());
                return Ok(if error.kind() == ErrorKind::NotFound { 127 } else { 126 });
            }
        },
    };
    sender.send(Kind::Started, &[]);

    let (deliver, pieces) = mpsc::channel();
    let terminal =
        if tcgetpgrp(&ends.input).is_ok() { Some(ends.input.try_clone()?) } else { None };
    let (replies, requests) = (sender.clone(), sender.clone());
    threads.run(move || serve_host(port, &replies, child, terminal.as_ref(), &deliver));
    if job.streams.stdin_is_empty {
        drop(ends.input);
    } else {
        threads.run(move || streams::take_input(ends.input, &requests, &pieces));
    }
    // Nothing is sent on this channel. It closes when the last output has ended.
    let (sending, all_sent) = mpsc::channel::<()>();
    for output in ends.outputs {
        let (sender, sending) = (sender.clone(), sending.clone());
        threads.run(move || {
            let is_unread = unread(output.kind);
            output.send_all(&sender, is_unread);
            drop(sending);
        });
    }
    drop(sending);

    let (reaped, exit) = mpsc::channel();
    threads.run(move || drop(reaped.send(reap_until(child))));
    let mut returned = [0];
    let status = match result.map(|mut pipe| pipe.read_exact(&mut returned)) {
        Some(Ok(())) => returned[0],
        _ => ptslice_system::process::code_of(exit.recv()??),
    };
    let is_held_open = all_sent.recv_timeout(GRACE) == Err(mpsc::RecvTimeoutError::Timeout);
    if is_held_open || !job.outputs.is_empty() {
        // We are process 1 of a guest that is about to be thrown away.
        let _ = kill(Pid::from_raw(-1), Signal::SIGKILL);
        let _ = all_sent.recv();
    }
    Ok(status)
}

fn spawn(job: &Job, words: &[OsString], [stdin, stdout, stderr]: [OwnedFd; 3]) -> io::Result<Pid> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env_clear().envs(job.environment.iter().cloned());
    command.current_dir(&job.directory).stdin(stdin).stdout(stdout).stderr(stderr);
    // SAFETY: the function only makes system calls.
    let child = unsafe { command.pre_exec(lead_a_session) }.spawn()?;
    Ok(Pid::from_raw(child.id() as i32))
}

pub fn lead_a_session() -> io::Result<()> {
    setsid()?;
    // SAFETY: the request takes no pointer. It fails, harmlessly, if stdin is no terminal.
    unsafe { libc::ioctl(0, libc::TIOCSCTTY, 0) };
    Ok(())
}

/// Waits for `child`. As process 1 we must reap orphans meanwhile.
fn reap_until(child: Pid) -> io::Result<ExitStatus> {
    loop {
        let mut status = 0;
        // SAFETY: wait writes only to `status`. nix's wrapper fails on real-time signals.
        if nix::errno::Errno::result(unsafe { libc::wait(&mut status) })? == child.as_raw() {
            return Ok(ExitStatus::from_raw(status));
        }
    }
}

fn serve_host(
    port: File,
    sender: &Sender,
    child: Pid,
    terminal: Option<&File>,
    deliver: &mpsc::Sender<Vec<u8>>,
) {
    let mut port = BufReader::with_capacity(CHUNK, port);
    while let Ok(Message { kind, payload }) = protocol::receive(&mut port) {
        match kind {
            Kind::Stdin => drop(deliver.send(payload)),
            Kind::Stdout | Kind::Stderr => unread(kind).store(true, Relaxed),
            Kind::Alive => {
                let sender = sender.clone();
                // A guest that is too short of memory for a thread doesn't answer.
                let _ = thread::Builder::new().spawn(move || {
                    visit_every_cpu();
                    sender.send(Kind::Alive, &[]);
                });
            }
            Kind::Signal => {
                let signal = payload.first().and_then(|&n| Signal::try_from(i32::from(n)).ok());
                // A terminal sends its signals to the whole foreground job.
                let _ = if matches!(signal, Some(Signal::SIGINT | Signal::SIGQUIT)) {
                    let foreground = terminal.and_then(|terminal| tcgetpgrp(terminal).ok());
                    // A child that has only just been forked leads no group yet.
                    killpg(foreground.filter(|group| group.as_raw() > 0).unwrap_or(child), signal)
                        .or_else(|_| kill(child, signal))
                } else {
                    kill(child, signal)
                };
            }
            Kind::Started | Kind::Exited | Kind::Failed | Kind::Job => {}
        }
    }
}

/// Runs this thread on each CPU in turn. If one of them hangs, so does the thread.
fn visit_every_cpu() {
    let count = sysconf(SysconfVar::_NPROCESSORS_CONF).ok().flatten().unwrap_or(0);
    for cpu in 0..count as usize {
        let mut only = CpuSet::new();
        // It fails for a CPU that is offline.
        let _ = only.set(cpu).and_then(|()| sched_setaffinity(Pid::from_raw(0), &only));
    }
}
