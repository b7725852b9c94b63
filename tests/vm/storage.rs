//! A disk, a stream or a cache that fails costs no recording, and doesn't block the next run.

use crate::support::{PTSLICE, fixture, ptslice, set_up, stdout_of};
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, symlink};
use std::path::Path;
use std::process::{Command, Output};

fn names_in(directory: &Path) -> Vec<String> {
    ptslice_system::procfs::names_in(directory)
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[track_caller]
fn count_windows(recording: &Path) -> usize {
    let report = stdout_of(ptslice().args(["decode", "--json"]).arg(recording));
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    report["windows"].as_array().unwrap().len()
}

#[test]
fn a_failed_stdout_is_an_error_and_the_recording_is_kept() {
    let place = tempfile::tempdir().unwrap();
    let mut command = ptslice();
    command.args("record --vm --no-report -s newuname -o Über -- uname".split(' '));
    let output = command.current_dir(&place).stdout(File::create("/dev/full").unwrap()).output();
    let output = output.unwrap();
    let said = stderr(&output);
    assert_eq!(output.status.code(), Some(2), "{said}");
    assert!(said.contains("recorded 1 call in Über") && said.contains("No space left"), "{said}");
    assert_eq!(count_windows(&place.path().join("Über")), 1);
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_costs_neither_the_earlier_recording_nor_the_new_one() {
    let place = tempfile::tempdir().unwrap();
    // The disk exists only in this shell's mount namespace.
    let script = r#"mkdir disk; mount -t tmpfs -o size=4M none disk; cd disk
        mkdir o; printf PERFILE2 > o/data
        record() { "$0" record --vm --no-report -s newuname -o o -- uname; }
        record 2> ../full || echo "status $?"; ls -A; cat o/data; echo
        mount -o remount,size=200M .; record 2> ../retry; ls -A"#;
    let mut shell = Command::new("unshare");
    let listed =
        stdout_of(shell.args(["--mount", "sh", "-ec", script, PTSLICE]).current_dir(&place));
    assert_eq!(listed, "Linux\nstatus 2\no\nPERFILE2\nLinux\no\no.old\n");
    let said = |name| fs::read_to_string(place.path().join(name)).unwrap();
    assert!(said("retry").contains("recorded 1 call in o"));
    let said = said("full");
    assert!(said.contains("No space left") && !said.contains("recorded"), "{said}");
    let kept = Path::new(said.split_once("it is kept at ").expect(&said).1.trim_end());
    assert_eq!(count_windows(kept), 1);
    fs::remove_dir_all(kept).unwrap();
}

#[test]
fn a_recorder_on_a_full_disk_leaves_the_earlier_recording_in_its_place() {
    let script = r#"mount -t tmpfs -o size=4M none /mnt; cd /mnt; mkdir o; printf PERFILE2 > o/data
        "$0" record -s newuname -o o -- uname 2>&1 | grep -o 'No space left'; ls -A; cat o/data"#;
    let listed = stdout_of(ptslice().args(["vm", "run", "--", "sh", "-ec", script, PTSLICE]));
    assert_eq!(listed, "No space left\no\nPERFILE2");
}

#[test]
fn a_limit_on_file_sizes_is_an_error_that_leaves_no_litter() {
    for command in ["pack", "export --format html"] {
        let place = tempfile::tempdir().unwrap();
        fs::write(place.path().join("out"), "earlier").unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!(r#"ulimit -f 4; exec "$0" {command} "$1" -o out"#), PTSLICE]);
        let output = shell.arg(fixture("uname")).current_dir(&place).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{command}: {output:?}");
        assert!(
            stderr(&output).contains("can't write out: File too large"),
            "{command}: {output:?}"
        );
        assert_eq!(names_in(place.path()), ["out"]);
        assert_eq!(fs::read_to_string(place.path().join("out")).unwrap(), "earlier");
    }
}

#[test]
fn a_cache_may_have_any_name_and_a_damaged_boot_in_it_is_made_anew() {
    let place = tempfile::tempdir().unwrap();
    let cache = place.path().join("a:b,c;d Über");
    fs::create_dir(&cache).unwrap();
    for part in ["qemu", "kernel"] {
        symlink(set_up(&[], part).parent().unwrap(), cache.join(part)).unwrap();
    }
    let run = || {
        let mut command = ptslice();
        command.args(["vm", "run", "--memory", "256", "echo", "Über"]).env("PTSLICE_CACHE", &cache);
        let output = command.output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), "Über\n", "{}", stderr(&output));
        stderr(&output)
    };
    assert_eq!(run(), "");
    let [name] = &names_in(&cache.join("boots"))[..] else { panic!("one boot is saved") };
    let saved = File::options().write(true).open(cache.join("boots").join(name)).unwrap();
    saved.write_all_at(b"damage", saved.metadata().unwrap().len() / 2).unwrap();
    assert!(run().contains("is damaged"));
    assert_eq!(run(), "");
}
