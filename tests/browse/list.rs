//! The list of windows.

use crate::support::{capture, fixture};
use crate::terminal::Browser;
use crate::{BACK, windows};
use ptslice_text::grouped;
use serde_json::Value;
use std::cmp::Reverse;

fn own(window: &Value) -> u64 {
    window["instructions"]["own"].as_u64().unwrap()
}

/// How a window's row begins, if it did not fail.
fn row(window: &Value) -> String {
    let name = window["name"].as_str().unwrap();
    format!(" {} {name} {} {} ", window["id"], window["ret"], grouped(own(window)))
}

#[test]
fn it_has_each_window_as_decode_counts_it_and_sorts_them() {
    let trace = fixture("migrate");
    let mut all = windows(&trace);
    let mut browser = Browser::start(&trace, "");
    browser.sees("40 windows").sees("emulated");
    for window in &all {
        browser.is_on(&row(window)).is_on(&format!(" {} ", window["tid"])).press("j");
    }
    all.sort_by_key(|window| Reverse(own(window)));
    browser.press("s").sees("the longest first").is_on(&row(&all[0]));
    browser.press("G").is_on(&row(&all[39]));
    let tid = &all[0]["tid"];
    let of_thread = all.iter().filter(|window| window["tid"] == *tid).count();
    browser.press(&format!("f{tid}\r")).sees(&format!("{of_thread} with {tid}"));
    let on_path = all.iter().filter(|window| window["path"] == all[0]["path"]).count();
    browser.press("gp").sees(&format!("{on_path} with path:"));
}

#[test]
fn filters_and_searches_find_the_calls_that_failed() {
    let mut browser = Browser::start(&fixture("openat"), "");
    browser.sees("4 windows, 2 failed").sees("AT_FDCWD, ");
    browser.press("/enoent\r").is_on(" 2 openat -ENOENT").press("n").is_on(" 4 openat -ENOENT");
    browser.press("n").is_on(" 2 openat").press("N").is_on(" 4 openat");
    browser.press("fopen !failed\r").sees("2 with open !failed").is_on(" 1 openat");
    browser.press("j").is_on(" 3 openat").press("\r").sees("calls of #3");
    browser.press("[").sees("calls of #1").press(BACK).sees("4 windows");
    browser
        .press("fnothing\r")
        .sees("0 with nothing")
        .press("\rmpjGn")
        .sees("no window in the list");
    browser.press(BACK).sees("1/4").press("?").sees("the next match").press("q").sees("4 windows");
    assert!(browser.press("q").ends().success());
}

#[test]
fn a_filter_finds_an_argument() {
    let mut browser = Browser::with_size(&fixture("openat"), "", 24, 100);
    browser.press("f").sees("arg:passwd").press("arg:SHM/abs\r").sees("2 with arg:SHM/abs");
    browser.is_on(" 2 openat -ENOENT").is_on("/dev/shm/absent");
}

#[test]
fn the_list_behind_a_picked_window_has_the_others() {
    let trace = fixture("openat");
    let mut browser = Browser::start(&trace, "-w 3");
    browser.sees("calls of #3").press("]").sees("calls of #4").press(BACK).is_on(" 4 openat");
    let mut absent = Browser::start(&trace, "-w 5");
    assert_eq!(absent.sees("the ids go from 1 to 4").ends().code(), Some(2));
}

#[test]
fn the_flags_of_show_select_windows() {
    let trace = fixture("openat");
    Browser::start(&trace, "--failed").sees("2 windows, 2 failed").is_on(" 2 openat");
    let mut none = Browser::start(&trace, "--errno EPERM");
    assert_eq!(none.sees("no window is selected").ends().code(), Some(2));
}

#[test]
#[ignore = "needs ../shared"]
fn what_is_incomplete_says_so_in_the_list_and_in_the_call() {
    let trace = capture("overflow").join("perf.data");
    let mut broken = windows(&trace);
    broken.retain(|window| window["complete"] == false);
    let mut browser = Browser::start(&trace, "");
    browser.sees(&format!("{} incomplete", broken.len()));
    browser.press("fincomplete\rg").is_on(&format!(" {} incomplete", broken[0]["id"]));
    browser.press("\r").sees("incomplete: ").sees("[gap]");
}
