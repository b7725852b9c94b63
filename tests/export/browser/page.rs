//! The page, used with keys and clicks, against the JSON of the other commands.

use super::chromium::Chromium;
use crate::case::Case;
use crate::consumers::number;
use crate::support::capture;
use ptslice_text::grouped;
use serde_json::Value;
use std::sync::MutexGuard;

fn open(case: &Case, fragment: &str) -> MutexGuard<'static, Chromium> {
    let page = case.export("a.html", &[]);
    let mut browser = Chromium::shared();
    browser.open(&page, fragment);
    browser
}

fn numbers(browser: &mut Chromium, table: &str, heading: &str) -> Vec<u64> {
    browser.column(table, heading).iter().map(|cell| number(cell)).collect()
}

fn ids(browser: &mut Chromium) -> Vec<u64> {
    numbers(browser, "windows", "id")
}

fn field(rows: &[Value], key: &str) -> Vec<u64> {
    rows.iter().map(|row| row.pointer(key).and_then(Value::as_u64).unwrap()).collect()
}

fn covered(window: &Value) -> u64 {
    ["own", "fault"].iter().map(|class| window["instructions"][class].as_u64().unwrap()).sum()
}

fn function<'a>(report: &'a Value, name: &str) -> Option<&'a Value> {
    report["functions"].as_array().unwrap().iter().find(|row| row["name"] == name)
}

/// Presses Tab until an element with this id or text has the focus.
#[track_caller]
fn tab_to(browser: &mut Chromium, target: &str) {
    let is_reached = (0..80).any(|_| {
        browser.press(&["Tab"]);
        browser.focus() == target
    });
    assert!(is_reached, "Tab doesn't reach {target}");
}

#[test]
#[ignore = "needs chromium"]
fn windows_are_sorted_filtered_and_opened_by_keyboard() {
    let case = Case::fixture("openat", &[]);
    let (mut browser, windows) = (open(&case, ""), case.list("windows"));
    assert_eq!(ids(&mut browser), [1, 2, 3, 4]);
    assert!(browser.text("#notes").contains("emulated"));
    assert!(!browser.text("#windows-card").contains("time"), "emulated times mean nothing");
    assert_eq!(browser.texts("#measure option"), ["own instructions"]);
    assert_eq!(browser.texts("#legend li"), ["own"]);
    assert_eq!(numbers(&mut browser, "tree", "inclusive")[0], case.instructions());
    assert_eq!(numbers(&mut browser, "shapes", "calls"), field(case.list("shapes"), "/count"));

    browser.press(&["w"]);
    for window in windows {
        browser.press(&["Enter", "ArrowDown"]);
        assert!(browser.text("#scope").starts_with(&format!("#{} openat(", window["id"])));
        assert_eq!(numbers(&mut browser, "tree", "inclusive")[0], covered(window));
        assert_eq!(browser.focus(), "windows");
    }
    browser.press(&["Escape"]);
    assert_eq!(browser.text("#scope"), "All windows");

    tab_to(&mut browser, "own");
    browser.press(&["Enter"]);
    let mut own = field(windows, "/instructions/own");
    own.sort_by(|a, b| b.cmp(a));
    assert_eq!(numbers(&mut browser, "windows", "own"), own);
    assert_eq!(browser.focus(), "own");

    tab_to(&mut browser, "histogram");
    browser.press(&["ArrowLeft"]);
    let longest = numbers(&mut browser, "windows", "own");
    assert!(longest[0] == own[0] && longest.len() < 4, "{longest:?}");
    browser.press(&["ArrowRight", "f"]);

    let shown = browser.column("windows", "call").remove(0);
    let typed = [("#3", vec![3]), ("-enoent", vec![2, 4]), ("no such text", vec![])];
    for (text, expected) in typed {
        browser.type_text(text);
        let mut listed = ids(&mut browser);
        listed.sort();
        assert_eq!(listed, expected, "{text}");
    }
    for text in [shown, grouped(own[0]), "3".into()] {
        browser.type_text(&text);
        assert!(!ids(&mut browser).is_empty(), "{text}");
    }
    // The list is still sorted, and longer windows have a 3 in their rows too.
    assert_ne!(ids(&mut browser)[0], 3);
    browser.press(&["Enter"]);
    assert!(browser.text("#scope").starts_with("#3 "));
}

#[test]
#[ignore = "needs chromium"]
fn failed_calls_show_their_cause_and_their_cost() {
    let case = Case::fixture("openat", &[]);
    let (mut browser, windows) = (open(&case, ""), case.list("windows"));
    tab_to(&mut browser, "failed");
    browser.press(&[" "]);
    assert_eq!(ids(&mut browser), [2, 4]);
    assert!(browser.text("#answers summary").contains("2 openat calls"));
    let inclusive = numbers(&mut browser, "tree", "inclusive")[0];
    assert_eq!(inclusive, covered(&windows[1]) + covered(&windows[3]));

    browser.press(&["w", "Enter"]);
    let why = case.ask("why", &["-w", "2"]);
    let (maker, said) = (why["function"].as_str().unwrap(), browser.text("#answers"));
    assert!(said.starts_with(&format!("ENOENT was made in {maker}")), "{said}");
    assert!(said.contains(why["decision"]["instruction"].as_str().unwrap()), "{said}");
    assert!(said.contains("inferred"), "{said}");
    assert_eq!(browser.texts("#tree [data-badge]"), [maker]);

    let cost = &case.ask("cost", &["-w", "2"])["windows"][0]["cost"];
    for (key, count) in cost.as_object().unwrap() {
        let expected: Vec<_> = count.as_u64().map(grouped).into_iter().collect();
        assert_eq!(browser.texts(&format!("#item-{key} b")), expected, "{key}");
    }
    tab_to(&mut browser, "item-atomics");
    browser.press(&["Enter"]);
    assert_eq!(numbers(&mut browser, "places", "count").iter().sum::<u64>(), cost["atomics"]);
}

#[test]
#[ignore = "needs chromium"]
fn each_function_is_found_with_its_callers_and_windows() {
    let case = Case::fixture("openat", &[]);
    let mut browser = open(&case, "");
    let alone = ["1", "2", "3", "4"].map(|id| case.ask("decode", &["-w", id]));
    browser.press(&["/"]);
    let functions = case.list("functions");
    let (hottest, coldest) = (&functions[0], functions.last().unwrap());
    let others =
        ["do_dentry_open", "path_openat"].map(|name| function(&case.report, name).unwrap());
    for row in [hottest, coldest].into_iter().chain(others) {
        let name = row["name"].as_str().unwrap();
        browser.type_text(name);
        browser.press(&["Enter"]);
        for key in ["self", "inclusive", "calls"] {
            assert_eq!(numbers(&mut browser, "functions", key)[0], row[key], "{key} of {name}");
        }
        assert_eq!(numbers(&mut browser, "callers", "calls").iter().sum::<u64>(), row["calls"]);
        let reaching = (1..=4).filter(|&id| function(&alone[id as usize - 1], name).is_some());
        assert_eq!(ids(&mut browser), reaching.collect::<Vec<_>>(), "{name}");
        assert_eq!(browser.text("#tree .cursor .found"), name);
    }
    let callees = browser.column("callees", "callee");
    assert!(callees.contains(&"link_path_walk".into()), "{callees:?}");
    let caller = browser.column("callers", "caller").remove(0);
    tab_to(&mut browser, "callers");
    browser.press(&["Enter"]);
    assert_eq!(browser.text("#function-name"), caller);
    assert_eq!(browser.focus(), "callers");
}

#[test]
#[ignore = "needs chromium"]
fn frames_and_tree_rows_are_reached_by_keyboard() {
    let case = Case::fixture("openat", &[]);
    let mut browser = open(&case, "");
    browser.press(&["g"]);
    let is_reached = (0..8).any(|_| {
        browser.press(&["ArrowDown"]);
        browser.text("#frame").starts_with("link_path_walk ")
    });
    assert!(is_reached);
    let width = "document.querySelector('#flame .cursor').style.width";
    assert_ne!(browser.evaluate(width), "100%");
    browser.press(&["Enter"]);
    assert_eq!(browser.evaluate(width), "100%");
    assert_eq!(browser.focus(), "flame");

    browser.press(&["t", "Home", "ArrowLeft"]);
    assert_eq!(browser.column("tree", "function"), ["link_path_walk"]);
    let walk = function(&case.report, "link_path_walk").unwrap();
    assert_eq!(numbers(&mut browser, "tree", "inclusive")[0], walk["inclusive"]);
    browser.press(&["ArrowRight", "ArrowRight"]);
    assert_eq!(browser.text("#tree .cursor .name"), browser.column("tree", "function")[1]);
    assert_eq!(browser.focus(), "tree");
    browser.press(&["g", "Home"]);
    assert_eq!(browser.column("tree", "function")[0], "__x64_sys_openat");
}

#[test]
#[ignore = "needs chromium"]
fn the_page_fits_a_phone_and_says_what_it_lacks() {
    let case = Case::fixture("migrate", &[]);
    let mut browser = Chromium::shared();
    browser.resize(380, 700);
    browser.open(&case.export("a.html", &[]), "");
    browser.press(&["w", "End", "Enter"]);
    assert!(browser.text("#scope").starts_with("#40 "));
    let is_in_view =
        "const { top, bottom } = document.querySelector('#scope').getBoundingClientRect();
        top >= 0 && bottom <= innerHeight";
    assert_eq!(browser.evaluate(is_in_view), true);
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), true);

    browser.open(&case.path("a.html"), "#w999");
    assert_eq!(browser.text("#scope"), "Window 999 is not in this page");
    assert!(browser.texts("#tree .row, #flame .frame, #items b").is_empty());

    browser.open(&case.export("bare.html", &["--detail", "0"]), "#w1");
    assert!(browser.text("#warnings").contains("for 40 windows"));
    assert!(browser.text("#cautions").contains("ptslice show -w 1"));
    browser.click("#close");
    assert_eq!(numbers(&mut browser, "tree", "inclusive")[0], case.instructions());
}

#[test]
#[ignore = "needs ../shared and chromium"]
fn an_incomplete_window_is_labelled_and_its_gap_is_marked() {
    let case = Case::new(&capture("overflow").join("perf.data"), &[]);
    let mut browser = open(&case, "");
    let incomplete: Vec<_> =
        case.list("windows").iter().filter(|window| window["complete"] == false).collect();
    browser.click("#incomplete");
    assert!(browser.text("#windows-count").starts_with(&format!("{} of", incomplete.len())));
    browser.press(&["w"]);
    for window in &incomplete[..5] {
        browser.press(&["Enter", "ArrowDown"]);
        let message = window["problems"][0]["message"].as_str().unwrap();
        assert!(browser.text("#cautions").contains(&format!("incomplete: {message}")));
        assert_eq!(browser.text("#tree .cursor .name"), format!("gap: {message}"));
    }

    // In `show --insns`, these functions have the last instructions before its gaps.
    browser.open(&case.path("a.html"), "#w3");
    browser.press(&["t", "ArrowLeft"]);
    let holder = browser.text("#tree .cursor .name");
    assert!(["__legitimize_mnt", "__alloc_frozen_pages_noprof"].contains(&&*holder), "{holder}");
}

#[test]
#[ignore = "needs ../shared and chromium"]
fn each_call_has_its_own_figures_and_results_sort_as_numbers() {
    let case = Case::new(&capture("failing").join("perf.data"), &[]);
    let mut browser = open(&case, "");
    tab_to(&mut browser, "result");
    browser.press(&["Enter"]);
    let ret = |id: u64| case.list("windows")[id as usize - 1]["ret"].as_i64();
    let results: Vec<_> = ids(&mut browser).into_iter().filter_map(ret).collect();
    assert!(results.is_sorted() && results[0] < results[results.len() - 1], "{results:?}");

    tab_to(&mut browser, "shapes-tab");
    browser.press(&["ArrowRight", "Tab"]);
    for name in &browser.column("calls", "call")[..5] {
        browser.press(&["Enter", "ArrowDown"]);
        let of_call = case.list("windows").iter().filter(|window| window["name"] == **name);
        assert!(
            browser.text("#windows-count").starts_with(&format!("{} ", of_call.clone().count()))
        );
        let sum = of_call.filter(|window| window["complete"] == true).map(covered).sum();
        assert!(browser.text("#facts").starts_with(&format!("{} instr", grouped(sum))), "{name}");
    }
}

/// Few trees keep this quick. The tables and the filters must not depend on them.
#[test]
#[ignore = "needs ../shared and chromium"]
fn the_figures_cover_all_of_over_20_000_windows() {
    let case = Case::new(&capture("bench-varied").join("perf.data"), &[]);
    let page = case.export("a.html", &["--detail", "3000000"]);
    let (mut browser, windows) = (Chromium::shared(), case.list("windows"));
    browser.open(&page, "");
    let all = grouped(windows.len() as u64);
    assert_eq!(browser.text("#functions-count"), grouped(case.list("functions").len() as u64));
    browser.press(&["w", "End"]);
    assert_eq!(ids(&mut browser).pop(), Some(windows.len() as u64));

    browser.click("#failed");
    let failed = windows.iter().filter(|window| window["errno"].is_string()).count();
    assert_eq!(browser.text("#windows-count"), format!("{failed} of {all}"));
    browser.click("#clear");

    browser.press(&["f", "Shift+Tab", "i"]);
    let ioctls: Vec<_> = windows.iter().filter(|window| window["name"] == "ioctl").collect();
    assert_eq!(browser.text("#windows-count"), format!("{} of {all}", ioctls.len()));
    tab_to(&mut browser, "own");
    browser.press(&["Enter"]);
    let own = |window: &&Value| window["instructions"]["own"].as_u64().unwrap();
    assert_eq!(numbers(&mut browser, "windows", "own")[0], ioctls.iter().map(own).max().unwrap());
}
