use super::support::{capture, digest_of_addresses, fixture, ptslice, stdout_of};
use super::{assert_refused, decode, json_of};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use tempfile::TempDir;

pub const VIEWS: [&str; 13] = [
    "decode --json",
    "decode --json --include all --incomplete --no-caches",
    "decode --json --whole-threads --incomplete",
    "decode --json -f down_read",
    "decode --json -s uname",
    "dump --ips",
    "dump --packets",
    "dump --records",
    "show -w 1 --include all",
    "show -w 1 --insns --include all",
    "show -w 1 --branches",
    "why -w 1 --json",
    "diff -w 1 -w 2 --json",
];

pub fn pack(recording: &Path, flags: &[&str]) -> (PathBuf, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("trace.ptpack");
    let output = ptslice().arg("pack").arg(recording).arg("-o").arg(&path).args(flags).output();
    let message = String::from_utf8(output.unwrap().stderr).unwrap();
    assert!(message.contains("reveals kernel addresses"), "{message}");
    (path, directory)
}

pub fn assert_same_views(recording: &Path, flags: &[&str], views: &[&str]) {
    let (packed, _directory) = pack(recording, flags);
    for view in views {
        let run = |trace: &Path, flags: &[&str]| {
            let output = ptslice().args(view.split(' ')).arg(trace).args(flags).output().unwrap();
            let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            (output.status.code(), text.replace(trace.to_str().unwrap(), "TRACE"))
        };
        let (whole, part) = (run(recording, flags), run(&packed, &[]));
        let difference = whole.1.lines().zip(part.1.lines()).find(|(a, b)| a != b);
        assert!(whole == part, "{view} on {recording:?}: {difference:?}");
        assert!(!whole.1.contains("Usage:"), "{view}: {}", whole.1);
    }
}

#[test]
fn the_fixtures_decode_to_what_the_emulator_executed() {
    for name in ["uname", "openat", "migrate"] {
        let expected = fs::read_to_string(fixture(name).with_extension("expected")).unwrap();
        assert_eq!(digest_of_addresses(&fixture(name)), expected, "{name}");
    }
}

#[test]
fn the_fixtures_hold_the_calls_that_their_workloads_made() {
    let windows =
        |name| json_of(&mut decode(&fixture(name)))["windows"].as_array().unwrap().clone();
    assert_eq!(windows("uname")[0]["instructions"]["own"], 161);
    let results: Vec<_> = windows("openat").iter().map(|window| window["ret"].clone()).collect();
    assert_eq!(results, [3, -2, 3, -2]);

    let migrate = windows("migrate");
    let counted = fs::read_to_string(fixture("migrate").with_extension("stdout")).unwrap();
    let threads = counted.lines().filter_map(|line| line.strip_prefix("tid=")?.split_once(' '));
    for (tid, _) in threads {
        let own = migrate.iter().filter(|window| window["tid"].as_u64() == tid.parse().ok());
        let results: Vec<_> = own.map(|window| window["ret"].clone()).collect();
        assert_eq!(results, [1, 2, 3, 4, 5, 6, 7, 8], "thread {tid}");
    }
    assert!(migrate.len() == 40 && migrate.iter().all(|window| window["complete"] == true));
}

#[test]
#[ignore = "needs ../shared"]
fn stock_perfs_recordings_pack_with_their_patches_and_gaps() {
    for name in ["kprobe", "uprobe", "text-poke", "overflow", "compressed", "snapshot"] {
        let directory = capture(name);
        let symfs = directory.join("symfs");
        let flags = ["--symfs", symfs.to_str().unwrap()];
        let flags = if symfs.exists() { &flags[..] } else { &[] };
        assert_same_views(&directory.join("perf.data"), flags, &[VIEWS[0], VIEWS[2], VIEWS[9]]);
    }
}

#[test]
fn a_pack_goes_through_pipes_and_packs_again() {
    let directory = tempfile::tempdir().unwrap();
    let [original, again] = [fixture("openat"), directory.path().join("again")];
    let mut command = ptslice();
    command.args(["pack", "-", "-o", "-"]).stdin(File::open(&original).unwrap());
    stdout_of(command.stdout(File::create(&again).unwrap()));
    let piped = json_of(decode("-".as_ref()).stdin(File::open(&again).unwrap()));
    assert_eq!(piped, json_of(&mut decode(&original)));
}

#[test]
fn a_newer_version_is_refused_by_name() {
    let mut bytes = fs::read(fixture("uname")).unwrap();
    bytes[8] = 7;
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    assert_refused(&mut decode(file.path()), "format version 7");
}

#[test]
fn packing_never_replaces_its_input() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::copy(fixture("uname"), &file).unwrap();
    let mut command = ptslice();
    assert_refused(command.arg("pack").arg(file.path()).arg("-o").arg(file.path()), "itself");
}
