//! `ptslice decode`: its forms of output, choosing calls, and cutting windows from a plain trace.

mod support;

use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use support::{Guest, fixture, ptslice, stdout_of};

fn text(trace: &Path, flags: &[&str]) -> String {
    stdout_of(ptslice().arg("decode").arg(trace).args(flags))
}

fn json(trace: &Path, flags: &[&str]) -> Value {
    serde_json::from_str(&text(trace, &[&["--json"], flags].concat())).unwrap()
}

fn column(report: &Value, pointer: &str) -> Vec<Value> {
    let windows = report["windows"].as_array().unwrap().iter();
    windows.map(|window| window.pointer(pointer).unwrap().clone()).collect()
}

#[test]
fn the_report_tells_the_count_the_errors_and_that_it_was_emulated() {
    let uname = text(&fixture("uname"), &[]);
    for expected in
        ["emulated", "1 window, 1 complete, 0 gaps", "own instructions  161", "__do_sys_newuname"]
    {
        assert!(uname.contains(expected), "{expected} in {uname}");
    }
    assert!(!uname.contains("thunk") && !uname.contains('\x1b'), "{uname}");
    let openat = text(&fixture("openat"), &[]);
    assert!(
        openat.contains("openat  4 calls, 2 ENOENT") && openat.contains("leaves the first at"),
        "{openat}"
    );
}

/// The fixture opens one file that is there and one that isn't, twice.
#[test]
fn the_shapes_tell_a_failure_from_a_success() {
    let report = json(&fixture("openat"), &[]);
    let ids = column(&report, "/shape");
    let shapes = report["shapes"].as_array().unwrap();
    for shape in shapes {
        let count = ids.iter().filter(|&id| *id == shape["id"]).count();
        assert_eq!(shape["count"], count, "{shape}");
    }
    let shape_of = |window: usize| shapes.iter().find(|shape| shape["id"] == ids[window]).unwrap();
    let (opened, failed) = (shape_of(2), shape_of(3));
    assert_eq!([&opened["errno"], &failed["errno"]], [&Value::Null, &"ENOENT".into()]);
    assert!(opened["with"].as_array().unwrap().contains(&"vfs_open".into()), "{opened}");
    assert!(text(&fixture("openat"), &[]).contains(failed["label"].as_str().unwrap()));
}

#[test]
fn choosing_calls_keeps_their_ids() {
    let trace = fixture("openat");
    let all = json(&trace, &[]);
    let ids = |flags: &[&str]| column(&json(&trace, flags), "/id");
    assert_eq!(ids(&["--failed"]), [2, 4]);
    assert_eq!(ids(&["--errno", "enoent", "-s", "257"]), [2, 4]);
    assert_eq!(ids(&["-w", "3", "-w", "1"]), [1, 3]);
    assert!(ids(&["--errno", "EACCES"]).is_empty() && ids(&["-s", "read"]).is_empty());
    assert!(ids(&["--tid", "1"]).is_empty() && ids(&["--slower-than", "100s"]).is_empty());
    assert_eq!(
        ids(&["--slower-than", "1ns", "--tid", &column(&all, "/tid")[0].to_string()]),
        [1, 2, 3, 4]
    );
    assert!(ids(&["--path", column(&all, "/path")[1].as_str().unwrap()]).contains(&2.into()));

    let number = |pointer, id: usize| column(&all, pointer)[id - 1].as_u64().unwrap();
    let slowest =
        (1..=4).max_by_key(|&id| number("/end_ns", id) - number("/start_ns", id)).unwrap();
    assert_eq!(ids(&["-w", "slowest"]), [slowest]);
    let longest_failure =
        if number("/instructions/own", 4) > number("/instructions/own", 2) { 4 } else { 2 };
    assert_eq!(ids(&["--failed", "-w", "longest"]), [longest_failure]);

    let failed = json(&trace, &["--failed"]);
    let covered: u64 =
        failed["functions"].as_array().unwrap().iter().map(|f| f["self"].as_u64().unwrap()).sum();
    let counts =
        [2, 4].map(|id| number("/instructions/own", id) + number("/instructions/fault", id));
    assert_eq!(covered, counts.iter().sum::<u64>());

    let missing = ptslice().arg("decode").arg(&trace).args(["-w", "5"]).output().unwrap();
    assert_eq!(missing.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&missing.stderr).contains("from 1 to 4"));
}

#[test]
fn calls_are_chosen_by_what_they_did() {
    let trace = fixture("openat");
    let ids = |flags: &[&str]| column(&json(&trace, flags), "/id");
    assert_eq!(ids(&["--reaches", "vfs_open"]), [1, 3]);
    assert_eq!(ids(&["--reaches", "put_unused_fd.isra.0"]), [2, 4]);
    assert_eq!(ids(&["--reaches", "x64_sys_call", "--include", "dispatch"]), [1, 2, 3, 4]);
    assert_eq!(ids(&["-w", "last-failed"]), [4]);
    let failed = &column(&json(&trace, &[]), "/shape")[1];
    assert_eq!(ids(&["--shape", &failed.as_str().unwrap()[..10]]), [2, 4]);
    for (flags, complaint) in [
        ("--reaches vfs_opne", "did you mean vfs_open?"),
        ("--reaches x64_sys_call", "no function x64_sys_call ran"),
        ("--reaches vfs_open -w last-failed", "no complete call that failed"),
    ] {
        let output = ptslice().arg("decode").arg(&trace).args(flags.split(' ')).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(complaint), "{output:?}");
    }
}

#[test]
fn the_rarest_window_is_on_a_path_that_the_fewest_took() {
    let trace = fixture("migrate");
    let paths = column(&json(&trace, &[]), "/path");
    let count = |path: &Value| paths.iter().filter(|other| *other == path).count();
    let rarest = &column(&json(&trace, &["-w", "rarest"]), "/path")[0];
    assert_eq!(Some(count(rarest)), paths.iter().map(count).min());
    let listed = text(&trace, &["--sort", "own", "--top", "3"]);
    let own = column(&json(&trace, &[]), "/instructions/own");
    let first: usize =
        listed.lines().nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
    assert_eq!(own[first - 1].as_u64(), own.iter().filter_map(Value::as_u64).max());
    assert!(listed.contains("and 37 more"), "{listed}");
}

#[test]
fn the_lines_hold_what_the_object_does() {
    let trace = fixture("migrate");
    let object = json(&trace, &[]);
    let lines: Vec<Value> =
        text(&trace, &["--jsonl"]).lines().map(|l| serde_json::from_str(l).unwrap()).collect();
    let of_type = |kind: &str| -> Vec<Value> {
        let mut found: Vec<_> = lines.iter().filter(|line| line["type"] == kind).cloned().collect();
        found.iter_mut().for_each(|line| _ = line.as_object_mut().unwrap().remove("type"));
        found.sort_by_key(|line| line["id"].as_u64());
        found
    };
    for (kind, key) in
        [("window", "windows"), ("shape", "shapes"), ("path", "paths"), ("function", "functions")]
    {
        assert!(of_type(kind) == *object[key].as_array().unwrap(), "{key}");
    }
    assert_eq!(
        (&lines.last().unwrap()["type"], &of_type("totals")[0]),
        (&"totals".into(), &object["totals"])
    );
    assert!(column(&object, "/start_ns").is_sorted_by_key(Value::as_u64));
    assert_eq!(object["windows"][0]["ret_str"], object["windows"][0]["ret"].to_string());
}

#[test]
fn the_lines_before_an_error_are_written() {
    for threads in ["-j1", "-j2"] {
        let mut command = ptslice();
        command.args(["decode", "--jsonl", "-w", "1", "-w", "99", threads]).arg(fixture("openat"));
        let output = command.output().unwrap();
        let line = |line| serde_json::from_str::<Value>(line).unwrap()["type"].clone();
        let types: Vec<_> = str::from_utf8(&output.stdout).unwrap().lines().map(line).collect();
        assert_eq!(
            (output.status.code(), types),
            (Some(2), vec!["header".into(), "window".into()])
        );
    }
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    for words in
        [&["dump", "--ips"][..], &["dump", "--packets"], &["decode", "--jsonl"], &["decode"]]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = ptslice();
        let output = command
            .args(words)
            .arg(fixture("migrate"))
            .stdout(writer)
            .stderr(Stdio::piped())
            .output()
            .unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{words:?}: {output:?}");
    }
}

#[test]
fn windows_are_cut_from_a_trace_that_was_never_paused_in_guest() {
    const EVENTS: [&str; 2] = ["syscalls:sys_enter_getpgid", "syscalls:sys_exit_getpgid"];
    /// Enough for timing packets to fall between the stamps of some samples and their writing.
    const CALLS: usize = 200;
    let [enter, exit] = EVENTS;
    let run = Guest::new().workloads(&["scenarios"]).with_perf().with_log().run(&format!(
        "step plain perf record -o plain.data --kcore -e intel_pt/mtc_period=9/k -e {enter},{exit} scenarios numbers {CALLS}"
    ));
    run.step("plain").ok();
    let trace = run.path("plain.data");
    let sampled = json(&trace, &[]);
    assert_eq!(column(&sampled, "/complete"), [true; CALLS]);
    assert_eq!(column(&sampled, "/errno"), ["ESRCH"; CALLS]);
    let by_function = json(&trace, &["-f", "__x64_sys_getpgid"]);
    assert_eq!(column(&by_function, "/instructions/own"), column(&sampled, "/instructions/own"));

    // From each exit to the next entry: the log shows where the samples were written.
    let kallsyms = run.read("plain.data/kcore_dir/kallsyms");
    let writer =
        kallsyms.lines().find_map(|line| line.strip_suffix(" T perf_output_sample")).unwrap();
    let writer = u64::from_str_radix(writer, 16).unwrap();
    let executed = run.log_of("plain").addresses().into_iter().enumerate().collect::<Vec<_>>();
    let samples: Vec<_> =
        executed.iter().filter(|found| found.1 == writer).map(|found| found.0).collect();
    let between = json(&trace, &["--switch-on", exit, "--switch-off", enter]);
    assert_eq!(column(&between, "/complete"), [[true; CALLS - 1].as_slice(), &[false]].concat());
    for (index, total) in column(&between, "/instructions/total")[..CALLS - 1].iter().enumerate() {
        assert_eq!(total, samples[2 * index + 2] - samples[2 * index + 1]);
    }
}

/// The most memory that `decode --jsonl` has used shortly before its end, mapped files included.
fn peak_memory_of_jsonl(trace: &Path, windows: usize) -> usize {
    /// More lines than a pipe holds, so that the process is still there to be asked.
    const UNREAD: usize = 2000;
    let mut command = ptslice();
    command.args(["decode", "--jsonl", "-j1"]).arg(trace).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(lines.by_ref().take(windows - UNREAD).count(), windows - UNREAD);
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    assert!(lines.count() >= UNREAD && child.wait().unwrap().success());
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    1024 * peak.unwrap().trim().parse::<usize>().unwrap()
}

#[test]
fn jsonl_keeps_neither_the_file_nor_the_windows_in_memory_in_guest() {
    let run = Guest::new().workloads(&["scenarios"]).run(
        "for calls in 20000 60000; do
             ptslice record --no-report -s getpgid -o $calls.data -- scenarios numbers $calls
         done",
    );
    let [few, many] = [20_000, 60_000]
        .map(|calls| peak_memory_of_jsonl(&run.path(&format!("{calls}.data")), calls));
    // A call takes 300 bytes of the file.
    let bytes_per_call = many.saturating_sub(few) / 40_000;
    assert!(bytes_per_call < 250, "{few} and {many} bytes");
}
