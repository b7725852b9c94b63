//! QEMU's machine protocol, QMP, as far as saving and resuming need it.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

pub struct Monitor {
    socket: BufReader<UnixStream>,
    /// The status in the latest migration event.
    migration: Value,
}

impl Monitor {
    pub fn connect(socket: UnixStream) -> Result<Self> {
        socket.set_read_timeout(Some(Duration::from_secs(120)))?;
        let mut monitor = Self { socket: BufReader::new(socket), migration: Value::Null };
        monitor.execute("qmp_capabilities", json!({}))?;
        Ok(monitor)
    }

    /// Stops the machine and writes its state to `file`, a name in QEMU's directory.
    pub fn save(&mut self, file: &str) -> Result<()> {
        self.execute("stop", json!({}))?;
        self.execute("migrate-set-parameters", json!({"max-bandwidth": 1u64 << 40}))?;
        self.migrate("migrate", file)
    }

    pub fn resume(&mut self, file: &str) -> Result<()> {
        self.migrate("migrate-incoming", file)?;
        self.execute("cont", json!({}))
    }

    /// QEMU may exit before it answers.
    pub fn quit(&mut self) {
        let _ = self.execute("quit", json!({}));
    }

    fn migrate(&mut self, command: &str, file: &str) -> Result<()> {
        // With mapped-ram, pages of zeros cost neither disk space nor time.
        let wanted =
            ["events", "mapped-ram"].map(|name| json!({"capability": name, "state": true}));
        self.execute("migrate-set-capabilities", json!({"capabilities": wanted}))?;
        self.execute(command, json!({"uri": format!("file:{file}")}))?;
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
        Ok(message)
    }
}
