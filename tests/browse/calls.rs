//! One call's tree and code, and two calls side by side.

use crate::support::fixture;
use crate::terminal::{Browser, squeezed};
use crate::{json, printed};

/// The rows of a pane that fills the screen, without its frame and the marks for folding.
fn pane(browser: &Browser) -> Vec<String> {
    let inside = |row: &String| {
        let text = row.strip_prefix('│')?.strip_suffix('│')?;
        Some(squeezed(&text.replace(['▸', '▾'], " ")))
    };
    browser.rows().iter().filter_map(inside).filter(|row| !row.is_empty()).collect()
}

/// What `show` prints between its head and its last lines.
fn body(text: &str) -> Vec<String> {
    text.split("\n\n").nth(1).unwrap().lines().map(squeezed).collect()
}

fn without_addresses(text: &str) -> Vec<String> {
    let without_address = |row: String| match row.split_once(' ') {
        Some((address, rest)) if address.starts_with("ffff") => rest.to_owned(),
        _ => row,
    };
    body(text).into_iter().map(without_address).collect()
}

#[test]
fn a_search_that_visits_every_function_leaves_the_whole_tree_of_show() {
    for (name, id) in [("openat", 2), ("migrate", 7)] {
        let trace = fixture(name);
        let expected = body(&printed(&format!("show --expand -w {id}"), &trace));
        let count = expected.len() - 1;
        let mut browser = Browser::with_size(&trace, &format!("-w {id}"), 6, 60);
        browser.press("zC/\r").press(&"n".repeat(count - 2)).sees(&format!(" {count}/{count} "));
        browser.resize(400, 200).until("the rows of show", |browser| pane(browser) == expected);
        browser
            .press("n")
            .sees(&format!(" 1/{count} "))
            .press("N")
            .sees(&format!("{count}/{count}"));
    }
}

#[test]
fn folding_hides_rows_and_keeps_their_counts() {
    let trace = fixture("openat");
    let shown = body(&printed("show -w 2", &trace));
    let count = body(&printed("show --expand -w 2", &trace)).len() - 1;
    let mut browser = Browser::with_size(&trace, "-w 2", 300, 160);
    let closed = [shown[0].clone(), format!("{} (+{} calls)", shown[1], count - 1)];
    browser.press("z\r").until("one closed row", |browser| pane(browser) == closed);
    let repeat = shown.iter().find(|row| row.contains('×')).unwrap();
    browser
        .press("E")
        .until(repeat, |browser| pane(browser).iter().any(|row| row.starts_with(repeat)));
    let top = body(&printed("show -w 2 --depth 2", &trace));
    browser.press("C").until("two levels", |browser| pane(browser) == top);
    browser.press("l").is_on("do_sys_openat2").press("u").is_on("__x64_sys_openat");
}

#[test]
fn the_code_is_that_of_show() {
    let trace = fixture("uname");
    let mut browser = Browser::with_size(&trace, "-w 1", 200, 160);
    browser.press("/down_read\r\tz");
    for (key, flag) in [("a", "--insns"), ("b", "--branches")] {
        let text = printed(&format!("show -w 1 --function down_read --depth 1 {flag}"), &trace);
        let expected = without_addresses(&text);
        browser.press(key).until(flag, |browser| pane(browser) == expected);
    }
    browser.press("u").is_on("down_read (").press("\r").sees("│ down_read");
    browser.press("s").sees("no source lines").press("!").sees("no debug information was found");
    // A warning is still there to read afterwards.
    assert!(browser.press("qq").ends().success());
    browser.sees("warning: no debug information was found");
}

#[test]
fn w_jumps_to_the_branch_that_why_names() {
    let trace = fixture("openat");
    let decision = &json("why -w 2", &trace)["decision"];
    let [function, instruction] =
        ["function", "instruction"].map(|key| decision[key].as_str().unwrap());
    let offset = decision["offset"].as_u64().unwrap();
    let mut browser = Browser::start(&trace, "-w 2");
    browser.press("w").sees("ENOENT was made in").is_on(&format!(" {function} "));
    browser.is_on(&format!("+{offset:#x} {instruction} "));
    browser.press("r").sees("╭ why ─").sees("called by");
    Browser::start(&trace, "-w 1").press("w").sees("the call did not fail");
}

#[test]
fn two_windows_open_at_the_first_fork_of_diff() {
    let trace = fixture("openat");
    let fork = &json("diff -w 1 -w 2", &trace)["forks"][0];
    let [symbol, instruction] = ["symbol", "instruction"].map(|key| fork[key].as_str().unwrap());
    let offset = format!("+{:#x}", fork["offset"].as_u64().unwrap());
    let mut browser = Browser::start(&trace, "");
    browser.press("mj\r").sees("calls of #1").sees("calls of #2");
    browser.sees(&format!("only one took the branch at {symbol}{offset}"));
    browser.is_on(&format!("{offset} {instruction} taken"));
    browser.is_on(&format!("{offset} {instruction} not taken"));
    browser.press("r").sees(" forks; own ");
    Browser::start(&trace, "-w 1 -w 1").sees("none: both took the same path");
}

#[test]
fn operands_are_those_of_show_in_whatever_order_functions_are_visited() {
    let trace = fixture("values");
    let mut browser = Browser::with_size(&trace, "-w 2", 200, 250);
    // The second function ran before the first, and far from the call's start.
    for function in ["terminate_walk", "simple_lookup"] {
        let flags = format!("--function {function} --depth 1 --insns --values");
        let expected = without_addresses(&printed(&format!("show -w 2 {flags}"), &trace));
        assert!(expected.iter().any(|row| row.contains("->")), "{expected:?}");
        browser.press(&format!("/{function}\ra\tz"));
        browser.until(function, |browser| pane(browser) == expected).press("z\t");
    }
}

#[test]
fn with_values_the_tree_marks_who_returned_the_error() {
    let trace = fixture("values");
    let mut browser = Browser::with_size(&trace, "-w 3", 30, 250);
    let marked = |browser: &Browser| {
        let rows = pane(browser).into_iter();
        let marked = rows.filter(|row| row.split(' ').nth(2) == Some("-EBADF"));
        marked.collect::<Vec<_>>()
    };
    let shown = body(&printed("show -w 3 --values", &trace));
    let expected = shown.iter().filter(|row| row.contains(") = -EBADF")).count();
    assert!((2..shown.len() - 1).contains(&expected), "{shown:?}");
    browser.press("z").until("the marks", |browser| marked(browser).len() == expected);
    browser.sees("vfs_write(file=").press("v");
    browser
        .until("no values", |browser| !browser.shows("vfs_write(") && marked(browser).is_empty());

    let reason = &json("why -w 3", &trace)["because"][0];
    let (offset, instruction) = (reason["offset"].as_u64().unwrap(), &reason["instruction"]);
    browser.press("vw").sees("FMODE_WRITE");
    browser.is_on(&format!("+{offset:#x} {} ", instruction.as_str().unwrap()));
}

#[test]
fn a_small_terminal_has_one_pane_at_a_time_and_marks_what_is_cut() {
    let mut browser = Browser::with_size(&fixture("openat"), "-w 2", 20, 40);
    let has_only = |title: &'static str, other: &'static str| {
        move |browser: &mut Browser| browser.shows(title) && !browser.shows(other)
    };
    browser.until("the tree", has_only("╭ calls", "╭ instructions")).sees("…│");
    browser.press("\t").until("the code", has_only("╭ instructions", "╭ calls"));
}
