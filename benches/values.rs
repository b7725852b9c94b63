//! `cargo bench --bench values`: what `--values` costs, and how well `--steady` repeats.
//! `-- inside`, `outside`, `memory` or `steady` runs only that part.
//!
//! Times are the CPU time of ptslice and QEMU together, each the least of several interleaved runs.

#[path = "../tests/support/mod.rs"]
mod support;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use ptslice_analysis::Recording;
use ptslice_analysis::values::Values;
use ptslice_decoder::{Class, Verdict};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};
use support::{heap_of, ptslice, workload};

const ROUNDS: usize = 3;

fn main() {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let bench = Bench { place: scratch.path().into() };
    let mixed = |rounds| format!("{} {rounds}", workload("steady_load").display());
    let parts: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_wanted = |name: &str| parts.is_empty() || parts.iter().any(|part| part == name);
    // The first recording may have to boot the guest.
    bench.record("-s newuname", "true");
    if is_wanted("inside") {
        println!("| windows | instructions | added time each | stored each | replay each |");
        println!("|---|--:|--:|--:|--:|");
        bench.inside("short", "-s read,write", "dd if=/dev/zero of=/dev/null bs=1 count=4000");
        bench.inside("files, pipes and TCP", "-s all", &mixed(400));
        bench.inside("programs starting", "-s all", "for i in 1 2 3; do ls -l /usr/share; done");
        println!();
    }
    if is_wanted("outside") {
        bench.outside(&mixed(20_000));
    }
    if is_wanted("memory") {
        bench.memory(&mixed);
    }
    if is_wanted("steady") {
        bench.steadiness("--steady", &mixed(400));
        bench.steadiness("", &mixed(400));
    }
}

struct Bench {
    place: PathBuf,
}

struct Cost {
    time: Duration,
    /// QEMU's, in MB.
    memory: u64,
}

impl Bench {
    fn path(&self) -> PathBuf {
        self.place.join("o")
    }

    fn record(&self, flags: &str, script: &str) -> Cost {
        let used = || {
            let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
            Duration::from_micros(
                (usage.user_time() + usage.system_time()).num_microseconds() as u64
            )
        };
        let mut command = ptslice();
        command.args("record --vm --no-report --hang-timeout 900 -o o".split(' '));
        command.args(flags.split_whitespace()).args(["--", "sh", "-c", script]);
        command.current_dir(&self.place).stdin(Stdio::null()).stdout(Stdio::null());
        let (before, mut memory) = (used(), 0);
        let mut child = command.stderr(Stdio::null()).spawn().unwrap();
        while child.try_wait().unwrap().is_none() {
            let children = format!("/proc/{0}/task/{0}/children", child.id());
            let children = std::fs::read_to_string(children).unwrap_or_default();
            memory = children.split_whitespace().map(heap_of).fold(memory, u64::max);
            std::thread::sleep(Duration::from_millis(50));
        }
        assert!(child.wait().unwrap().success(), "{command:?}");
        Cost { time: used() - before, memory }
    }

    /// The least time without values and with them. The last recording has them.
    fn without_and_with(&self, flags: &str, script: &str) -> [Duration; 2] {
        let mut least = [Duration::MAX; 2];
        for _ in 0..ROUNDS {
            for (least, values) in least.iter_mut().zip(["", "--values"]) {
                *least = self.record(&format!("{flags} {values}"), script).time.min(*least);
            }
        }
        least
    }

    fn inside(&self, name: &str, flags: &str, script: &str) {
        let [without, with] = self.without_and_with(flags, script);
        let began = Instant::now();
        let instructions = replay_all(&self.path()) as f64;
        let each = |time: Duration| time.as_secs_f64() * 1e6 / instructions;
        let (replay, added) = (each(began.elapsed()), each(with.saturating_sub(without)));
        let stored = self.path().join("values").metadata().unwrap().len() as f64 / instructions;
        let millions = instructions / 1e6;
        println!(
            "| {name} | {millions:.0} M | {added:.2} µs | {stored:.1} bytes | {replay:.2} µs |"
        );
    }

    fn outside(&self, script: &str) {
        let [without, with] = self.without_and_with("-s getpgid", script);
        println!("busy outside windows: {without:.1?} without values, {with:.1?} with them");
    }

    fn memory(&self, script: &dyn Fn(u32) -> String) {
        for rounds in [60, 600] {
            let qemu = self.record("-s all --values --buffer 64M", &script(rounds)).memory;
            let millions = replay_all(&self.path()) / 1_000_000;
            let replay = heap_of("self");
            println!("{millions} M instructions: QEMU holds {qemu} MB, and a replay {replay} MB");
        }
    }

    fn steadiness(&self, flags: &str, script: &str) {
        let [first, second] = [(); 2].map(|()| {
            self.record(&format!("-s all {flags}"), script);
            let mut counts = Vec::new();
            let count = |window: ptslice_decoder::Window| {
                counts.push(window.instructions.of(Class::Own));
                Verdict::Skip
            };
            Recording::open(&self.path()).unwrap().scan(count).unwrap();
            counts
        });
        let same = first.iter().zip(&second).filter(|(a, b)| a == b).count();
        let all = first.len().max(second.len());
        let share = 100.0 * same as f64 / all as f64;
        println!("record --vm {flags}: the same own count in {same} of {all} windows, {share:.2}%");
    }
}

/// Returns the number of instructions.
fn replay_all(path: &Path) -> u64 {
    let recording = Recording::open(path).unwrap();
    let values = Values::of(&recording.trace).unwrap().unwrap();
    assert_eq!(values.warning(), None);
    let totals = recording.scan(|_| Verdict::Skip).unwrap().totals;
    let replay = |window, steps| {
        let mut replay = values.replay(&window, &steps);
        while replay.advance()?.is_some() {}
        Ok(())
    };
    recording.replay(&Vec::from_iter(1..=totals.windows), replay).unwrap();
    totals.instructions
}
