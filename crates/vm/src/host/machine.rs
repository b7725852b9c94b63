//! One running QEMU.

use super::console::Console;
use super::launch::{Launch, STASH};
use super::monitor::Monitor;
use super::signals::Signals;
use super::wait::{Seconds, wait_a_second};
use crate::tether::Tethered;
use anyhow::{Context, Result, anyhow, ensure};
use ptslice_system::Unsupported;
use ptslice_system::guest::{StoppedGuest, UnstoredTrace};
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

const MESSAGES: &str = "qemu.log";

pub struct Machine<'a> {
    launch: &'a Launch<'a>,
    process: Tethered,
    pub console: Console,
    pub monitor: Monitor,
    pub port: UnixStream,
    has_ended: bool,
}

impl<'a> Machine<'a> {
    /// Boots the kernel as far as its first process, which then waits. If there is a `memory`, the
    /// guest's memory is that file.
    pub fn boot(launch: &'a Launch, memory: Option<&File>, signals: &Signals) -> Result<Self> {
        let (mut arguments, memory) = (launch.boot_arguments()?, memory.map(File::as_raw_fd));
        if let Some(descriptor) = memory {
            let options = format!("mem-path=/proc/self/fd/{descriptor},share=on");
            arguments.extend(launch.memory_arguments(&options));
        }
        let mut machine = Self::start(launch, &arguments, memory)?;
        let (mut seconds, mut waited) = (Seconds::new(), 0);
        while !machine.console.has_booted {
            let [console, _] = wait_a_second([machine.console.as_fd(), signals.as_fd()]);
            signals.check()?;
            waited += u32::from(seconds.tick());
            if console && !machine.console.read() {
                return Err(machine.failure("the guest stopped while it booted"));
            } else if waited >= machine.hang_timeout() {
                return Err(machine.failure(&machine.describe_hang()));
            }
        }
        Ok(machine)
    }

    /// A stopped machine in a saved state. Its memory is mapped privately, so a run pays only for
    /// the pages that it uses, and leaves the file as it is.
    pub fn resume(launch: &'a Launch, state: &File) -> Result<Self> {
        // By its name, QEMU might get the memory of one boot and the devices of a newer one.
        let path = format!("/proc/self/fd/{}", state.as_raw_fd());
        let options = format!("mem-path={path},share=off,readonly=on,rom=off");
        let mut arguments = launch.memory_arguments(&options);
        arguments.extend(["-incoming".into(), "defer".into()]);
        let mut machine = Self::start(launch, &arguments, Some(state.as_raw_fd()))?;
        machine.monitor.load(&path, launch.memory_bytes())?;
        Ok(machine)
    }

    fn start(launch: &'a Launch, arguments: &[String], memory: Option<RawFd>) -> Result<Self> {
        let mut command = launch.command();
        let mut far_ends = Vec::new();
        let mut connect = |name| {
            let (near, far) = UnixStream::pair()?;
            command.args(["-chardev", &format!("socket,id={name},fd={}", far.as_raw_fd())]);
            far_ends.push(far);
            std::io::Result::Ok(near)
        };
        let (console, monitor, port) = (connect("console")?, connect("qmp")?, connect("port")?);
        let messages = File::create(launch.path(MESSAGES))?;
        command.args(["-qmp", "chardev:qmp"]).args(arguments);
        command.stdin(Stdio::null()).stdout(messages.try_clone()?).stderr(messages);
        avoid_huge_pages(&mut command);
        // In a group of its own, QEMU gets no Ctrl-C from the terminal.
        let inherited = far_ends.iter().map(AsRawFd::as_raw_fd).chain(memory).collect();
        let process = Tethered::spawn(command.process_group(0), inherited);
        let process = process.context("can't start QEMU; try `ptslice vm setup --update`")?;
        drop(far_ends);
        let monitor = Monitor::connect(monitor)
            .map_err(|_| anyhow!("QEMU does not start: {}", messages_of(launch).join("\n")))?;
        let console = Console::new(console, launch.settings);
        Ok(Self { launch, process, console, monitor, port, has_ended: false })
    }

    pub fn hang_timeout(&self) -> u32 {
        self.launch.settings.hang_timeout_seconds
    }

    /// Returns when what was sent to the port lies in the guest's buffers. QEMU may answer its monitor
    /// before it reads the port, so only the socket tells that it has.
    #[allow(unsafe_code)]
    pub fn await_delivery(&mut self) -> Result<()> {
        /// A guest without a free buffer must run first.
        const MAX_ROUNDS: usize = 100;
        nix::ioctl_read_bad!(count_unread, libc::TIOCOUTQ, libc::c_int);
        for _ in 0..MAX_ROUNDS {
            let mut unread = 0;
            // SAFETY: the request writes one integer.
            unsafe { count_unread(self.port.as_raw_fd(), &raw mut unread) }?;
            self.monitor.catch_up()?;
            if unread == 0 {
                break;
            }
        }
        Ok(())
    }

    /// Asking rarely keeps the answers out of most system-wide traces. A steady guest is asked later
    /// still, because the question comes at another instruction in each run.
    pub fn silence_before_asking(&self) -> u32 {
        let quarter = self.hang_timeout().div_ceil(4);
        if self.launch.settings.is_steady {
            (self.hang_timeout() - quarter).max(1)
        } else {
            quarter
        }
    }

    /// Ends QEMU in good order, so that the plugin closes its logs and reports any holes.
    pub fn shut_down(&mut self) {
        if std::mem::replace(&mut self.has_ended, true) {
            return;
        }
        self.monitor.quit();
        for _ in 0..u64::from(self.hang_timeout()) * 1000 {
            if !matches!(self.process.child.try_wait(), Ok(None)) {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        let _ = self.process.child.kill();
        while self.console.read() {}
        let said = messages_of(self.launch);
        for line in said.iter().filter(|line| line.starts_with("softpt:")) {
            log::warn!("{line}");
        }
    }

    pub fn describe_hang(&self) -> String {
        let seconds = self.hang_timeout();
        format!("the guest hangs: no sign of life for {seconds} s (--hang-timeout)")
    }

    /// Ends QEMU, and says what it and the guest's console said last.
    pub fn failure(&mut self, what: &str) -> anyhow::Error {
        let _ = self.process.child.kill();
        while self.console.read() {}
        let mut lines = vec![what.to_owned()];
        for (title, said) in [
            ("The end of its console:", self.console.tail()),
            ("QEMU said:", messages_of(self.launch)),
        ] {
            if !said.is_empty() {
                lines.push(title.into());
            }
            lines.extend(said.iter().map(|line| format!("  {line}")));
        }
        if !self.launch.kernel.has_config() {
            lines.push("Check the kernel's options against `ptslice vm config`.".into());
        }
        Unsupported(lines.join("\n")).into()
    }
}

impl StoppedGuest for Machine<'_> {
    fn stash(&self) -> PathBuf {
        self.launch.path(STASH)
    }

    fn read_physical(&mut self, address: u64, length: usize) -> Result<Vec<u8>> {
        const FILE: &str = "memory";
        self.monitor.save_memory(address, length, FILE)?;
        let bytes = fs::read(self.launch.path(FILE))?;
        // Some file systems write a file to disk at once if it replaced another's contents.
        fs::remove_file(self.launch.path(FILE))?;
        ensure!(bytes.len() == length, "QEMU can't copy the guest's memory");
        Ok(bytes)
    }

    fn shut_down(&mut self) {
        Machine::shut_down(self);
    }

    fn unstored_trace(&self, cpu: u32) -> Option<UnstoredTrace> {
        let bytes = fs::read(self.stash().join(format!("unstored.cpu{cpu}"))).ok()?;
        let (region, rest) = bytes.split_first_chunk()?;
        let (offset, packets) = rest.split_first_chunk()?;
        Some(UnstoredTrace {
            region: u64::from_le_bytes(*region),
            offset: u64::from_le_bytes(*offset),
            packets: packets.to_vec(),
        })
    }
}

/// QEMU asks for them for its translated code. Where the host is a virtual machine, clearing them can take
/// a tenth of a short run, and they make a long one no faster.
#[allow(unsafe_code)]
fn avoid_huge_pages(command: &mut Command) {
    let avoid = || {
        let _ = nix::sys::prctl::set_thp_disable(true);
        Ok(())
    };
    // SAFETY: the function makes one system call.
    unsafe { command.pre_exec(avoid) };
}

fn messages_of(launch: &Launch) -> Vec<String> {
    let bytes = fs::read(launch.path(MESSAGES)).unwrap_or_default();
    String::from_utf8_lossy(&bytes).lines().take(20).map(Into::into).collect()
}
