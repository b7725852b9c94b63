//! `ptslice export`, with each format read by a program that its users read it with.

mod browser;
mod case;
mod consumers;
mod in_guest;
#[path = "../support/mod.rs"]
mod support;
mod totals;

use case::Case;
use std::fs;
use std::process::Command;

#[track_caller]
fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn flags_must_fit_the_format() {
    let case = Case::fixture("uname", &[]);
    assert!(refusal(case.command().args(["-o", "a.txt"])).contains("--format perfetto, folded"));
    assert!(refusal(case.command().args(["-o", "a.svg", "--axis", "time"])).contains("--axis"));
}

#[test]
fn no_file_is_lost() {
    let case = Case::fixture("uname", &[]);
    fs::write(case.path("old.csv"), "old").unwrap();
    std::os::unix::fs::symlink("old.csv", case.path("link.csv")).unwrap();
    assert!(refusal(case.command().args(["-o", "link.csv"])).contains("symbolic link"));
    assert!(refusal(case.command().args(["-o", "old.csv", "-w", "9"])).contains("no window 9"));
    assert_eq!(fs::read_to_string(case.path("old.csv")).unwrap(), "old");
    assert_eq!(fs::read_dir(case.path("")).unwrap().count(), 2);

    let pack = case.path("own.ptpack");
    fs::copy(support::fixture("uname"), &pack).unwrap();
    let mut onto_itself = Case::new(&pack, &[]).command();
    onto_itself.current_dir(case.path("")).args(["--format", "csv", "-o", "own.ptpack"]);
    assert!(refusal(&mut onto_itself).contains("part of the recording"));
}

#[test]
fn stderr_tells_what_is_left_out() {
    let case = Case::fixture("uname", &[]);
    let output = case.command().args(["--format", "folded"]).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    let dispatch = format!("dispatch {}", case.list("windows")[0]["instructions"]["dispatch"]);
    assert!(said.contains("emulated") && said.contains(&dispatch), "{said}");
}

#[test]
fn an_empty_selection_is_told() {
    let case = Case::fixture("uname", &["--failed"]);
    for format in ["perfetto", "folded", "flamegraph", "callgrind", "csv", "html"] {
        let output = case.command().args(["--format", format]).output().unwrap();
        assert!(output.status.success(), "{format}");
        assert!(String::from_utf8(output.stderr).unwrap().contains("no window is selected"));
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let case = Case::fixture("migrate", &[]);
    for flags in [&["csv", "--rows", "functions"][..], &["perfetto"], &["html"]] {
        let (_, pipe) = std::io::pipe().unwrap();
        let output = case.command().arg("--format").args(flags).stdout(pipe).output().unwrap();
        assert!(output.status.success(), "{flags:?}");
    }
}
