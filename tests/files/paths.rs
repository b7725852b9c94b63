//! Recordings as people pass them.

use super::support::{PTSLICE, fixture, ptslice, shared, stdout_of};
use super::{RECORDED, assert_refused, decode, json_of};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

fn copy(from: &Path, to: &Path) {
    stdout_of(Command::new("cp").arg("-r").args([from, to]));
}

#[test]
fn every_way_to_name_a_recording_gives_the_same_report() {
    let expected = json_of(&mut decode(&RECORDED.path("ours")));
    assert_eq!(expected["totals"]["complete"], 2);
    let place = tempfile::tempdir().unwrap();
    let odd = place.path().join(OsStr::from_bytes(b"my trace \xff\xfe"));
    copy(&RECORDED.path("ours"), &odd);
    symlink(&odd, place.path().join("ptslice.data")).unwrap();
    symlink(odd.join("data"), place.path().join("link")).unwrap();

    let names = [odd.clone(), odd.join(""), odd.join("data"), odd.join("kcore_dir/..")];
    for name in names.iter().map(|name| &**name).chain(["ptslice.data/", "link"].map(Path::new)) {
        assert_eq!(json_of(decode(name).current_dir(&place)), expected, "{name:?}");
    }
    for name in [".", "data"] {
        assert_eq!(json_of(decode(name.as_ref()).current_dir(&odd)), expected, "{name}");
    }
    assert_eq!(json_of(ptslice().args(["decode", "--json"]).current_dir(&place)), expected);

    // Root ignores permissions, so the place is mounted read-only.
    let script =
        r#"mount -o bind,ro "$1" "$1" && cd "$1" && ! touch x 2>&- && "$0" decode --json ."#;
    let mut read_only = Command::new("unshare");
    assert_eq!(json_of(read_only.args(["-rm", "sh", "-c", script, PTSLICE]).arg(&odd)), expected);
}

#[test]
fn a_kcore_dir_may_lie_elsewhere_but_must_be_the_right_one() {
    let place = tempfile::tempdir().unwrap();
    let [trace, away] = ["trace", "away"].map(|name| place.path().join(name));
    copy(&RECORDED.path("ours"), &trace);
    let expected = json_of(&mut decode(&trace));
    fs::rename(trace.join("kcore_dir"), &away).unwrap();
    assert_refused(&mut decode(&trace), "--kcore");
    for kcore in [away.clone(), away.join("kcore"), RECORDED.path("ours")] {
        assert_eq!(json_of(decode(&trace).arg("--kcore").arg(kcore)), expected);
    }
    let other_boot = "ffffffff80000000 T _text\n";
    for (kallsyms, cause) in
        [(other_boot, "another boot"), ("0 T _text\n", "hidden"), ("", "empty")]
    {
        fs::write(away.join("kallsyms"), kallsyms).unwrap();
        assert_refused(decode(&trace).arg("--kcore").arg(&away), cause);
    }
}

#[test]
fn a_recording_without_kcore_says_why_it_needs_one() {
    assert_refused(&mut decode(&RECORDED.path("plain.data")), "text on disk differs");
}

#[test]
fn a_killed_perf_leaves_windows_and_a_gap() {
    let killed = RECORDED.path("killed");
    let data = fs::read(killed.join("data")).unwrap();
    assert_eq!(data[48..56], [0; 8], "perf wrote the size of its data");
    let report = json_of(decode(&killed).args(["-s", "all"]));
    assert!(report["totals"]["windows"].as_u64() > Some(0), "{}", report["totals"]);
    assert!(report["gaps"].as_array().unwrap().iter().any(|gap| gap["cause"] == "truncated"));
}

#[test]
fn a_truncated_recording_reports_its_windows_with_a_gap() {
    let place = tempfile::tempdir().unwrap();
    let trace = place.path().join("trace");
    copy(&RECORDED.path("ours"), &trace);
    let whole = json_of(&mut decode(&trace));
    let data = fs::read(trace.join("data")).unwrap();
    let word = |at: usize| u64::from_le_bytes(data[at..at + 8].try_into().unwrap()) as usize;
    fs::write(trace.join("data"), &data[..word(40) + word(48) - 20]).unwrap();
    let cut = json_of(&mut decode(&trace));
    assert_eq!(cut["windows"][0], whole["windows"][0]);
    assert_eq!(cut["gaps"][0]["cause"], "truncated");
    fs::write(trace.join("data"), &data[..word(40) + 20]).unwrap();
    assert_refused(&mut decode(&trace), "cut short");
}

#[test]
fn what_is_no_recording_gets_its_cause_in_one_line() {
    let place = tempfile::tempdir().unwrap();
    let pack = fs::read(fixture("uname")).unwrap();
    let file = place.path().join("file");
    assert_refused(&mut decode(&file), "No such file");
    assert_refused(&mut decode(place.path()), "no `data` file");
    assert_refused(ptslice().arg("decode").current_dir(&place), "no ptslice.data or perf.data");
    assert_refused(&mut decode("/dev/zero".as_ref()), "before it wrote a header");
    for (bytes, cause) in [
        (&b""[..], "empty"),
        (b"PERF", "cut short"),
        (b"PERFILE2h\0\0\0\0\0\0\0", "cut short"),
        (&[0; 4096], "killed before it wrote a header"),
        (b"\x7fELF\x02\x01\x01\0\0", "no perf.data file or pack"),
        (b"\x1f\x8b\x08\0\0\0\0\0", "unpack it"),
        (&pack[..5], "cut short"),
        (&pack[..5000], "cut short"),
    ] {
        fs::write(&file, bytes).unwrap();
        assert_refused(&mut decode(&file), cause);
    }
}

#[test]
fn recordings_without_pt_are_refused() {
    let Some(directory) = shared("public/no-pt") else { return };
    let files =
        fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path().join("perf.data"));
    let files = Vec::from_iter(files.filter(|path| path.exists()));
    assert!(!files.is_empty());
    files.iter().for_each(|file| assert_refused(&mut decode(file), "no Intel PT trace"));
}
