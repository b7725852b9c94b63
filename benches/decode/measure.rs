//! Timing commands and watching their memory.

use crate::support;
use std::ffi::OsStr;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub fn ptslice(words: &[&str], path: impl AsRef<OsStr>) -> Command {
    // Another build can be measured without building the benchmark again.
    let mut command = Command::new(std::env::var_os("PTSLICE").unwrap_or(support::PTSLICE.into()));
    command.env("PTSLICE_IGNORE_SOURCE", "1").args(words).arg(path);
    command
}

pub fn best_of<const N: usize>(rounds: usize, mut commands: [Command; N]) -> [Duration; N] {
    let mut best = [Duration::MAX; N];
    for (index, _) in (0..N).cycle().zip(0..N * rounds) {
        let started = Instant::now();
        let status = commands[index]
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()
            .unwrap();
        best[index] = best[index].min(started.elapsed());
        // `diff` exits with 1 when it finds a difference.
        assert!(matches!(status.code(), Some(0 | 1)), "{:?}", commands[index]);
    }
    best
}

/// In MB. Mapped files don't count.
pub fn peak_heap(mut command: Command) -> u64 {
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let mut peak = 0;
    while child.try_wait().unwrap().is_none() {
        peak = peak.max(support::heap_of(&child.id().to_string()));
        std::thread::sleep(Duration::from_millis(2));
    }
    peak
}

/// The main thread's share of the CPU time, in percent. With slices, it does all that is serial.
pub fn serial_share(mut command: Command) -> f64 {
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    // A zombie's times are final, and can be read until it is waited for.
    let stat = |task: String| {
        let line = std::fs::read_to_string(format!("/proc/{}/{task}stat", child.id())).unwrap();
        let fields: Vec<_> = line.rsplit_once(") ").unwrap().1.split(' ').collect();
        let ticks = |index: usize| fields[index].parse::<f64>().unwrap();
        (fields[0] == "Z").then(|| ticks(11) + ticks(12))
    };
    let all = loop {
        match stat(String::new()) {
            Some(ticks) => break ticks,
            None => std::thread::sleep(Duration::from_millis(20)),
        }
    };
    let main = stat(format!("task/{}/", child.id())).unwrap();
    child.wait().unwrap();
    100.0 * main / all
}
