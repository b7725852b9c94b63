//! QEMU's machine protocol, QMP, as far as saving, resuming and reading a stopped guest need it.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

pub struct Monitor {
    socket: BufReader<UnixStream>,
    /// The status in the latest migration event.
    migration: Value,
    has_shut_down: bool,
}

impl Monitor {
    pub fn connect(socket: UnixStream) -> Result<Self> {
        socket.set_read_timeout(Some(Duration::from_secs(120)))?;
        let mut monitor =
            Self { socket: BufReader::new(socket), migration: Value::Null, has_shut_down: false };
        monitor.execute("qmp_capabilities", json!({}))?;
        Ok(monitor)
    }

    /// Stops the machine and writes its state, without its shared memory, to `file` from `offset` on.
    /// That is a name in QEMU's directory.
    pub fn save(&mut self, file: &str, offset: u64) -> Result<()> {
        self.stop()?;
        self.execute("migrate-set-parameters", json!({"max-bandwidth": 1u64 << 40}))?;
        self.migrate("migrate", file, offset)
    }

    /// Loads a saved state, and leaves the machine stopped.
    pub fn load(&mut self, file: &str, offset: u64) -> Result<()> {
        self.migrate("migrate-incoming", file, offset)
    }

    /// By its answer to a request, QEMU shows that it has dealt with all the input that it had read.
    pub fn catch_up(&mut self) -> Result<()> {
        self.execute("query-status", json!({}))
    }

    pub fn go_on(&mut self) -> Result<()> {
        self.execute("cont", json!({}))
    }

    /// From now on, QEMU stays when the guest resets or powers off, and with it the guest's memory.
    pub fn outlive_the_guest(&mut self) -> Result<()> {
        self.execute("set-action", json!({"shutdown": "pause"}))
    }

    /// Reads the events that have come. False once the guest has shut down, or QEMU is gone.
    pub fn guest_runs(&mut self) -> bool {
        while self.receive().is_ok() {
            if self.socket.buffer().is_empty() {
                return !self.has_shut_down;
            }
        }
        false
    }

    pub fn stop(&mut self) -> Result<()> {
        self.execute("stop", json!({}))
    }

    /// Copies physical memory to `file`, a name in QEMU's directory.
    pub fn save_memory(&mut self, address: u64, length: usize, file: &str) -> Result<()> {
        self.execute("pmemsave", json!({"val": address, "size": length, "filename": file}))
    }

    /// QEMU may exit before it answers.
    pub fn quit(&mut self) {
        let _ = self.execute("quit", json!({}));
    }

    fn migrate(&mut self, command: &str, file: &str, offset: u64) -> Result<()> {
        let wanted =
            ["events", "x-ignore-shared"].map(|name| json!({"capability": name, "state": true}));
        self.execute("migrate-set-capabilities", json!({"capabilities": wanted}))?;
        self.execute(command, json!({"uri": format!("file:{file},offset={offset}")}))?;
        while self.migration != "completed" {
            ensure!(self.migration != "failed", "QEMU's {command} failed");
            self.receive()?;
        }
        Ok(())
    }

    fn execute(&mut self, command: &str, arguments: Value) -> Result<()> {
        let request = json!({"execute": command, "arguments": arguments}).to_string();
        // Passed on as it is, a broken pipe would look like a closed stdout.
        ensure!(self.socket.get_mut().write_all(request.as_bytes()).is_ok(), "QEMU is gone");
        loop {
            let message = self.receive()?;
            if let Some(error) = message["error"]["desc"].as_str() {
                bail!("QEMU refuses {command}: {error}");
            } else if message.get("return").is_some() {
                return Ok(());
            }
        }
    }

    fn receive(&mut self) -> Result<Value> {
        let mut line = String::new();
        ensure!(self.socket.read_line(&mut line)? > 0, "QEMU is gone");
        let mut message: Value = serde_json::from_str(&line)?;
        if message["event"] == "MIGRATION" {
            self.migration = message["data"]["status"].take();
        }
        self.has_shut_down |= message["event"] == "SHUTDOWN";
        Ok(message)
    }
}

impl AsFd for Monitor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.get_ref().as_fd()
    }
}
