//! The formats, the exit codes and the messages.

use crate::*;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

#[test]
#[ignore = "needs root"]
fn intervals_add_up_to_the_total() {
    for method in METHODS {
        // The second half of the calls waits for two intervals to be printed.
        let script = r#""$0" sleeps 5; read -r _; "$0" sleeps 5"#;
        let mut command = stat(method, "-s nanosleep -I 30 --json");
        command.args(["sh", "-c", script]).arg(&*LOAD).stdin(Stdio::piped()).stderr(Stdio::piped());
        let mut counting = command.spawn().unwrap();
        let mut lines = BufReader::new(counting.stderr.take().unwrap()).lines();
        let mut objects: Vec<_> =
            lines.by_ref().take(2).map(|line| parse(&line.unwrap())).collect();
        drop(counting.stdin.take());
        objects.extend(lines.map(|line| parse(&line.unwrap())));
        assert!(counting.wait().unwrap().success());
        let (total, intervals) = objects.split_last().unwrap();
        assert!(intervals.len() >= 2 && total["type"] == "total");
        for key in ["/rows/0/calls", "/rows/0/measured"] {
            assert_eq!(intervals.iter().map(|interval| number(interval, key)).sum::<u64>(), 10);
            assert_eq!(number(total, key), 10);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn percentiles_and_the_histogram_show_each_threads_faults() {
    for method in METHODS {
        let report = report_of(
            stat(method, "-s readv -e faults --histogram=faults --json").arg(&*KNOWN_ANSWER),
        );
        let bar = |faults: u64| serde_json::json!({"from": faults, "to": faults, "calls": 40});
        let expected = serde_json::json!({
            "mean": 4.0, "p50": 4, "p90": 5, "p99": 5, "max": 5, "histogram": [bar(3), bar(4), bar(5)],
        });
        assert_eq!(row(&report, "readv")["per_call"]["faults"], expected);
        assert_eq!(row(&report, "readv")["tid"], Value::Null);
        assert!(number(&report, "/overhead/empty_call/wall_ns") > 0);
    }
}

#[test]
#[ignore = "needs root"]
fn a_hostile_name_stays_text_and_a_missing_event_stays_empty() {
    let method = "bpf";
    let flags = "-s getpgid --per-process -e page-faults,absent/event=1/ -o -";
    let (text, _) = outputs(stat(method, flags).args(load("children", "4")));
    assert!(text.contains("getpgid: 16 calls, 4 errors") && !text.contains('\x1b'), "{text}");
    assert!(
        text.contains("absent/event=1/: not supported (this machine has no absent PMU)"),
        "{text}"
    );

    let (table, warnings) =
        outputs(stat(method, &format!("{flags} --csv")).args(load("children", "4")));
    assert!(warnings.contains("not supported"));
    let mut reader = csv::Reader::from_reader(table.as_bytes());
    let records: Vec<std::collections::HashMap<String, String>> =
        reader.deserialize().map(Result::unwrap).collect();
    assert_eq!(records.len(), 4);
    let cells =
        ["comm", "calls", "page-faults", "absent/event=1/"].map(|column| &records[0][column][..]);
    assert_eq!(cells, ["'=a,\"b\"\\u{1b}[2J", "4", "0", ""]);
}

#[test]
#[ignore = "needs root"]
fn the_commands_status_and_stdout_pass_through() {
    for method in METHODS {
        let output =
            stat(method, "-s write").args(["sh", "-c", "echo hello; exit 7"]).output().unwrap();
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(7), &b"hello\n"[..]));
        assert!(String::from_utf8_lossy(&output.stderr).contains("write: 1 call, 0 errors"));
    }
}

#[test]
fn bad_usage_names_its_cause() {
    for (words, cause) in [
        ("-- true", "-s write"),
        ("-s write", "nothing to watch"),
        ("-s wirte -- true", "did you mean write?"),
        ("-s write -e page-fault -- true", "did you mean page-faults?"),
        ("-s write -I 0 -- true", "above zero"),
        ("-s write -- no-such-command", "no such command"),
    ] {
        let output = support::ptslice().arg("stat").args(words.split(' ')).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && message.contains(cause), "{words}: {message}");
    }
}

/// Sixteen events for every call take more room than each CPU can have to itself.
#[test]
#[ignore = "needs root"]
fn tallies_from_the_pool_give_the_known_answer() {
    let events = ["page-faults", "minor-faults", "major-faults", "cs"]
        .map(|event| ["", ":k", ":uk", ":ukh"].map(|modifiers| format!("{event}{modifiers}")));
    let flags = format!("-s all --json -e {}", events.as_flattened().join(","));
    let report = report_of(stat("bpf", &flags).arg(&*KNOWN_ANSWER));
    let figures = [
        "/measured",
        "/counters/page-faults",
        "/per_call/page-faults/p50",
        "/per_call/page-faults/max",
    ];
    assert_eq!(figures.map(|key| number(row(&report, "readv"), key)), [120, 480, 4, 5]);
}
