//! ptslice inside the guest: as process 1, and as modprobe.
//!
//! QEMU translates each piece of code anew in every run, and that is most of a short run's time. So
//! process 1 does all that it can during the `boot`, which is saved, and then waits for its job.

mod boot;
mod call;
mod disk;
mod modprobe;
mod outputs;
mod process;
mod streams;
mod system;
mod threads;

use crate::protocol::{self, Job, Kind, Sender};
use anyhow::{Context, Result};
use nix::sys::reboot::{RebootMode, reboot};
use outputs::Outputs;
use std::convert::Infallible;
use std::fs::File;
use std::path::Path;
use threads::Threads;

/// What the calling program does in its guest.
#[derive(Clone, Copy)]
pub struct Hooks {
    /// Runs in process 1 before a boot is saved. [`Self::call`] inherits what it leaves in memory.
    pub before_saving: fn(),
    /// Does a [`Work::Call`](crate::Work::Call) in a child of process 1, and returns the exit status.
    pub call: fn(&[u8]) -> u8,
}

/// Acts as the guest's init, modprobe, insmod or rmmod, if this program was started under such a
/// name. Otherwise it does nothing and returns None.
pub fn run_as_init(hooks: Hooks) -> Option<Result<()>> {
    let program = std::env::args_os().next()?;
    if program == protocol::boot::INIT && std::process::id() == 1 {
        let Err(error) = init(hooks);
        eprintln!("ptslice: {error:#}");
        let _ = nix::sys::termios::tcdrain(std::io::stderr());
        // Exiting would bury the message under a panic's backtrace.
        let _ = reboot(RebootMode::RB_AUTOBOOT);
        return Some(Err(error));
    }
    let name = Path::new(&program).file_name()?.to_str()?;
    protocol::MODULE_PROGRAMS.contains(&name).then(|| modprobe::run(name))
}

/// An error from here goes to the console.
fn init(hooks: Hooks) -> Result<Infallible> {
    let mut threads = Threads::start(process::THREADS);
    let mut port = boot::finish(hooks)?;
    let sender = Sender::new(&port)?;
    println!("\n{}", protocol::boot::DONE);

    let job = protocol::receive_job(&mut port).context("can't read the job")?;
    system::enter_hosts_files(&job)?;
    match run_job(&job, hooks, port, &sender, &mut threads) {
        Ok(status) => sender.send(Kind::Exited, &[status]),
        Err(error) => sender.send(Kind::Failed, format!("{error:#}").as_bytes()),
    }
    // The host ends the machine.
    loop {
        std::thread::park();
    }
}

fn run_job(
    job: &Job,
    hooks: Hooks,
    port: File,
    sender: &Sender,
    threads: &mut Threads,
) -> Result<u8> {
    system::prepare(job)?;
    let outputs = Outputs::before_the_command(&job.outputs);
    let status = process::run(job, hooks, port, sender, threads)?;
    outputs.hand_over().context("can't hand the output to the host")?;
    Ok(status)
}
