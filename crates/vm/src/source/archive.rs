//! Reading a tar archive while it is decompressed, so that what isn't kept never reaches the disk.

use crate::tether::Tethered;
use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use std::io::{self, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};

/// The files of a .deb.
pub fn of_package(package: &Path) -> Command {
    let mut command = Command::new("dpkg-deb");
    command.arg("--fsys-tarfile").arg(package);
    command
}

/// The files of a .tar.xz.
pub fn of_tarball(tarball: &Path) -> Command {
    let mut command = Command::new("xz");
    command.args(["--decompress", "--stdout", "--threads=0"]).arg(tarball);
    command
}

/// About how many bytes the files of a .deb have.
pub fn size_of_package(package: &Path) -> Option<u64> {
    let mut command = Command::new("dpkg-deb");
    let field = command.arg("--field").arg(package).arg("Installed-Size").output().ok()?.stdout;
    str::from_utf8(&field).ok()?.trim().parse::<u64>().ok()?.checked_mul(1024)
}

/// How many bytes a .tar.xz has once it is decompressed.
pub fn size_of_tarball(tarball: &Path) -> Option<u64> {
    let list = Command::new("xz").args(["--robot", "--list"]).arg(tarball).output().ok()?.stdout;
    let totals = str::from_utf8(&list).ok()?.lines().find(|line| line.starts_with("totals"))?;
    totals.split('\t').nth(4)?.parse().ok()
}

/// Visits the path and the bytes of each regular file in the archive that `command` prints.
pub fn for_each_file(
    mut command: Command,
    bytes_read: &ProgressBar,
    mut visit: impl FnMut(&str, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut process = Tethered::spawn(&mut command, Vec::new())?;
    let stdout = process.child.stdout.take().context("it has a pipe")?;
    let mut archive = tar::Archive::new(BufReader::new(bytes_read.wrap_read(stdout)));
    for entry in archive.entries()? {
        let mut entry = entry.context("the archive is damaged")?;
        if entry.header().entry_type().is_file() {
            let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let path = path.trim_start_matches("./");
            visit(path, &mut entry).with_context(|| format!("can't unpack {path}"))?;
        }
    }
    // The last checksum comes after the last file.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    let said = io::read_to_string(process.child.stderr.take().context("it has a pipe")?)?;
    let status = process.child.wait()?;
    ensure!(status.success(), "{}, {status}\n{}", command.get_program().display(), said.trim());
    Ok(())
}
