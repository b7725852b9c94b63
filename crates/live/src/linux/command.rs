//! The traced command: forked at once, and held before its exec until the events are open.
#![allow(unsafe_code)]

use super::open_files;
use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{self, ForkResult, Pid, User};
use ptslice_system::process::find_program;
use std::ffi::{CString, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

pub struct Child {
    pid: Pid,
    program: OsString,
    /// A byte lets the child go on; closing this without one makes it exit.
    gate: Option<PipeWriter>,
    /// Closed by a successful exec, or else carries its errno.
    failure: PipeReader,
    status: Option<ExitStatus>,
}

impl Child {
    /// Call before starting threads. With `user`, the command drops root's rights for theirs.
    pub fn hold(words: &[OsString], user: Option<&User>) -> Result<Self> {
        let (program, arguments) = words.split_first().context("no command was given")?;
        ensure!(
            find_program(program).is_some(),
            "can't run {}: no such command",
            program.display()
        );
        let mut command = Command::new(program);
        command.args(arguments);
        if let Some(user) = user {
            command.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
        }
        let (mut waiting, gate) = io::pipe()?;
        let (failure, mut failure_writer) = io::pipe()?;
        // SAFETY: no other thread holds a lock that the child needs, and it ends in exec or _exit.
        match unsafe { unistd::fork() }.context("can't start the command")? {
            ForkResult::Parent { child: pid } => {
                Ok(Self { pid, program: program.clone(), gate: Some(gate), failure, status: None })
            }
            ForkResult::Child => {
                drop(gate);
                open_files::restore_limit();
                let ready = user.map_or(Ok(()), become_user);
                if waiting.read_exact(&mut [0]).is_ok() {
                    let error = ready.err().unwrap_or_else(|| command.exec());
                    let errno = error.raw_os_error().unwrap_or(libc::EINVAL);
                    let _ = failure_writer.write_all(&errno.to_ne_bytes());
                }
                signal_hook::low_level::exit(127)
            }
        }
    }

    pub fn pid(&self) -> i32 {
        self.pid.as_raw()
    }

    /// Lets the command exec, and returns once it has.
    pub fn release(&mut self) -> Result<()> {
        // The write fails only if a signal has ended the child, and its status will say so.
        if let Some(mut gate) = self.gate.take() {
            let _ = gate.write_all(&[1]);
        }
        let mut errno = [0; 4];
        if self.failure.read_exact(&mut errno).is_ok() {
            let error = io::Error::from_raw_os_error(i32::from_ne_bytes(errno));
            bail!("can't run {}: {error}", self.program.display());
        }
        Ok(())
    }

    /// How it ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.reap(libc::WNOHANG)
    }

    pub fn terminate(&mut self) {
        if self.status().is_none() {
            let _ = kill(self.pid, Signal::SIGTERM);
        }
    }

    fn reap(&mut self, flags: libc::c_int) -> Option<ExitStatus> {
        let mut raw = 0;
        // SAFETY: waitpid writes only to `raw`. nix's wrapper fails on real-time signals.
        if self.status.is_none() && unsafe { libc::waitpid(self.pid(), &mut raw, flags) } > 0 {
            self.status = Some(ExitStatus::from_raw(raw));
        }
        self.status
    }
}

impl Drop for Child {
    /// An error on our side leaves no command running unwatched.
    fn drop(&mut self) {
        if self.gate.take().is_some() {
            self.reap(0);
        }
        self.terminate();
    }
}

fn become_user(user: &User) -> io::Result<()> {
    if user.uid != unistd::geteuid() {
        unistd::initgroups(&CString::new(user.name.as_str())?, user.gid)?;
        unistd::setgid(user.gid)?;
        unistd::setuid(user.uid)?;
    }
    Ok(())
}
