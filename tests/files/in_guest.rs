//! Whole recordings, made in a guest: as people pass them, and beside their packs.

use super::pack::{VIEWS, assert_same_views, pack};
use super::support::{Guest, GuestRun, PTSLICE, launcher, ptslice, stdout_of};
use super::{assert_refused, decode, json_of};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

/// Whole recordings: `ours`, one with `user` code, and two by stock perf, `killed` and `plain.data`.
static RECORDED: LazyLock<GuestRun> = LazyLock::new(|| {
    Guest::new().with_perf().run(
        r#"
        ptslice record -o ours -s uname -- sh -c 'uname; uname'
        cp /bin/uname my-uname
        ptslice record -o user --user --start syscalls:sys_enter_newuname --stop syscalls:sys_enter_write -- ./my-uname
        rm my-uname
        record='perf record -q --no-bpf-event --no-buildid --synth=no -e intel_pt//k'
        $record -o plain.data -- true
        $record -o killed --kcore -m 64,64K -- \
            sh -c 'until [ "$(stat -c %s killed/data)" -gt 300000 ]; do uname; done; kill -9 $PPID' || true
        "#,
    )
});

fn copy(from: &Path, to: &Path) {
    stdout_of(Command::new("cp").arg("-r").args([from, to]));
}

#[test]
fn every_view_of_a_pack_equals_the_recordings() {
    assert_same_views(&RECORDED.path("ours"), &[], &VIEWS);
}

#[test]
fn user_code_travels_in_a_pack() {
    let recording = RECORDED.path("user");
    assert_same_views(&recording, &[], &VIEWS);
    let report = json_of(&mut decode(&pack(&recording, &[]).0));
    let modules = report["functions"].as_array().unwrap().iter().map(|f| f["module"].clone());
    assert!(Vec::from_iter(modules).contains(&"my-uname".into()), "{report}");
}

#[test]
fn a_pack_is_small_and_private() {
    let found = pack(&RECORDED.path("ours"), &[]).0.metadata().unwrap();
    assert!(found.len() < 100_000, "{} bytes", found.len());
    assert_eq!(found.permissions().mode() & 0o777, 0o600);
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
    let mut read_only = launcher("unshare");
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
