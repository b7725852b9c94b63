//! The recorder that the guest's init forks, against one that starts as a program.

use crate::support::{PTSLICE, ptslice, stdout_of};
use ptslice_kernel::elf;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The size of each piece of code in a recording. Its address changes if the boot is made anew.
fn code_in(recording: &Path) -> Vec<u64> {
    let core = fs::read(recording.join("kcore_dir/kcore")).unwrap();
    elf::loads(&core).unwrap().iter().map(|load| load.p_filesz).collect()
}

#[test]
fn it_saves_the_same_code_with_and_without_a_probe() {
    let place = tempfile::tempdir().unwrap();
    let run = |words: &str| stdout_of(ptslice().args(words.split(' ')).current_dir(&place));
    for (name, window) in [("call", "-s newuname"), ("probe", "-f __x64_sys_newuname")] {
        run(&format!("record --vm --no-report -o {name}.forked {window} -- uname"));
        let record = format!("{PTSLICE} record --no-report -o {name} {window} -- uname");
        run(&format!("vm run -o {name} -- {record}"));
        let [forked, started] = [".forked", ""].map(|end| place.path().join(name.to_owned() + end));
        assert_eq!(code_in(&forked), code_in(&started), "{name}");
    }
}

#[test]
fn it_gets_a_large_environment_and_any_name_and_notes_the_command_line() {
    let place = tempfile::tempdir().unwrap();
    let name = OsStr::from_bytes(b"odd\xff");
    let script = "echo ${#A} ${#B} ${#C}; ls /proc/self/fd";
    let mut command = ptslice();
    command.args(["record", "--vm", "--no-report", "-s", "getpgid", "-o"]).arg(name);
    command.args(["--", "sh", "-c", script]).current_dir(&place);
    command.envs(["A", "B", "C"].map(|variable| (variable, "x".repeat(100_000))));
    assert_eq!(stdout_of(&mut command), "100000 100000 100000\n0\n1\n2\n3\n");

    let notes = fs::read_to_string(place.path().join(name).join("ptslice.jsonl")).unwrap();
    let setup: serde_json::Value = serde_json::from_str(notes.lines().next().unwrap()).unwrap();
    let given = [command.get_program()].into_iter().chain(command.get_args());
    assert_eq!(setup["command"], serde_json::Value::from_iter(given.map(OsStr::to_string_lossy)));
}
