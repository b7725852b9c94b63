//! Finding a QEMU that loads our plugin.

use super::cache::Cache;
use super::debian::{self, Part};
use super::tether::Tethered;
use crate::exit::Unsupported;
use anyhow::{Context, Result, ensure};
use ptslice_system::process::find_program;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub const PROGRAM: &str = "qemu-system-x86_64";
pub const PLUGIN_FILE: &str = "softpt.so";

pub struct Qemu {
    program: PathBuf,
    is_cached: bool,
}

impl Qemu {
    /// The one that the user names, else the cache's, else the system's if it fits.
    pub fn find(cache: &Cache) -> Result<Option<Self>> {
        let found = |program, is_cached| Some(Self { program, is_cached });
        if let Some(name) = std::env::var_os("PTSLICE_QEMU").filter(|name| !name.is_empty()) {
            let unfit = |why| Unsupported(format!("PTSLICE_QEMU={}: {why}", name.display()));
            let program = find_program(&name).ok_or_else(|| unfit("no such program".into()))?;
            let program = std::path::absolute(program)?;
            probe(cache, &program).map_err(|error| unfit(format!("{error:#}")))?;
            return Ok(found(program, false));
        }
        let cached = Part::Qemu.program(cache);
        if cached.exists() {
            return Ok(found(cached, true));
        }
        let system = find_program(PROGRAM.as_ref()).filter(|path| probe(cache, path).is_ok());
        Ok(system.and_then(|program| found(program, false)))
    }

    /// As `find`, and fetches Debian's if there is none.
    pub fn require(cache: &Cache) -> Result<Self> {
        if let Some(qemu) = Self::find(cache)? {
            return Ok(qemu);
        }
        debian::provide(cache, &[Part::Qemu], false)?;
        Ok(Self { program: Part::Qemu.program(cache), is_cached: true })
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    pub fn is_cached(&self) -> bool {
        self.is_cached
    }
}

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
    if let (Some(monitor), Some(stderr)) = (&mut qemu.0.stdin, &mut qemu.0.stderr) {
        let _ = monitor.write_all(b"quit\n");
        let _ = stderr.read_to_string(&mut complaint);
    }
    ensure!(
        qemu.0.wait()?.success(),
        "it can't run the guest, which needs plugin API {} (QEMU 11.1) and 9p: {}",
        ptslice_softpt::API_VERSION,
        complaint.trim()
    );
    Ok(())
}
