//! Testing whether a QEMU can run the guest, and giving it the plugin.

use crate::cache::{self, Cache};
use crate::stamp::Stamp;
use crate::tether::Tethered;
use anyhow::{Context, Result, bail};
use object::{Object, ObjectSection, ObjectSymbol};
use ptslice_softpt::{API_VERSION, OLDEST_API_VERSION, PLUGIN};
use ptslice_system::procfs::read_value;
use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub const PROGRAM: &str = "qemu-system-x86_64";
pub const PLUGIN_FILE: &str = "softpt.so";
/// QEMU 11.1 loads only plugins that declare the first, and 10.2 and 11.0 load those with the second.
const VERSIONS: [i32; 2] = [API_VERSION, OLDEST_API_VERSION];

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

/// Writes the plugin into `directory`, in the form that `program` loads.
pub fn write_plugin(cache: &Cache, program: &Path, directory: &Path) -> Result<()> {
    // A QEMU that loads none says why when it is started.
    let version = plugin_version(cache, program).unwrap_or(API_VERSION);
    write_plugin_of(cache, version, directory)
}

/// The version that the plugin must declare to `program`. Only a new or changed program is probed.
pub fn plugin_version(cache: &Cache, program: &Path) -> Result<i32> {
    const KEPT: usize = 16;
    let directory = cache.directory("probed")?;
    let note = directory.join(cache::key((program, Stamp::of(program), VERSIONS)));
    if let Some(version) = read_value(&note).and_then(|text| text.parse().ok()) {
        return Ok(version);
    }
    let version = probe(cache, program)?;
    let _ = fs::write(note, version.to_string());
    cache::remove_oldest(&directory, KEPT);
    Ok(version)
}

/// Returns the version with which `program` loads the plugin.
pub fn probe(cache: &Cache, program: &Path) -> Result<i32> {
    let mut complaints = Vec::new();
    for version in VERSIONS {
        match complaint_at_start(cache, program, version)? {
            None => return Ok(version),
            Some(complaint) => complaints.push(complaint),
        }
    }
    // A refusal of the number that we tried first would hide the real cause.
    complaints.sort_by_key(|complaint| complaint.contains("plugin requires API version"));
    bail!(
        "it can't run the guest, which needs 9p and plugin API {API_VERSION} (QEMU 11.1) or \
         that of QEMU 10.2 or 11.0: {}",
        complaints[0]
    )
}

/// Starts `program` with the plugin and a share, and ends it before the first instruction.
fn complaint_at_start(cache: &Cache, program: &Path, version: i32) -> Result<Option<String>> {
    let scratch = cache.scratch()?;
    write_plugin_of(cache, version, scratch.path())?;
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
    Ok(if qemu.child.wait()?.success() { None } else { Some(complaint.trim().into()) })
}

/// No number suits every QEMU, and each reads it before it calls the plugin.
fn write_plugin_of(cache: &Cache, version: i32, directory: &Path) -> Result<()> {
    let mut plugin = PLUGIN.to_vec();
    let offset = version_offset().context("the plugin declares no version")?;
    plugin[offset..][..size_of::<i32>()].copy_from_slice(&version.to_le_bytes());
    Ok(fs::write(directory.join(PLUGIN_FILE), plugin).map_err(|error| cache.unwritable(&error))?)
}

fn version_offset() -> Option<usize> {
    let file = object::File::parse(PLUGIN).ok()?;
    let symbol =
        file.dynamic_symbols().find(|symbol| symbol.name() == Ok("qemu_plugin_version"))?;
    let section = file.section_by_index(symbol.section_index()?).ok()?;
    Some((section.file_range()?.0 + symbol.address() - section.address()) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_found_in_the_plugin() {
        assert_eq!(PLUGIN[version_offset().unwrap()..][..4], API_VERSION.to_le_bytes());
    }
}
