//! Testing whether a QEMU can run the guest.

use crate::cache::Cache;
use crate::tether::Tethered;
use anyhow::{Context, Result, ensure};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub const PROGRAM: &str = "qemu-system-x86_64";
pub const PLUGIN_FILE: &str = "softpt.so";

/// Makes `program` reachable from `directory`, and returns the path by which to start it there.
///
/// The script that starts Debian's QEMU puts its own path in a list of library directories. A `:` in
/// the cache's name would split that list, so the path must not have that name in it.
pub fn link(program: &Path, directory: &Path) -> Result<PathBuf> {
    const LINK: &str = "./qemu";
    let (parent, name) = program.parent().zip(program.file_name()).context("QEMU has no name")?;
    std::os::unix::fs::symlink(std::path::absolute(parent)?, directory.join(LINK))?;
    Ok(Path::new(LINK).join(name))
}

/// Starts `program` with the plugin and a share, and ends it before the first instruction.
pub fn probe(cache: &Cache, program: &Path) -> Result<()> {
    let scratch = cache.scratch()?;
    std::fs::write(scratch.path().join(PLUGIN_FILE), ptslice_softpt::PLUGIN)?;
    let mut command = Command::new(link(program, scratch.path())?);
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
