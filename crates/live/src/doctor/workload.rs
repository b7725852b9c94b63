//! The self-test's workload: calls with known results, some of which sleep and wake on another CPU.

use anyhow::{Result, anyhow};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::{Pid, getpgid, gettid};
use std::io::{self, IoSliceMut, Read, Write};
use std::sync::mpsc;
use std::time::Duration;

/// The runtime makes neither call itself.
pub const SYSCALLS: &str = "getpgid,readv";
pub const QUICK_CALLS: usize = 100;
const SLEEPING_CALLS: usize = 40;

/// The name and result of each call, in order.
pub fn expected() -> impl Iterator<Item = (&'static str, i64)> {
    let quick = std::iter::repeat_n(("getpgid", -i64::from(libc::ESRCH)), QUICK_CALLS);
    quick.chain((1..=SLEEPING_CALLS).map(|length| ("readv", length as i64)))
}

pub fn run() -> Result<()> {
    for _ in 0..QUICK_CALLS {
        getpgid(Some(Pid::from_raw(i32::MAX)))
            .err()
            .ok_or(anyhow!("a process has the highest id"))?;
    }
    let allowed = sched_getaffinity(Pid::from_raw(0))?;
    let cpus: Vec<_> =
        (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect();
    let (mut reader, mut writer) = io::pipe()?;
    let (announce, announced) = mpsc::channel();
    let sleeper = std::thread::spawn(move || {
        for _ in 0..SLEEPING_CALLS {
            announce.send(gettid())?;
            let length = reader.read_vectored(&mut [IoSliceMut::new(&mut [0; SLEEPING_CALLS])])?;
            anyhow::ensure!(length > 0, "the pipe closed early");
        }
        Ok(())
    });
    for ((length, cpu), thread) in (1..).zip(cpus.iter().cycle()).zip(announced) {
        std::thread::sleep(Duration::from_millis(2));
        let mut only = CpuSet::new();
        only.set(*cpu)?;
        sched_setaffinity(thread, &only)?;
        writer.write_all(&[0; SLEEPING_CALLS][..length])?;
    }
    sleeper.join().map_err(|_| anyhow!("the sleeping thread failed"))?
}
