//! The fixture with values, whole and damaged.

use crate::check::{check_all, check_whole, for_each_window};
use crate::support::{digest_of_addresses, fixture, ptslice, stdout_of};
use ptslice_analysis::Recording;
use ptslice_analysis::values::{Missing, Values};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// Where the first chunk's header and its zstd frame start.
const HEADER: usize = 12;
const FRAME: usize = 36;

#[test]
fn every_window_replays_and_a_plain_recording_has_no_values() {
    let expected = fs::read_to_string(fixture("values").with_extension("expected")).unwrap();
    assert_eq!(digest_of_addresses(&fixture("values")), expected);
    let all = check_whole(&fixture("values"));
    let replayed: usize = all.iter().map(|(_, replayed)| replayed.addresses.len()).sum();
    assert_eq!(
        (all.len(), replayed.to_string().as_str()),
        (10, expected.split(' ').next().unwrap())
    );
    // It had one CPU, and no call slept.
    assert!(all.iter().all(|(_, replayed)| replayed.foreign_loads.is_empty()));

    let plain = Recording::open(&fixture("uname")).unwrap();
    assert!(Values::of(&plain.trace).unwrap().is_none());
}

#[test]
fn a_path_is_known_once_the_kernel_has_read_it() {
    let trace = Recording::open(&fixture("values")).unwrap().trace;
    let mut paths = Vec::new();
    for_each_window(&fixture("values"), |window, mut replay| {
        if &*window.name == "openat" {
            let address = trace.arguments(&window).unwrap()[1].value;
            while replay.advance().unwrap().is_some() {}
            paths.push(String::from_utf8(replay.memory().string(address, 100).unwrap()).unwrap());
            assert_eq!(replay.memory().string(address, 5), None);
            assert_eq!(replay.memory().number(address + 0x10_0000, 1), None);
        }
    });
    assert_eq!(paths, ["/dev/shm/present", "/dev/shm/absent"]);
}

#[test]
fn packing_says_that_values_go_along_and_keeps_the_format() {
    let directory = tempfile::tempdir().unwrap();
    for (name, has_values) in [("values", true), ("uname", false)] {
        let pack = directory.path().join(name);
        let output =
            ptslice().arg("pack").arg(fixture(name)).arg("-o").arg(&pack).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr).contains("carries values"), has_values);
        assert!(fs::read(&pack).unwrap().starts_with(b"PTSLPACK\x01\0\0\0"));
    }
    assert!(check_whole(&directory.path().join("values")) == check_whole(&fixture("values")));
}

/// Copies of the fixture with another log.
struct Damage {
    directory: TempDir,
    recording: Recording,
    log: Vec<u8>,
}

impl Damage {
    fn new() -> Self {
        let recording = Recording::open(&fixture("values")).unwrap();
        let log = ptslice_decoder::pack::attachment(&recording.trace, "values").unwrap().to_vec();
        Self { directory: tempfile::tempdir().unwrap(), recording, log }
    }

    fn pack_with(&mut self, log: Vec<u8>) -> PathBuf {
        let (path, mut pack) = (self.directory.path().join("pack"), self.recording.pack().unwrap());
        pack.attach("values", log).unwrap();
        // Tight compression of the rest would take most of the test's time.
        pack.attach("btf/vmlinux", Vec::new()).unwrap();
        pack.write(&mut File::create(&path).unwrap()).unwrap();
        path
    }

    /// The log, after `change` has had its one chunk of records. Its checksums hold.
    fn log_with_records(&self, change: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let stored = u32::from_le_bytes(*self.log[HEADER + 16..].first_chunk().unwrap()) as usize;
        let mut records = zstd::decode_all(&self.log[FRAME..FRAME + stored]).unwrap();
        change(&mut records);
        let length = (records.len() as u32).to_le_bytes();
        let raw = [&[0; 4][..], &length, &[0; 8], &records, &[0xff; 4], &[0; 12]].concat();
        let mut log = Vec::new();
        assert_eq!(ptslice_decoder::values::compress(&*raw, &mut log).unwrap(), None);
        log
    }
}

/// What is said about the log as a whole, or else about the last window.
fn complaint(path: &Path) -> Option<Missing> {
    let recording = Recording::open(path).unwrap();
    Values::of(&recording.trace).err().or_else(|| check_all(path).pop().unwrap().1.error)
}

#[test]
fn a_damaged_or_cut_log_is_named_and_the_trace_still_decodes() {
    let mut damage = Damage::new();
    let (log, report) = (damage.log.clone(), decoded(&fixture("values")));
    let flipped = |index: usize| {
        let mut log = log.clone();
        log[index] ^= 2;
        log
    };
    for (log, cause) in [
        (Vec::new(), "is cut short"),
        (log[..FRAME + 1000].to_vec(), "is cut short"),
        (flipped(0), "does not start as one"),
        (flipped(8), "has format version 3"),
        (flipped(HEADER + 8), "fails its checksum"),
        (flipped(FRAME + 1000), "fails its checksum"),
        (damage.log_with_records(|records| records.push(0xff)), "has a broken record"),
        (damage.log_with_records(Vec::clear), "lacks a part of this trace"),
    ] {
        let path = damage.pack_with(log);
        let said = complaint(&path).expect(cause).to_string();
        assert!(said.starts_with("the log of values") && said.contains(cause), "{said}");
        assert_eq!(decoded(&path), report);
    }
}

fn decoded(path: &Path) -> String {
    stdout_of(ptslice().args(["decode", "--jsonl"]).arg(path))
}

#[test]
fn a_log_without_its_end_warns_and_still_serves() {
    let mut damage = Damage::new();
    let stored = u32::from_le_bytes(*damage.log[HEADER + 16..].first_chunk().unwrap()) as usize;
    let path = damage.pack_with(damage.log[..FRAME + stored].to_vec());
    let recording = Recording::open(&path).unwrap();
    assert!(
        Values::of(&recording.trace).unwrap().unwrap().warning().unwrap().contains("cut short")
    );
    assert!(check_whole(&path) == check_whole(&fixture("values")));
}

#[test]
fn records_that_are_not_this_trace_s_end_the_replay() {
    let (mut damage, mut random) = (Damage::new(), fastrand::Rng::with_seed(7));
    let mut misfits = 0;
    for _ in 0..12 {
        let log = damage.log_with_records(|records| {
            for _ in 0..20 {
                // A bit of these changes a record's length only rarely.
                *random.choice(&mut *records).unwrap() ^= 1 << random.u8(..2);
            }
        });
        for_each_window(&damage.pack_with(log), |window, mut replay| {
            let end = std::iter::from_fn(|| replay.advance().transpose()).find_map(Result::err);
            assert!(matches!(replay.advance(), Ok(None)), "{window:?}");
            misfits += u32::from(end.is_some_and(|end| end.to_string().contains("does not fit")));
        });
    }
    assert!(misfits > 0);
}
