//! Traces from real CPUs, against what Intel's ptdump and perf made of them.

use crate::support::{ptslice, shared, stdout_of};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::Command;

const QUIPPER: [&str; 2] = ["public/quipper/intel_pt-4.14", "public/quipper/piped.intel_pt-4.14"];
const MTC_PERIOD_NS: u64 = 334;
/// From a record of 3587's switch out to the end of its trace. perf gives this to the next thread,
/// but the kernel wrote a sample in it, and that names 3587.
const SAMPLED_IN_A_SWITCH: std::ops::Range<&str> = "3314.128085859".."3314.128089742";
const CPUS: [&str; 2] = ["cpu0", "cpu3"];

fn recordings() -> impl Iterator<Item = PathBuf> {
    QUIPPER.into_iter().map(shared)
}

fn unpacked(path: &Path) -> String {
    String::from_utf8(zstd::decode_all(std::fs::File::open(path).unwrap()).unwrap()).unwrap()
}

fn dump_raw(directory: &Path) -> Command {
    let mut command = ptslice();
    command.args(["dump", "--raw"]).arg(directory.join("trace.pt"));
    command
}

/// The addresses and the warnings, given some code at an address.
fn follow(directory: &Path, code: &[u8], address: &str) -> (String, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, code).unwrap();
    let image = format!("{}@{address}", file.path().display());
    let output = dump_raw(directory).args(["--ips", "--image", &image]).output().unwrap();
    assert!(output.status.success());
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[track_caller]
fn assert_same_lines(found: &str, expected: &str) {
    found.lines().zip(expected.lines()).for_each(|(found, expected)| assert_eq!(found, expected));
    assert_eq!(found.lines().count(), expected.lines().count());
}

#[test]
#[ignore = "needs ../shared"]
fn packets_and_their_times_are_ptdumps() {
    for recording in recordings() {
        let mut all = String::new();
        for cpu in CPUS {
            let expected = unpacked(&recording.join(cpu).join("expected.ptdump.zst"));
            all += &format!("# cpu {}\n{expected}", &cpu[3..]);
            let without_mtc_time = |line: &str| match line.split_once(" tsc ") {
                Some((packet, _)) if packet.contains(" mtc ") => format!("{}\n", packet.trim_end()),
                _ => format!("{line}\n"),
            };
            let bare = stdout_of(dump_raw(&recording.join(cpu)).arg("--packets"));
            assert_same_lines(&bare, &expected.lines().map(without_mtc_time).collect::<String>());
        }
        let data = recording.join("perf.data");
        assert_same_lines(&stdout_of(ptslice().args(["dump", "--packets"]).arg(data)), &all);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn times_and_threads_are_perfs() {
    fn rows(text: &str) -> Vec<Vec<&str>> {
        text.lines().map(|line| line.split(' ').collect()).collect()
    }
    for recording in recordings() {
        let data = recording.join("perf.data");
        let found = stdout_of(ptslice().args(["dump", "--waypoints"]).arg(data));
        let expected = unpacked(&recording.join("expected.quick.zst"));
        let (mut found, expected) = (rows(&found), rows(&expected));
        // perf merges the CPUs by time. Every time in a file has as many digits.
        found.sort_by_key(|row| row[2]);
        assert_eq!(found.len(), expected.len());
        for (ours, perfs) in found.iter().zip(&expected) {
            assert!(perfs[0] == "-" || perfs[0] == ours[0], "{ours:?} {perfs:?}");
            assert_eq!(ours[3], perfs[3]);
            let thread = if SAMPLED_IN_A_SWITCH.contains(&ours[2]) { "3587" } else { perfs[1] };
            assert_eq!(ours[1], thread, "{ours:?}");
            // perf dates an interrupt by the packet that ends it, and an MTC may come before that.
            let ns = |time: &str| time.replace('.', "").parse::<u64>().unwrap();
            let allowed = if ours[4] == "fup" { MTC_PERIOD_NS } else { 0 };
            assert!(ns(perfs[2]).abs_diff(ns(ours[2])) <= allowed, "{ours:?} {perfs:?}");
        }
    }
}

/// The driver turns tracing on and off with one WRMSR, and it is in the trace neither time, though
/// the FUP in the first PSB names it (erratum BDM70).
#[test]
#[ignore = "needs ../shared"]
fn tracing_starts_after_the_drivers_wrmsr() {
    for stream in recordings().flat_map(|recording| CPUS.map(|cpu| recording.join(cpu))) {
        let packets = unpacked(&stream.join("expected.ptdump.zst"));
        let enables = packets.matches("tip.pge").count();
        let (addresses, _) = follow(&stream, b"\x0f\x30\x90", "ffffffffb960d300");
        assert_eq!(addresses, "ffffffffb960d302\n".repeat(enables), "{}", stream.display());
    }
}

#[test]
#[ignore = "needs ../shared"]
fn a_cycle_accurate_user_trace_has_its_packets_and_three_enables() {
    let directory = shared("public/dynamorio");
    let case: Value =
        serde_json::from_slice(&std::fs::read(directory.join("case.json")).unwrap()).unwrap();
    let packets = stdout_of(dump_raw(&directory).arg("--packets"));
    let mut counts = serde_json::Map::new();
    for name in packets.lines().map(|line| line.split_whitespace().nth(1).unwrap()) {
        let count = counts.entry(name).or_insert(0.into());
        *count = (count.as_u64().unwrap() + 1).into();
    }
    counts.insert("pad".into(), case["packets"]["pad"].clone());
    assert_eq!(Value::from(counts), case["packets"]);

    // The program faults at its first instruction and then makes two system calls. This stands in.
    let code = [&[0x90; 25][..], b"\x0f\x05\x0f\x05"].concat();
    let expected = (0x401000..=0x401019).chain([0x40101b]).map(|at| format!("{at:x}\n")).collect();
    assert_eq!(follow(&directory, &code, "401000"), (expected, String::new()));
}
