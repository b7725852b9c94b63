//! Testing whether a QEMU can run the guest.

use crate::cache::Cache;
use crate::tether::Tethered;
use anyhow::{Context, Result, ensure};
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

pub const PROGRAM: &str = "qemu-system-x86_64";
pub const PLUGIN_FILE: &str = "softpt.so";

/// Starts `program` with the plugin and a share, and ends it before the first instruction.
pub fn probe(cache: &Cache, program: &Path) -> Result<()> {
    let scratch = cache.scratch()?;
    std::fs::write(scratch.path().join(PLUGIN_FILE), ptslice_softpt::PLUGIN)?;
    let mut command = Command::new(program);
    command.args("-M q35 -accel tcg -S -nodefaults -display none -monitor stdio".split(' '));
    command.args(["-virtfs", "local,path=.,mount_tag=probe,security_model=none,readonly=on"]);
    command.args(["-plugin", &format!("./{PLUGIN_FILE}")]).current_dir(scratch.path());
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut qemu = Tethered::spawn(&mut command, Vec::new()).context("it does not start")?;
    let mut complaint = String::new();
    if let (Some(monitor), Some(stderr)) = (&mut qemu.child.stdin, &mut qemu.child.stderr) {
        let _ = monitor.write_all(b"quit\n");
        let _ = stderr.read_to_string(&mut complaint);
    }
    ensure!(
        qemu.child.wait()?.success(),
        "it can't run the guest, which needs plugin API {} (QEMU 11.1) and 9p: {}",
        ptslice_softpt::API_VERSION,
        complaint.trim()
    );
    Ok(())
}
