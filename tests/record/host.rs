//! What needs no PT, and `record --vm` from the outside.

use crate::recording::assert_says;
use crate::support::{PTSLICE, ptslice, stdout_of};
use std::path::Path;
use std::process::Command;

fn run(directory: &Path, line: &str) -> (i32, String, String) {
    run_as(ptslice(), directory, line)
}

fn run_as(mut command: Command, directory: &Path, line: &str) -> (i32, String, String) {
    let output = command.args(shlex::split(line).unwrap()).current_dir(directory).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
fn the_first_command_records_and_reports() {
    let place = tempfile::tempdir().unwrap();
    let (status, stdout, stderr) = run(place.path(), "record --vm -s newuname -- uname");
    assert_eq!((status, &stdout[..]), (0, "Linux\n"), "{stderr}");
    assert_says(&stderr, &["newuname", "emulated"]);
    let first = std::fs::read(place.path().join("ptslice.data/data")).unwrap();
    let (status, _, stderr) = run(place.path(), "record --vm --no-report -s uname -- false");
    assert_eq!(status, 1, "{stderr}");
    assert_eq!(std::fs::read(place.path().join("ptslice.data.old/data")).unwrap(), first);
}

#[test]
fn a_recorder_that_is_killed_in_guest_leaves_a_recording_that_says_so() {
    let place = tempfile::tempdir().unwrap();
    std::fs::write(place.path().join("script"), "kill -9 $PPID").unwrap();
    let (status, _, stderr) = run(place.path(), "record --vm -s newuname -- sh script");
    assert_eq!(status, 128 + 9, "{stderr}");
    assert_says(&stderr, &["kept what was recorded", "the recorder was killed"]);
}

#[test]
fn bad_usage_is_refused_before_anything_starts() {
    let place = tempfile::tempdir().unwrap();
    std::fs::write(place.path().join("notes"), "precious").unwrap();
    for (line, cause) in [
        ("record -- true", "nothing to trace"),
        ("record -s read", "nothing to watch"),
        ("record -s opneat -- true", "did you mean openat?"),
        ("record -s read -f vfs_read -- true", "cannot be used with"),
        ("record --start kprobe:vfs_read -- true", "--stop"),
        ("record --start vfs_read --stop a:b -- true", "kprobe:FUNCTION"),
        ("record -s read --buffer 3M -- true", "power of two"),
        ("record -s read --user -- true", "would record nothing"),
        ("record --vm -s read -p 1", "can't see this machine's processes"),
        ("record --vm -s read -o notes -- true", "not a recording"),
    ] {
        let (status, _, stderr) = run(place.path(), line);
        assert_says(&stderr, &[cause]);
        assert_eq!(status, 2, "{line}");
    }
    assert_eq!(std::fs::read_dir(place.path()).unwrap().count(), 1);
}

#[test]
fn without_pt_the_cure_is_the_same_command_in_a_guest() {
    let place = tempfile::tempdir().unwrap();
    // This machine may have PT, so its list of PMUs is hidden.
    let without_pt = |line| {
        let hide = r#"mount -t tmpfs none /sys/bus/event_source/devices && exec "$0" "$@""#;
        let mut command = Command::new("unshare");
        command.args(["-rm", "sh", "-c", hide, PTSLICE]);
        run_as(command, place.path(), line)
    };
    let (status, stdout, stderr) = without_pt("record -s uname -- echo 'a b'");
    assert_eq!((status, &stdout[..]), (3, ""));
    assert_says(&stderr, &["no Intel PT", "record --vm -s uname -- echo 'a b'"]);
    let (status, stdout, _) = without_pt("doctor");
    assert_eq!(status, 3);
    assert_says(&stdout, &["FAIL  Intel PT", "--vm"]);
}

#[test]
fn list_finds_a_call_by_any_of_its_names() {
    let list = |word| stdout_of(ptslice().args(["list", word]));
    assert!(list("63").starts_with(" 63  newuname"));
    assert_says(&list("UNAME"), &["newuname", "also uname"]);
    let all: serde_json::Value = serde_json::from_str(&list("--json")).unwrap();
    assert_eq!((&all[1]["name"], &all[1]["number"]), (&"write".into(), &libc::SYS_write.into()));
}
