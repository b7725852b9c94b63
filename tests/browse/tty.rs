//! The terminal itself: its size, its modes, and what a trace can do to it.

use crate::support::{fixture, ptslice};
use crate::terminal::Browser;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

#[test]
fn without_a_terminal_it_names_show() {
    let output = ptslice().arg("browse").arg(fixture("uname")).output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(2), &b""[..]));
    assert!(String::from_utf8_lossy(&output.stderr).contains("`ptslice show`"));
}

#[test]
fn a_signal_ends_it_with_the_terminal_restored() {
    for signal in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGUSR1] {
        let mut browser = Browser::start(&fixture("uname"), "");
        assert_eq!(browser.sees("1 window").signal(signal).ends().signal(), Some(signal as i32));
    }
    let mut browser = Browser::start(&fixture("uname"), "");
    assert_eq!(browser.press("\x03").ends().signal(), Some(libc::SIGINT));
}

#[test]
fn it_stops_and_goes_on() {
    let mut browser = Browser::start(&fixture("openat"), "");
    browser.sees("4 windows").press("\x1a").gives_terminal_back();
    let status = waitpid(browser.pid(), Some(WaitPidFlag::WUNTRACED));
    assert!(matches!(status, Ok(WaitStatus::Stopped(..))), "{status:?}");
    browser.signal(Signal::SIGCONT).sees("4 windows").press("j").is_on(" 2 openat");
    assert!(browser.press("q").ends().success());
}

#[test]
fn an_error_is_told_on_the_restored_terminal() {
    let mut browser = Browser::start(&fixture("uname"), "-w 1 --vmlinux /dev/null");
    assert_eq!(browser.sees("error: ").sees("/dev/null").ends().code(), Some(2));
}

#[test]
fn any_size_will_do() {
    for (rows, columns) in [(0, 0), (1, 1), (2, 200), (50, 2), (5, 12)] {
        let mut browser = Browser::with_size(&fixture("openat"), "", rows, columns);
        browser.press("G .gmj\rw\tG\t\tEzGz?Gqrq/x\rq");
        assert!(browser.ends().success(), "{rows}x{columns}");
    }
    let mut browser = Browser::with_size(&fixture("openat"), "-w 1", 10, 40);
    browser.sees("calls of #1").resize(30, 150).until("the new corner", |browser| {
        browser.screen().cell(28, 149).is_some_and(|cell| cell.contents() == "╯")
    });
}

#[test]
fn names_in_a_trace_stay_text() {
    let original = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/released/recording");
    let copy = tempfile::tempdir().unwrap();
    let mut cp = std::process::Command::new("cp");
    crate::support::stdout_of(cp.arg("-r").arg(original.join(".")).arg(copy.path()));
    let symbols = copy.path().join("kcore_dir/kallsyms");
    let names = std::fs::read_to_string(&symbols).unwrap();
    std::fs::write(&symbols, names.replace(" down_read\n", " \x1b[2Jdown\x07\n")).unwrap();
    let mut browser = Browser::start(copy.path(), "-w 1");
    browser.press("/2jdown\r").is_on(r"├ \u{1b}[2Jdown\u{7}").sees(r"││ \u{1b}[2Jdown\u{7}");
}
