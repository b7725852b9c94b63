//! One running QEMU.

use super::console::Console;
use super::monitor::Monitor;
use super::plan::Plan;
use super::signals::Signals;
use crate::commands::vm::tether::Tethered;
use crate::exit::Unsupported;
use crate::terminal;
use anyhow::{Context, Result, anyhow};
use nix::poll::{PollFd, PollFlags, poll};
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

const MESSAGES: &str = "qemu.log";

pub struct Machine<'a> {
    plan: &'a Plan<'a>,
    process: Tethered,
    pub console: Console,
    pub monitor: Monitor,
    pub port: File,
}

impl<'a> Machine<'a> {
    /// Boots the kernel as far as its first process, which then waits.
    pub fn boot(plan: &'a Plan, signals: &Signals) -> Result<Self> {
        let mut machine = Self::start(plan, &plan.boot_arguments()?)?;
        let (mut seconds, mut waited) = (Seconds::new(), 0);
        while !machine.console.has_booted {
            let [console, _] = wait_a_second([machine.console.as_fd(), signals.as_fd()]);
            signals.check()?;
            waited += u32::from(seconds.tick());
            if console && !machine.console.read() {
                return Err(machine.failure("the guest stopped while it booted"));
            } else if waited >= machine.hang_timeout() {
                return Err(machine.hang());
            }
        }
        Ok(machine)
    }

    /// Takes a guest up where `boot` left it. `file` is in the plan's directory.
    pub fn resume(plan: &'a Plan, file: &str) -> Result<Self> {
        let mut machine = Self::start(plan, &["-incoming".into(), "defer".into()])?;
        machine.monitor.resume(file)?;
        Ok(machine)
    }

    fn start(plan: &'a Plan, arguments: &[String]) -> Result<Self> {
        let mut command = plan.command();
        let mut far_ends = Vec::new();
        let mut connect = |name| {
            let (near, far) = UnixStream::pair()?;
            command.args(["-chardev", &format!("socket,id={name},fd={}", far.as_raw_fd())]);
            far_ends.push(far);
            std::io::Result::Ok(near)
        };
        let (console, monitor, port) = (connect("console")?, connect("qmp")?, connect("port")?);
        let messages = File::create(plan.path(MESSAGES))?;
        command.args(["-qmp", "chardev:qmp"]).args(arguments);
        command.stdin(Stdio::null()).stdout(messages.try_clone()?).stderr(messages);
        // In a group of its own, QEMU gets no Ctrl-C from the terminal.
        let inherited = far_ends.iter().map(AsRawFd::as_raw_fd).collect();
        let process = Tethered::spawn(command.process_group(0), inherited);
        let process = process.context("can't start QEMU; try `ptslice vm setup --update`")?;
        drop(far_ends);
        let monitor = Monitor::connect(monitor)
            .map_err(|_| anyhow!("QEMU does not start: {}", messages_of(plan).join("\n")))?;
        let console = Console::new(console, plan.options.console);
        Ok(Self { plan, process, console, monitor, port: OwnedFd::from(port).into() })
    }

    pub fn hang_timeout(&self) -> u32 {
        self.plan.options.hang_timeout.unwrap_or(120)
    }

    /// Ends QEMU in good order, so that the plugin closes its logs and reports any holes.
    pub fn shut_down(mut self) {
        self.monitor.quit();
        for _ in 0..u64::from(self.hang_timeout()) * 200 {
            if !matches!(self.process.0.try_wait(), Ok(None)) {
                break;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        let _ = self.process.0.kill();
        while self.console.read() {}
        let said = messages_of(self.plan);
        said.iter().filter(|line| line.starts_with("softpt:")).for_each(terminal::warn);
    }

    pub fn hang(self) -> anyhow::Error {
        let seconds = self.hang_timeout();
        self.failure(&format!("the guest hangs: no sign of life for {seconds} s (--hang-timeout)"))
    }

    /// Ends QEMU, and says what it and the guest's console said last.
    pub fn failure(mut self, what: &str) -> anyhow::Error {
        let _ = self.process.0.kill();
        while self.console.read() {}
        let mut lines = vec![what.to_owned()];
        for (title, said) in [
            ("The end of its console:", self.console.tail()),
            ("QEMU said:", messages_of(self.plan)),
        ] {
            lines.extend((!said.is_empty()).then(|| title.into()));
            lines.extend(said.iter().map(|line| format!("  {line}")));
        }
        if !self.plan.kernel.has_config() {
            lines.push("Check the kernel's options against `ptslice vm config`.".into());
        }
        Unsupported(lines.join("\n")).into()
    }
}

fn messages_of(plan: &Plan) -> Vec<String> {
    let bytes = fs::read(plan.path(MESSAGES)).unwrap_or_default();
    String::from_utf8_lossy(&bytes).lines().take(20).map(Into::into).collect()
}

/// Timeouts count these ticks, so that a long Ctrl-Z costs only one.
pub struct Seconds(Instant);

impl Seconds {
    pub fn new() -> Self {
        Self(Instant::now())
    }

    /// True once a second.
    pub fn tick(&mut self) -> bool {
        let is_due = self.0.elapsed() >= Duration::from_secs(1);
        if is_due {
            *self = Self::new();
        }
        is_due
    }
}

/// Which of them are readable.
pub fn wait_a_second<const N: usize>(descriptors: [BorrowedFd; N]) -> [bool; N] {
    let mut watched = descriptors.map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN));
    let _ = poll(&mut watched, 1000u16);
    watched.map(|descriptor| descriptor.any() == Some(true))
}
