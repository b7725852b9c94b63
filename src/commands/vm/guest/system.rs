//! Making the guest a place where the host's programs feel at home.
#![allow(unsafe_code)]

use super::modprobe;
use crate::commands::vm::protocol::Job;
use anyhow::{Context, Result, bail};
use nix::mount::{MsFlags, mount};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use nix::sys::stat::{Mode, umask};
use nix::time::{ClockId, clock_settime};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

const SHARED_MEMORY: &str = "/dev/shm";
const DISK: &str = "/dev/vda";

fn mount_new(kind: &str, place: &str, options: &str) -> Result<()> {
    fs::create_dir_all(place)?;
    mount(Some(kind), place, Some(kind), MsFlags::empty(), Some(options))
        .with_context(|| format!("can't mount {kind} at {place}"))
}

pub fn mount_pseudo_file_systems(job: &Job) -> Result<()> {
    mount_new("proc", "/proc", "")?;
    mount_new("sysfs", "/sys", "")?;
    let hosts_shared_memory = File::open(SHARED_MEMORY);
    mount_new("devtmpfs", "/dev", "")?;
    mount_new("devpts", "/dev/pts", "ptmxmode=666")?;
    mount_new("tmpfs", SHARED_MEMORY, "")?;
    // A plain tmpfs there is for tracing file calls, unless the run itself lives in the host's.
    let essential = [PathBuf::from(&job.directory), std::env::current_exe()?];
    if essential.iter().any(|path| path.starts_with(SHARED_MEMORY)) {
        let source =
            format!("/proc/self/fd/{}", hosts_shared_memory.as_ref().map_or(-1, |f| f.as_raw_fd()));
        mount(Some(&*source), SHARED_MEMORY, None::<&str>, MsFlags::MS_BIND, None::<&str>)?;
    }
    // A small kernel may lack these, and what needs one says so.
    for (kind, place) in [
        ("tracefs", "/sys/kernel/tracing"),
        ("debugfs", "/sys/kernel/debug"),
        ("bpf", "/sys/fs/bpf"),
        ("cgroup2", "/sys/fs/cgroup"),
    ] {
        let _ = mount_new(kind, place, "");
    }
    for (name, target) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        symlink(format!("/proc/self/fd{target}"), format!("/dev/{name}"))?;
    }
    Ok(())
}

pub fn prepare(job: &Job) -> Result<()> {
    // A resumed guest has the time and the random state of the day that it was saved.
    clock_settime(ClockId::CLOCK_REALTIME, job.now.duration_since(UNIX_EPOCH)?.into())?;
    reseed(job)?;
    nix::unistd::sethostname(&job.hostname)?;
    raise_loopback();
    if job.shows_console {
        fs::write("/proc/sys/kernel/printk", "8")?;
    }
    if let Some(modules) = &job.modules {
        modprobe::install(Path::new(modules)).context("can't install modprobe")?;
    }
    if job.has_disk {
        mount_disk()?;
    }
    for parent in job.outputs.iter().filter_map(|output| Path::new(output).parent()) {
        if parent.starts_with(SHARED_MEMORY) {
            fs::create_dir_all(parent)?;
        }
    }
    umask(Mode::from_bits_truncate(job.umask));
    Ok(())
}

fn reseed(job: &Job) -> Result<()> {
    nix::ioctl_none!(reseed_generator, b'R', 7);
    fs::write("/dev/urandom", format!("{:?}", job.now))?;
    // SAFETY: this request takes no argument. It fails only if the generator has yet to be seeded.
    let _ = unsafe { reseed_generator(File::open("/dev/urandom")?.as_raw_fd()) };
    Ok(())
}

/// The loopback interface is the only one, and a kernel without IP has no use for it.
fn raise_loopback() {
    let Ok(socket) = socket(AddressFamily::Unix, SockType::Datagram, SockFlag::empty(), None)
    else {
        return;
    };
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    let ifr_ifru = libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as _ };
    let request = libc::ifreq { ifr_name, ifr_ifru };
    // SAFETY: the kernel only reads the request.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) };
}

fn mount_disk() -> Result<()> {
    /// File systems, by their magic numbers and where those are.
    const KNOWN: [(&str, usize, &[u8]); 9] = [
        ("xfs", 0, b"XFSB"),
        ("squashfs", 0, b"hsqs"),
        ("btrfs", 0x10040, b"_BHRfS_M"),
        ("f2fs", 0x400, b"\x10\x20\xf5\xf2"),
        ("erofs", 0x400, b"\xe2\xe1\xf5\xe0"),
        ("ext4", 0x438, b"\x53\xef"),
        ("exfat", 3, b"EXFAT"),
        ("vfat", 0x36, b"FAT1"),
        ("vfat", 0x52, b"FAT32"),
    ];
    if !Path::new(DISK).exists() {
        modprobe::load("virtio_blk", "").context("--disk needs CONFIG_VIRTIO_BLK")?;
    }
    let mut start = Vec::new();
    std::io::copy(&mut std::io::Read::take(File::open(DISK)?, 0x11000), &mut start)?;
    let is_at =
        |offset, magic| start.get(offset..).is_some_and(|rest: &[u8]| rest.starts_with(magic));
    let Some((kind, ..)) = KNOWN.iter().find(|(_, offset, magic)| is_at(*offset, *magic)) else {
        bail!("the disk image holds no known file system; make one with, say, `mkfs.ext4 IMAGE`");
    };
    fs::create_dir_all("/mnt/disk")?;
    mount(Some(DISK), "/mnt/disk", Some(*kind), MsFlags::empty(), None::<&str>)
        .with_context(|| format!("can't mount the disk image as {kind}"))
}
