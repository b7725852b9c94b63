//! `cargo test --release --bench browse -- --nocapture`: a million windows in the terminal, against
//! `decode`. The capture comes from ../shared. All times are the program's CPU time.
#![allow(dead_code)]

#[path = "decode/inputs.rs"]
mod inputs;
#[path = "../tests/support/mod.rs"]
mod support;
#[path = "../tests/browse/terminal.rs"]
mod terminal;

use nix::sys::resource::{UsageWho, getrusage};
use nix::time::clock_getcpuclockid;
use std::time::Duration;
use support::{capture, ptslice, stdout_of};
use terminal::Browser;

/// Of the capture, with 39,390 calls each.
const ROUNDS: u64 = 26;

/// What is done, the keys for it, and what the screen then shows.
const STEPS: [(&str, &str, &str); 9] = [
    ("a row down", "j", " 2/1,0"),
    ("to window 1,000,000", "/#1000000\r", " 1,000,000/1,0"),
    ("open it", "\r", "calls of #1000000"),
    ("a row down its tree", "j", " 2/"),
    ("back to the list", "\x7f", " 1,000,000/1,0"),
    ("sort by instructions", "s", "the longest first"),
    ("sort by rarity", "s", "the rarest path first"),
    ("filter by name", "fopen\r", "with open"),
    ("filter by argument", "farg:cwd\r", "with arg:cwd"),
];

fn children_time() -> Duration {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    let parts = [usage.user_time(), usage.system_time()];
    parts.iter().map(|time| Duration::new(time.tv_sec() as u64, time.tv_usec() as u32 * 1000)).sum()
}

#[test]
fn a_million_windows() {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (once, trace) = (capture("bench-windows").join("perf.data"), scratch.path());
    let data = std::fs::read(once.join("data")).unwrap();
    std::fs::write(trace.join("data"), inputs::repeated(&data, ROUNDS)).unwrap();
    std::os::unix::fs::symlink(once.join("kcore_dir"), trace.join("kcore_dir")).unwrap();

    let before = children_time();
    let report = stdout_of(ptslice().arg("decode").arg(trace));
    let decode = children_time() - before;
    println!("{}\n{:24}{decode:8.1?}", report.lines().nth(2).unwrap(), "decode");

    let mut browser = Browser::start(trace, "");
    let clock = clock_getcpuclockid(browser.pid()).unwrap();
    let used = || Duration::from(clock.now().unwrap());
    browser.sees(" 1/1,0");
    println!("{:24}{:8.1?}, {:.2} of that", "browse", used(), used().div_duration_f64(decode));
    for (what, keys, sign) in STEPS {
        let before = used();
        browser.press(keys).sees(sign);
        println!("{what:24}{:8.1?}", used() - before);
    }
}
