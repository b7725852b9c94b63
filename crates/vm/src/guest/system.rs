//! Giving the guest what the host's programs expect: its files, /proc, /sys, /dev, the time and a host name.
#![allow(unsafe_code)]

use super::disk;
use crate::protocol::{Job, Link, boot};
use anyhow::{Context, Result, anyhow};
use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sys::stat::{Mode, umask};
use nix::sys::time::TimeSpec;
use nix::time::{ClockId, ClockNanosleepFlags, clock_gettime, clock_nanosleep, clock_settime};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::UNIX_EPOCH;

const SHARED_MEMORY: &str = "/dev/shm";
/// Directories in the initramfs.
const ROOT: &str = "/merged";
const UPPER: &str = "/changes/upper";
const SESSION: &str = "/session";

/// Without a cache, 9p writes one page per request.
const SHARE_OPTIONS: &str =
    "trans=virtio,version=9p2000.L,msize=512000,cache=loose,noxattr,access=any";
/// Without redirect_dir, a directory of the host's could not be renamed.
const LAYERS: &str = "lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work,redirect_dir=on";

fn mount_from(source: &str, kind: &str, place: &str, flags: MsFlags, options: &str) -> Result<()> {
    let result = mount(Some(source), place, Some(kind), flags, Some(options));
    let advice = match result {
        Err(Errno::ENODEV | Errno::ENOENT) => {
            "; the kernel lacks an option of `ptslice vm config`, or its modules weren't found"
        }
        _ => "",
    };
    result.map_err(|errno| anyhow!("can't mount {kind} at {place}: {}{advice}", errno.desc()))
}

fn mount_new(kind: &str, place: &str, options: &str) -> Result<()> {
    fs::create_dir_all(place)?;
    mount_from(kind, kind, place, MsFlags::empty(), options)
}

fn remount(source: &str, place: &str, flags: MsFlags) -> Result<()> {
    mount(Some(source), place, None::<&str>, flags, None::<&str>)
        .with_context(|| format!("can't put {source} at {place}"))
}

/// Those that need nothing from the host, and so can be saved with the boot.
pub fn mount_own_file_systems() -> Result<()> {
    mount_new("proc", "/proc", "")?;
    mount_new("sysfs", "/sys", "")?;
    mount_new("devtmpfs", "/dev", "")?;
    mount_new("devpts", "/dev/pts", "ptmxmode=666")?;
    mount_new("tmpfs", SHARED_MEMORY, "")?;
    mount_new("tmpfs", "/changes", "size=80%")?;
    for directory in [UPPER, "/changes/work", "/host", ROOT, SESSION] {
        fs::create_dir_all(directory)?;
    }
    for Link { place, target } in postcard::from_bytes::<Vec<Link>>(&fs::read(boot::LINKS)?)? {
        let place = Path::new(UPPER).join(Path::new(&place).strip_prefix("/")?);
        fs::create_dir_all(place.parent().unwrap_or(&place))?;
        symlink(target, place)?;
    }
    // A small kernel may lack these. A command that needs one reports that itself.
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

/// Makes them the root, under a writable layer. The session's share stays outside it, as the working
/// directory.
pub fn enter_hosts_files(job: &Job) -> Result<()> {
    mount_from("host", "9p", "/host", MsFlags::MS_RDONLY, SHARE_OPTIONS)?;
    // Each run changes the access times of the host's files, and the kernel would branch on them.
    let flags = if job.is_steady { MsFlags::MS_NOATIME } else { MsFlags::empty() };
    mount_from("overlay", "overlay", ROOT, flags, LAYERS)?;
    if !job.outputs.is_empty() {
        mount_from("session", "9p", SESSION, MsFlags::empty(), SHARE_OPTIONS)?;
    }
    // A plain tmpfs is good for tracing file calls. But it must not hide the working directory or this
    // program, so if either is in the host's /dev/shm, that is mounted over it.
    if [&job.directory, &job.program].iter().any(|path| Path::new(path).starts_with(SHARED_MEMORY))
    {
        remount(&format!("{ROOT}{SHARED_MEMORY}"), SHARED_MEMORY, MsFlags::MS_BIND)?;
    }
    for directory in ["/proc", "/sys", "/dev"] {
        let place = format!("{ROOT}{directory}");
        if !Path::new(&place).exists() {
            fs::create_dir(&place)?;
        }
        remount(directory, &place, MsFlags::MS_MOVE)?;
    }
    let session = File::open(SESSION)?;
    std::env::set_current_dir(ROOT)?;
    remount(".", "/", MsFlags::MS_MOVE)?;
    std::os::unix::fs::chroot(".")?;
    Ok(nix::unistd::fchdir(session)?)
}

pub fn prepare(job: &Job) -> Result<()> {
    // A resumed guest has the random state and the time of the day that it was saved.
    if job.is_steady {
        await_whole_second()?;
    } else {
        reseed(job)?;
    }
    clock_settime(ClockId::CLOCK_REALTIME, job.now.duration_since(UNIX_EPOCH)?.into())?;
    nix::unistd::sethostname(&job.hostname)?;
    if job.shows_console {
        fs::write("/proc/sys/kernel/printk", "8")?;
    }
    if job.has_disk {
        disk::mount_image()?;
    }
    for parent in job.outputs.iter().filter_map(|output| Path::new(output).parent()) {
        if parent.starts_with(SHARED_MEMORY) {
            fs::create_dir_all(parent)?;
        }
    }
    umask(Mode::from_bits_truncate(job.umask));
    Ok(())
}

/// Waking up and taking the job may take a few instructions more or less. That must not move the
/// timer's ticks against all that follows. A steady guest sleeps in no time.
fn await_whole_second() -> Result<()> {
    let next = TimeSpec::new(clock_gettime(ClockId::CLOCK_MONOTONIC)?.tv_sec() + 1, 0);
    clock_nanosleep(ClockId::CLOCK_MONOTONIC, ClockNanosleepFlags::TIMER_ABSTIME, &next)?;
    Ok(())
}

fn reseed(job: &Job) -> Result<()> {
    nix::ioctl_none!(reseed_generator, b'R', 7);
    fs::write("/dev/urandom", format!("{:?}", job.now))?;
    // SAFETY: this request takes no argument. It fails only if the generator has yet to be seeded.
    let _ = unsafe { reseed_generator(File::open("/dev/urandom")?.as_raw_fd()) };
    Ok(())
}
