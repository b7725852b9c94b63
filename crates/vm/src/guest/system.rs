//! Giving the guest what the host's programs expect: /proc, /sys, /dev, the time and a host name.
#![allow(unsafe_code)]

use super::{disk, modprobe};
use crate::protocol::Job;
use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::sys::stat::{Mode, umask};
use nix::time::{ClockId, clock_settime};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

const SHARED_MEMORY: &str = "/dev/shm";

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
    // A plain tmpfs there is good for tracing file calls. But it must not hide the working directory or
    // this program, so if either is in the host's /dev/shm, that is mounted over it.
    let essential = [PathBuf::from(&job.directory), std::env::current_exe()?];
    if essential.iter().any(|path| path.starts_with(SHARED_MEMORY)) {
        let source =
            format!("/proc/self/fd/{}", hosts_shared_memory.as_ref().map_or(-1, |f| f.as_raw_fd()));
        mount(Some(&*source), SHARED_MEMORY, None::<&str>, MsFlags::MS_BIND, None::<&str>)?;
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

pub fn prepare(job: &Job) -> Result<()> {
    // A resumed guest has the random state and the time of the day that it was saved.
    if !job.is_steady {
        reseed(job)?;
    }
    clock_settime(ClockId::CLOCK_REALTIME, job.now.duration_since(UNIX_EPOCH)?.into())?;
    nix::unistd::sethostname(&job.hostname)?;
    if job.shows_console {
        fs::write("/proc/sys/kernel/printk", "8")?;
    }
    if let Some(modules) = &job.modules {
        modprobe::install(Path::new(modules)).context("can't install modprobe")?;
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

fn reseed(job: &Job) -> Result<()> {
    nix::ioctl_none!(reseed_generator, b'R', 7);
    fs::write("/dev/urandom", format!("{:?}", job.now))?;
    // SAFETY: this request takes no argument. It fails only if the generator has yet to be seeded.
    let _ = unsafe { reseed_generator(File::open("/dev/urandom")?.as_raw_fd()) };
    Ok(())
}
