//! The forms of the ledger, checked against each other.

use crate::support::recording::assert_says;
use crate::support::{fixture, ptslice, stdout_of};
use crate::{json_of, rows};
use serde_json::Value;

const FROM_FLOW: [&str; 11] = [
    "atomics",
    "fences",
    "serializing",
    "irqs_off",
    "indirect_calls",
    "user_copies",
    "locks",
    "allocations",
    "frees",
    "code_lines",
    "code_pages",
];
const FROM_VALUES: [&str; 3] = ["data_lines_read", "data_lines_written", "bytes_allocated"];

#[test]
fn each_window_has_every_key_and_those_that_need_values_are_null() {
    let report = json_of("cost", &fixture("openat"));
    assert!(!rows(&report, "windows").is_empty());
    for window in rows(&report, "windows") {
        let cost = window["cost"].as_object().unwrap();
        assert!(window["id"].is_u64() && window["name"] == "openat", "{window}");
        assert_eq!(cost.len(), FROM_FLOW.len() + FROM_VALUES.len());
        assert!(FROM_FLOW.iter().all(|&key| cost[key].is_u64()), "{window}");
        assert!(FROM_VALUES.iter().all(|&key| cost[key].is_null()), "{window}");
    }
}

#[test]
fn windows_calls_functions_and_places_have_the_same_sums() {
    let report = json_of("cost --include all", &fixture("migrate"));
    for key in FROM_FLOW {
        let places = rows(&report, "places").iter().filter(|place| place["item"] == key);
        let by_place: u64 = places.map(|place| place["count"].as_u64().unwrap()).sum();
        for list in ["windows", "calls", "functions"] {
            let counts = rows(&report, list).iter().map(|row| row["cost"][key].as_u64().unwrap());
            assert_eq!(counts.sum::<u64>(), by_place, "{key} of {list}");
        }
    }
    assert!(rows(&report, "calls").iter().all(|call| call["cost"]["locks"] != 0));
}

#[test]
fn a_window_costs_the_same_alone_and_without_caches() {
    let all = json_of("cost", &fixture("migrate"));
    let last: &Value = rows(&all, "windows").last().unwrap();
    let alone = json_of(&format!("cost --no-caches -w {}", last["id"]), &fixture("migrate"));
    assert_eq!(rows(&alone, "windows"), std::slice::from_ref(last));
    // Here no window shares its steps with another.
    assert!(json_of("cost --no-caches", &fixture("migrate")) == all);
}

/// The kernel's uname takes uts_sem for reading, and copies one struct out.
#[test]
fn uname_has_one_lock_and_one_copy_and_the_text_tells_where() {
    let text = stdout_of(ptslice().arg("cost").arg(fixture("uname")));
    let rows: Vec<_> =
        text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>()).collect();
    let rows: Vec<_> = rows.iter().map(|words| words.join(" ")).collect();
    assert_says(&rows.join("\n"), &["\nlocks 1 rwsem read 1\n", "\nuser_copies 1 to user 1\n"]);
    assert_says(&text, &["emulated", "left out: dispatch", "inlined", "--values"]);
    let is_place =
        |row: &String| row.starts_with("1 __do_sys_newuname+") && row.ends_with("rwsem read");
    assert!(rows.iter().any(is_place), "{text}");
}

#[test]
fn an_unknown_item_or_window_is_refused_with_the_cure() {
    for (flags, cure) in [(["--only", "lock"], "did you mean locks?"), (["-w", "9"], "from 1 to 1")]
    {
        let output = ptslice().arg("cost").arg(fixture("uname")).args(flags).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert_says(&String::from_utf8_lossy(&output.stderr), &[cure]);
    }
}

#[test]
fn decode_carries_the_same_ledger_only_on_demand() {
    let costs = |windows: &[Value]| Vec::from_iter(windows.iter().map(|row| row["cost"].clone()));
    let trace = fixture("openat");
    let expected = costs(rows(&json_of("cost", &trace), "windows"));
    assert_eq!(costs(rows(&json_of("decode --cost", &trace), "windows")), expected);
    let lines = stdout_of(ptslice().args(["decode", "--cost", "--jsonl"]).arg(&trace));
    let mut lines: Vec<Value> = lines.lines().map(|line| line.parse().unwrap()).collect();
    lines.retain(|line| line["type"] == "window");
    assert_eq!(costs(&lines), expected);
    assert_eq!(json_of("decode", &trace)["windows"][0].get("cost"), None);
    let text = stdout_of(ptslice().args(["decode", "--cost"]).arg(&trace));
    assert_says(&text, &["Hot functions", "user_copies"]);
}
