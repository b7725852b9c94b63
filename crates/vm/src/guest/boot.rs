//! The end of the boot: all that every run would do alike.

use super::{Hooks, system};
use crate::protocol::boot::{IS_STEADY, MODULES, WILL_BE_SAVED};
use anyhow::{Context, Result, bail};
use nix::kmod::{ModuleInitFlags, finit_module};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use ptslice_system::procfs::names_in;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

/// A steady guest boots in a second of its own time, and sleeps in none of ours. For two minutes, its
/// kernel still reseeds its random generator often, and it measures the TSC's rate again.
const SETTLING_TIME: Duration = Duration::from_secs(130);

/// Returns the port to the host.
pub fn finish(hooks: Hooks) -> Result<File> {
    nix::sys::prctl::set_name(c"ptslice")?;
    for name in names_in(MODULES) {
        let file = File::open(Path::new(MODULES).join(&name))?;
        finit_module(file, c"", ModuleInitFlags::empty())
            .with_context(|| format!("can't load the module {name}"))?;
    }
    raise_loopback();
    system::mount_own_file_systems()?;
    if Path::new(WILL_BE_SAVED).exists() {
        (hooks.before_saving)();
    }
    let port = open_port()?;
    if Path::new(IS_STEADY).exists() {
        sleep(SETTLING_TIME);
    }
    Ok(port)
}

/// Errors are ignored, since a kernel without networking is still of use.
#[allow(unsafe_code)]
fn raise_loopback() {
    let Ok(socket) = UnixDatagram::unbound() else { return };
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name[..2].copy_from_slice(&b"lo".map(|letter| letter as libc::c_char));
    let ifr_ifru = libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as i16 };
    let request = libc::ifreq { ifr_name, ifr_ifru };
    // SAFETY: the kernel only reads the request.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) };
}

/// The driver adds the port a little after it has loaded, and connects it a little later still.
fn open_port() -> Result<File> {
    for _ in 0..1000 {
        let devices = names_in("/dev");
        if let Some(name) = devices.iter().find(|n| n.starts_with("vport") && n.ends_with("p1")) {
            let port = File::options().read(true).write(true).open(Path::new("/dev").join(name))?;
            // With no event asked for, only a hang-up is reported.
            if poll(&mut [PollFd::new(port.as_fd(), PollFlags::empty())], PollTimeout::ZERO)? == 0 {
                return Ok(port);
            }
        }
        sleep(Duration::from_millis(10));
    }
    bail!("there is no port to the host; the kernel needs CONFIG_VIRTIO_CONSOLE")
}
