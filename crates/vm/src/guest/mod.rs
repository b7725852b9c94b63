//! ptslice inside the guest: as process 1, which `first.rs` hands over to, and as modprobe.

mod disk;
mod modprobe;
mod outputs;
mod process;
mod streams;
mod system;

use crate::protocol::{self, Job, Kind, Sender};
use anyhow::{Context, Result};
use outputs::Outputs;
use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

/// Acts as the guest's init, modprobe, insmod or rmmod, if this program was started under such a
/// name. Otherwise it does nothing and returns None.
pub fn run_as_init() -> Option<Result<()>> {
    let program = std::env::args_os().next()?;
    match Path::new(&program).file_name()?.to_str()? {
        "ptslice-init" if std::process::id() == 1 => Some(init()),
        name if modprobe::PROGRAMS.contains(&name) => Some(modprobe::run(name)),
        _ => None,
    }
}

/// The working directory is the session's share. An error from here goes to the console.
fn init() -> Result<()> {
    keep_descriptors_to_ourselves();
    let job: Job = serde_json::from_slice(&fs::read(protocol::JOB_FILE)?)?;
    // It holds the environment, and would outlast a killed host.
    fs::remove_file(protocol::JOB_FILE)?;
    system::mount_pseudo_file_systems(&job)?;
    let port = open_port()?;
    let sender = Sender::new(&port)?;
    match run_job(&job, port, &sender) {
        Ok(status) => sender.send(Kind::Exited, &[status]),
        Err(error) => sender.send(Kind::Failed, format!("{error:#}").as_bytes()),
    }
    // The host ends the machine.
    loop {
        std::thread::park();
    }
}

/// `first.rs` leaves two open for the recorder, which comes to fetch them.
#[allow(unsafe_code)]
fn keep_descriptors_to_ourselves() {
    // SAFETY: the call takes no pointer, and closes nothing before an exec.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
}

fn run_job(job: &Job, port: File, sender: &Sender) -> Result<u8> {
    system::prepare(job)?;
    let outputs = Outputs::before_the_command(if job.has_stash { &[] } else { &job.outputs });
    let status = process::run(job, port, sender)?;
    outputs.hand_over().context("can't hand the output to the host")?;
    Ok(status)
}

/// The driver adds the port a little after it has loaded.
fn open_port() -> Result<File> {
    for _ in 0..1000 {
        let devices = ptslice_system::procfs::names_in("/dev");
        if let Some(name) = devices.iter().find(|n| n.starts_with("vport") && n.ends_with("p1")) {
            return Ok(File::options()
                .read(true)
                .write(true)
                .open(Path::new("/dev").join(name))?);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    anyhow::bail!("there is no port to the host; the kernel needs CONFIG_VIRTIO_CONSOLE")
}
