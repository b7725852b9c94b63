//! Every export holds the same numbers as `decode --json`.

use crate::browser::page_data;
use crate::case::{Case, sum_by_name};
use crate::consumers::{self, Slice, number};
use crate::support::capture;
use serde_json::Value;

fn fixtures() -> [Case; 4] {
    [
        Case::fixture("uname", &[]),
        Case::fixture("openat", &["--include", "all"]),
        Case::fixture("openat", &["--failed", "--include", "tracer"]),
        Case::fixture("migrate", &["--include", "sched,irq"]),
    ]
}

#[test]
fn of_the_fixtures_in_plain_formats() {
    fixtures().iter().for_each(check_plain_formats);
}

#[test]
#[ignore = "needs xmllint, protoc and valgrind"]
fn of_the_fixtures_as_other_programs_read_them() {
    fixtures().iter().for_each(check_with_other_programs);
}

#[test]
#[ignore = "needs ../shared, xmllint, protoc and valgrind"]
fn of_stock_perf_s_recordings() {
    let cases: [(_, &[_]); _] = [
        ("failing", &[]),
        ("failing", &["--include", "all", "--incomplete"]),
        ("fault", &["--include", "dispatch"]),
        ("overflow", &[]),
        ("overflow", &["--incomplete"]),
        ("swap-leak", &["--incomplete"]),
        ("system-wide", &["--include", "all"]),
        ("no-mtc", &[]),
        ("kprobe", &[]),
        ("plain-kernel", &["-s", "uname"]),
    ];
    for (name, flags) in cases {
        let case = Case::new(&capture(name).join("perf.data"), flags);
        check_plain_formats(&case);
        check_with_other_programs(&case);
    }
}

fn check_plain_formats(case: &Case) {
    let expected = case.functions();
    assert!(!expected.is_empty());
    assert_eq!(consumers::folded(&case.text("folded", &[])), expected);
    check_csv(case);
    page_data::check(case);
}

fn check_with_other_programs(case: &Case) {
    check_flame_graph(case);
    check_timelines(case);
    let (report, counts) = consumers::callgrind(&case.export("a.callgrind", &[]), &[]);
    assert_eq!(counts, case.functions());
    let total = report.lines().find(|line| line.contains("PROGRAM TOTALS")).unwrap();
    assert_eq!(number(total.split_whitespace().next().unwrap()), case.instructions());
    assert!(report.contains("emulated"));
}

fn cell(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string().replace("null", ""), Into::into)
}

fn check_csv(case: &Case) {
    let rows = consumers::csv(&case.text("csv", &[]));
    assert_eq!(rows.len(), case.list("windows").len());
    for (row, window) in rows.iter().zip(case.list("windows")) {
        let nested = ["instructions", "branches"].map(|key| window[key].as_object().unwrap());
        let plain = "id name pid tid comm cpu ret errno complete path start_ns end_ns own_ns";
        let plain = plain.split(' ').map(|key| (key, &window[key]));
        for (key, value) in nested.into_iter().flatten().map(|(k, v)| (&k[..], v)).chain(plain) {
            assert_eq!(row[key], cell(value), "{key}");
        }
        assert_eq!(row["emulated"], "true");
    }
    let rows = consumers::csv(&case.text("csv", &["--rows", "functions"]));
    assert_eq!(rows.len(), case.list("functions").len());
    for (row, function) in rows.iter().zip(case.list("functions")) {
        function.as_object().unwrap().iter().for_each(|(k, v)| assert_eq!(row[k], cell(v), "{k}"));
    }
}

fn check_flame_graph(case: &Case) {
    let file = case.export("a.svg", &[]);
    let titles = consumers::xpath(&file, "//*[local-name()='title']/text()");
    let lines: Vec<Vec<_>> = titles.lines().map(|line| line.split([' ', '(']).collect()).collect();
    assert_eq!((lines[0][0], number(lines[0][2])), ("all", case.instructions()));
    let frames = lines[1..].chunks(2).map(|title| (title[0][0], number(title[1][1])));
    assert_eq!(sum_by_name(frames), case.functions());
}

fn check_timelines(case: &Case) {
    let read = |flags| consumers::perfetto(&case.export("a.pftrace", flags));
    let by_count = read(&["--axis", "instructions"]);
    let functions = by_count.iter().filter(|slice| slice.depth > 0);
    assert_eq!(sum_by_name(functions.map(|f| (&f.name[..], f.own_length))), case.functions());
    let length =
        |slices: &[Slice]| windows(case, slices).iter().map(|w| w.end - w.start).sum::<u64>();
    assert_eq!(length(&by_count), case.instructions());

    let by_time = read(&[]);
    let functions =
        by_time.iter().filter_map(|f| Some((&f.name[..], number(f.arguments.get("self")?))));
    assert_eq!(sum_by_name(functions), case.functions());
    for (slice, window) in windows(case, &by_time).into_iter().zip(case.list("windows")) {
        assert_eq!(slice.start, window["start_ns"]);
        assert!(window["end_ns"].is_null() || slice.end == window["end_ns"]);
        assert_eq!(slice.name.contains("incomplete"), window["complete"] == false);
    }
    if !case.flags.iter().any(|flag| flag == "--incomplete") {
        let sparse = read(&["--axis", "instructions", "--detail", "30000"]);
        assert_eq!(length(&sparse), case.instructions());
    }
}

/// By id. None lies in another.
fn windows<'a>(case: &Case, slices: &'a [Slice]) -> Vec<&'a Slice> {
    let mut windows: Vec<_> = slices.iter().filter(|slice| slice.category == "window").collect();
    windows.sort_by_key(|slice| number(&slice.arguments["id"]));
    assert_eq!(windows.len(), case.list("windows").len());
    assert!(windows.iter().all(|slice| slice.depth == 0));
    windows
}
