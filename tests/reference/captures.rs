//! The decoder on recordings by stock perf, against the emulator's log of what it executed.

use crate::support::{self, ExecutionLog, ptslice, stdout_of};
use ptslice_analysis::Recording;
use ptslice_analysis::select::Selection;
use ptslice_analysis::summary::Decoded;
use ptslice_decoder::{Options, Report, Search, Trace, Window};
use serde_json::Value;
use sha2::{Digest, Sha256};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Stdio};

const BASIC: [&str; 12] = [
    "uname",
    "uname-x20",
    "uname-x20-kaslr",
    "uname-x20-nomitig",
    "no-mtc",
    "psb-every-resume",
    "openat",
    "fault",
    "read-write",
    "noretcomp",
    "quirks",
    "cyc",
];
const OTHER_EXACT: [&str; 15] = [
    "failing",
    "compressed",
    "pipe",
    "per-thread",
    "migrate-load",
    "migrate-leak",
    "swap-leak",
    "system-wide",
    "system-wide-no-mtc",
    "kprobe",
    "address-filter",
    "plain-kernel",
    "text-poke",
    "user-and-kernel",
    "overflow",
];
const PARTIAL: [&str; 4] = ["uprobe", "user-aslr", "lost", "snapshot"];
const BENCH: [&str; 2] = ["bench-windows", "bench-varied"];

struct Capture(PathBuf);

impl Capture {
    fn named(name: &str) -> Self {
        Self(support::capture(name))
    }

    fn command(&self, words: &[&str]) -> Command {
        let mut command = ptslice();
        command.args(words).arg(self.0.join("perf.data"));
        if self.0.join("symfs").exists() {
            command.arg("--symfs").arg(self.0.join("symfs"));
        }
        command
    }

    fn decode(&self, flags: &[&str]) -> Value {
        serde_json::from_str(&stdout_of(self.command(&["decode", "--json"]).args(flags))).unwrap()
    }

    fn windows(&self) -> (Trace, Vec<Window>) {
        let (mut search, mut windows) = (Search::default(), Vec::new());
        search.symfs = Some(self.0.join("symfs")).filter(|symfs| symfs.exists());
        let trace = Trace::open(&self.0.join("perf.data"), &search).unwrap();
        trace.decode(&Options::default(), &mut windows).unwrap();
        (trace, windows)
    }

    fn expected(&self) -> Value {
        serde_json::from_slice(&std::fs::read(self.0.join("expected.json")).unwrap()).unwrap()
    }

    fn log(&self) -> String {
        let file = std::fs::File::open(self.0.join("expected.ips.zst")).unwrap();
        String::from_utf8(zstd::decode_all(file).unwrap()).unwrap()
    }

    fn digest_of_ips(&self, flags: &[&str]) -> String {
        let mut command = self.command(&["dump", "--ips"]);
        let mut child =
            command.args(flags).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let (mut hash, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
        while let length @ 1.. = child.stdout.as_mut().unwrap().read(&mut buffer).unwrap() {
            hash.update(&buffer[..length]);
        }
        assert!(child.wait().unwrap().success());
        hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

fn windows(report: &Value) -> &[Value] {
    report["windows"].as_array().unwrap()
}

fn column(report: &Value, pointer: &str) -> Vec<Value> {
    windows(report).iter().map(|window| window.pointer(pointer).unwrap().clone()).collect()
}

fn sum(rows: &Value, pointer: &str) -> u64 {
    rows.as_array().unwrap().iter().filter_map(|row| row.pointer(pointer)?.as_u64()).sum()
}

#[test]
#[ignore = "needs ../shared"]
fn every_address_equals_the_log() {
    for name in BASIC.iter().chain(&OTHER_EXACT).chain(&BENCH) {
        let capture = Capture::named(name);
        assert_eq!(capture.digest_of_ips(&[]), capture.expected()["ips_sha256"], "{name}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn with_gaps_nothing_is_made_up_and_no_less_is_found_than_by_perf() {
    for (name, by_perf) in PARTIAL.into_iter().zip([20_879, 523_879, 2_796_648, 256_967]) {
        let capture = Capture::named(name);
        let (found, log) = (stdout_of(&mut capture.command(&["dump", "--ips"])), capture.log());
        let mut rest = log.lines();
        assert!(found.lines().all(|line| rest.any(|logged| logged == line)), "{name}");
        assert!(found.lines().count() >= by_perf, "{name}");
        assert!(name != "snapshot" || log.ends_with(&found));
    }
}

#[test]
#[ignore = "needs ../shared"]
fn gaps_name_their_cause() {
    let gaps = |capture: Capture, key: &str| -> Vec<String> {
        let report = capture.decode(&[]);
        report["gaps"]
            .as_array()
            .unwrap()
            .iter()
            .map(|gap| gap[key].as_str().unwrap().into())
            .collect()
    };
    assert_eq!(gaps(Capture::named("lost"), "cause"), ["lost", "lost"]);
    assert_eq!(gaps(Capture::named("text-poke"), "cause"), [""; 0]);
    for (name, missing) in [("uprobe", "[uprobes]"), ("user-aslr", "[vdso]")] {
        let messages = gaps(Capture::named(name), "message");
        assert!(
            !messages.is_empty() && messages.iter().all(|m| m.contains(missing)),
            "{messages:?}"
        );
    }
}

#[test]
#[ignore = "needs ../shared"]
fn classes_equal_those_counted_in_the_log() {
    for name in BASIC.iter().chain(&["compressed", "kprobe"]) {
        let capture = Capture::named(name);
        let (report, expected) = (capture.decode(&[]), capture.expected());
        assert_eq!(windows(&report).len(), windows(&expected).len(), "{name}");
        for (found, expected) in windows(&report).iter().zip(windows(&expected)) {
            assert_eq!(found["complete"], true, "{name}: {found}");
            for (class, count) in found["instructions"].as_object().unwrap() {
                assert_eq!(
                    count,
                    expected[class].as_u64().unwrap_or(0),
                    "{name}: {class} of {found}"
                );
            }
        }
        assert_eq!(report["emulated"], true);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn the_total_is_the_logs_and_the_functions_add_up_to_the_windows() {
    for name in BASIC.iter().chain(&OTHER_EXACT).chain(&BENCH) {
        let capture = Capture::named(name);
        let report = capture.decode(&["--include", "all", "--incomplete"]);
        assert_eq!(report["totals"]["instructions"], capture.expected()["instructions"], "{name}");
        let in_windows = sum(&report["windows"], "/instructions/total");
        assert_eq!(sum(&report["functions"], "/self"), in_windows, "{name}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn a_trace_that_runs_only_during_calls_has_nothing_outside_its_windows() {
    for name in BASIC.iter().chain(&["failing", "compressed", "per-thread", "kprobe"]) {
        let directory = support::capture(name);
        let outside = ExecutionLog::read(&directory).outside_windows(&directory.join("perf.data"));
        assert_eq!(outside.len(), 0, "{name}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn what_is_outside_the_windows_is_what_they_leave_of_the_log_and_holds_no_call() {
    for name in ["migrate-load", "migrate-leak", "swap-leak", "system-wide", "system-wide-no-mtc"] {
        let capture = Capture::named(name);
        let trace = capture.0.join("perf.data");
        let outside = ExecutionLog::read(&capture.0).outside_windows(&trace);
        let report = capture.decode(&[]);
        assert_eq!(report["totals"]["outside_windows"], outside.len(), "{name}");
        let call = windows(&report)[0]["name"].as_str().unwrap();
        let body = support::extent_of(&trace, &format!("__x64_sys_{call}")).start;
        assert!(!outside.is_empty() && !outside.contains(&body), "{name}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn threads_and_caches_change_no_byte() {
    for name in BASIC.iter().chain(&OTHER_EXACT).chain(&PARTIAL).chain(&BENCH) {
        let capture = Capture::named(name);
        let cut: &[&str] = match *name {
            "plain-kernel" | "text-poke" | "user-and-kernel" | "lost" => &["-s", "all"],
            "user-aslr" => &["--whole-threads"],
            _ => &[],
        };
        let output = |flags: &[&str]| {
            stdout_of(capture.command(&["decode", "--json"]).args(cut).args(flags))
        };
        let with_one_thread = output(&["-j1"]);
        assert!(with_one_thread == output(&["-j5"]), "{name}");
        assert!(with_one_thread == output(&["-j2", "--no-caches"]), "{name}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn slices_change_only_the_order() {
    let mut cut = Vec::new();
    for name in BASIC.iter().chain(&OTHER_EXACT).chain(&PARTIAL).chain(&BENCH) {
        let path = Capture::named(name).0.join("perf.data");
        let trace = Trace::open(&path, &Default::default()).unwrap();
        let counts: &[usize] = if BENCH.contains(name) { &[23] } else { &[2, 7, 1000] };
        let has_windows = trace.decode(&Options::default(), &mut Vec::new()).is_ok();
        if has_windows && crate::slices::assert_same_in_slices(&trace, &Options::default(), counts)
        {
            cut.push(*name);
        }
    }
    assert!(
        ["bench-varied", "overflow", "system-wide"].iter().all(|name| cut.contains(name)),
        "{cut:?}"
    );
}

#[test]
#[ignore = "needs ../shared"]
fn the_threads_summaries_add_up_to_that_of_the_whole() {
    for name in ["bench-varied", "overflow", "system-wide"] {
        let mut recording = Recording::open(&Capture::named(name).0.join("perf.data")).unwrap();
        let whole = summary_lines(&recording);
        (recording.options.slices, recording.options.threads) = (Some(23), 4);
        assert!(summary_lines(&recording) == whole, "{name}");
    }
}

fn summary_lines(recording: &Recording) -> Vec<String> {
    let selection = Selection::new(recording, Default::default()).unwrap();
    let Decoded { summary, report, .. } = Decoded::of(&selection).unwrap();
    let mut lines = vec![format!("{:?}", (report.totals, summary.selected, summary.complete))];
    for call in summary.calls() {
        let mut lists = [&call.own, &call.durations, &call.own_times].map(Vec::clone);
        lists.iter_mut().for_each(|list| list.sort_unstable());
        let counts = (call.calls, call.incomplete, &call.errors, call.classes, call.branches);
        lines.push(format!("{} {counts:?} {lists:?}", call.name));
        for shape in summary.shapes_of(&call.name) {
            let own = [shape.least_own, shape.mean_own(), shape.greatest_own];
            lines.push(format!("{:?}", (shape.id, shape.count, shape.example, own)));
        }
    }
    for path in summary.paths() {
        lines.push(format!("{:?}", (path.id, path.count, path.example, path.own, path.errno)));
    }
    for (cause, problem) in &summary.problems {
        lines.push(format!("{:?}", (cause, problem.count, problem.example, &problem.message)));
    }
    lines
}

#[test]
#[ignore = "needs ../shared"]
fn uname_has_one_path_whatever_the_boot_the_timing_or_the_cut() {
    let mut paths = BTreeSet::new();
    for name in
        ["uname-x20", "uname-x20-kaslr", "no-mtc", "psb-every-resume", "pipe", "plain-kernel"]
    {
        let report = Capture::named(name).decode(&["-s", "uname"]);
        let count = if name == "pipe" {
            3
        } else if name == "plain-kernel" {
            5
        } else {
            20
        };
        assert_eq!(column(&report, "/instructions/own"), vec![161; count], "{name}");
        let functions = report["functions"].as_array().unwrap();
        let body = functions.iter().find(|function| function["name"] == "__x64_sys_newuname");
        assert_eq!(body.unwrap()["inclusive"], 161 * count, "{name}");
        assert_eq!(body.unwrap()["calls"], count, "{name}");
        paths.extend(column(&report, "/path").iter().map(Value::to_string));
    }
    assert_eq!(paths.len(), 1);
    let faults = Capture::named("fault").decode(&[]);
    assert!(
        paths.contains(&windows(&faults)[0]["path"].to_string()),
        "a fault is no part of the path"
    );
    assert!(!paths.contains(&windows(&faults)[1]["path"].to_string()), "its fixup is");
}

#[test]
#[ignore = "needs ../shared"]
fn results_and_arguments_come_from_the_samples() {
    let openat = Capture::named("openat").decode(&[]);
    assert_eq!(column(&openat, "/ret"), [-2, 3]);
    assert_eq!(column(&openat, "/arg_names/1"), ["filename", "filename"]);
    let failing = Capture::named("failing");
    let printed = std::fs::read_to_string(failing.0.join("output.txt")).unwrap();
    let report = failing.decode(&[]);
    let calls = windows(&report).iter().skip_while(|window| window["name"] != "getpriority");
    let errnos: Vec<_> = calls.filter_map(|window| window["errno"].as_str()).collect();
    let is_errno =
        |word: &&str| word.starts_with('E') && word.bytes().all(|byte| byte.is_ascii_uppercase());
    assert_eq!(errnos[..15], printed.split_whitespace().filter(is_errno).collect::<Vec<_>>()[..]);
}

#[test]
#[ignore = "needs ../shared"]
fn calls_are_whole_or_say_that_they_are_not() {
    let load = Capture::named("migrate-load").decode(&[]);
    let mut by_thread = BTreeMap::<_, u32>::new();
    for window in windows(&load).iter().filter(|window| window["complete"] == true) {
        *by_thread.entry(window["tid"].as_u64()).or_default() += 1;
    }
    assert_eq!(by_thread.into_values().collect::<Vec<_>>(), [16; 5]);
    assert_eq!(column(&Capture::named("per-thread").decode(&[]), "/complete"), [true, true]);
    assert_eq!(column(&Capture::named("migrate-leak").decode(&[]), "/complete"), [false, true]);
    assert_eq!(
        column(&Capture::named("address-filter").decode(&[]), "/problems/0/cause"),
        ["filtered"; 3]
    );
    let snapshot = column(&Capture::named("snapshot").decode(&[]), "/complete");
    assert!(snapshot.is_sorted_by_key(|complete| complete == true) && snapshot[0] == false);
}

#[test]
#[ignore = "needs ../shared"]
fn a_window_holds_only_its_own_thread() {
    // Only the other tasks run these, while the traced thread sleeps.
    let cases = [
        ("swap-leak", 4, "ksys_write"),
        ("system-wide", 1, "handle_mm_fault"),
        ("system-wide-no-mtc", 1, "handle_mm_fault"),
    ];
    for (name, count, foreign) in cases {
        let capture = Capture::named(name);
        let ran = |flags: &[&str]| {
            let report = capture.decode(&[flags, &["--include", "all", "--incomplete"]].concat());
            report["functions"].as_array().unwrap().iter().any(|row| row["name"] == foreign)
        };
        assert!(ran(&["--whole-threads"]) && !ran(&[]), "{name}");
        assert_eq!(windows(&capture.decode(&[])).len(), count, "{name}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn exactly_the_windows_that_overflowed_are_incomplete() {
    let capture = Capture::named("overflow");
    let log = ExecutionLog::read(&capture.0);
    let hit: Vec<_> =
        log.0.iter().flat_map(|stretch| vec![stretch.tsc; stretch.overflows]).collect();
    let report = capture.decode(&["--clock", "tsc"]);
    assert_eq!(report["totals"]["gaps"], hit.len());
    for window in windows(&report) {
        let span = window["start_ns"].as_u64().unwrap()..window["end_ns"].as_u64().unwrap();
        assert_eq!(window["complete"], !hit.iter().any(|tsc| span.contains(tsc)), "{window}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn a_pipe_on_stdin_decodes_like_its_file() {
    let capture = Capture::named("pipe");
    let file = std::fs::File::open(capture.0.join("perf.data")).unwrap();
    let piped =
        stdout_of(ptslice().args(["decode", "--json", "-"]).current_dir(&capture.0).stdin(file));
    assert_eq!(serde_json::from_str::<Value>(&piped).unwrap(), capture.decode(&[]));
}

#[test]
#[ignore = "needs ../shared"]
fn a_file_of_another_build_is_refused_by_name() {
    let capture = Capture::named("uprobe");
    let symfs = tempfile::tempdir().unwrap();
    std::fs::create_dir(symfs.path().join("opt")).unwrap();
    std::fs::copy("/bin/sh", symfs.path().join("opt/calls")).unwrap();
    let mut command = ptslice();
    command.args(["dump", "--ips", "--symfs"]).arg(symfs.path()).arg(capture.0.join("perf.data"));
    let output = command.output().unwrap();
    assert!(output.stdout.is_empty());
    assert!(String::from_utf8_lossy(&output.stderr).contains("opt/calls is refused"));
}

#[test]
#[ignore = "needs ../shared"]
fn branches_and_functions_equal_those_counted_in_the_log() {
    use iced_x86::{Decoder, FlowControl};
    use object::{Object, ObjectSegment};
    // Without mitigations there are no thunks to fold.
    let capture = Capture::named("uname-x20-nomitig");
    let read = |name| std::fs::read(capture.0.join("perf.data/kcore_dir").join(name)).unwrap();
    let (kcore, kallsyms) = (read("kcore"), String::from_utf8(read("kallsyms")).unwrap());
    let kcore = object::File::parse(&*kcore).unwrap();
    let hex = |digits: &str| u64::from_str_radix(digits, 16).unwrap();
    let symbols: BTreeMap<_, _> =
        kallsyms.lines().map(|line| (hex(&line[..16]), &line[19..])).collect();
    let log: Vec<_> = capture.log().lines().map(hex).collect();
    let body = log.iter().rposition(|ip| symbols.get(ip) == Some(&"__x64_sys_newuname")).unwrap();

    let (mut branches, mut functions) = (BTreeMap::<_, u64>::new(), BTreeMap::<_, u64>::new());
    for pair in log[body..=body + 158].windows(2) {
        let bytes = kcore.segments().find_map(|segment| segment.data_range(pair[0], 15).ok()?);
        let instruction = Decoder::with_ip(64, bytes.unwrap(), pair[0], 0).decode();
        let kinds: &[&str] = match instruction.flow_control() {
            FlowControl::ConditionalBranch if instruction.next_ip() == pair[1] => &["conditional"],
            FlowControl::ConditionalBranch => &["conditional", "taken"],
            FlowControl::Call => &["calls"],
            FlowControl::Return => &["returns"],
            _ => &[],
        };
        kinds.iter().for_each(|&kind| *branches.entry(kind).or_default() += 1);
        *functions.entry(*symbols.range(..=pair[0]).next_back().unwrap().1).or_default() += 1;
    }
    let report = capture.decode(&["-w", "20"]);
    assert_eq!(branches.len(), 4);
    for (kind, count) in branches {
        assert_eq!(report["windows"][0]["branches"][kind], count, "{kind}");
    }
    let rows = report["functions"].as_array().unwrap().iter();
    let found = rows.map(|row| (row["name"].as_str().unwrap(), row["self"].as_u64().unwrap()));
    assert_eq!(found.collect::<BTreeMap<_, _>>(), functions);
}

#[test]
#[ignore = "needs ../shared"]
fn a_few_windows_decode_alone_as_they_do_among_all() {
    for name in BASIC.iter().chain(&OTHER_EXACT).chain(&PARTIAL).chain(&BENCH) {
        let (trace, mut all) = Capture::named(name).windows();
        let total = all.len() as u64;
        // Those that take longest have slept, and often moved to another CPU.
        all.sort_by_key(|window| Reverse(window.duration_ns().unwrap_or(u64::MAX)));
        let spread = all.iter().step_by(all.len().div_ceil(40).max(1));
        let chosen: BTreeMap<_, _> =
            all.iter().take(10).chain(spread).map(|one| (one.id, one)).collect();
        for (&id, &window) in &chosen {
            let (alone, report) = decode_only(&trace, vec![id]);
            assert_eq!(
                (&alone[..], report.totals.windows),
                (std::slice::from_ref(window), total),
                "{name}"
            );
        }
        let (together, _) = decode_only(&trace, chosen.keys().copied().collect());
        assert!(
            together.len() == chosen.len() && together.iter().all(|one| chosen[&one.id] == one),
            "{name}"
        );
    }
}

#[test]
#[ignore = "needs ../shared"]
fn a_call_that_sleeps_through_most_of_a_trace_is_decoded_without_that() {
    let (trace, all) = Capture::named("bench-varied").windows();
    let sleeper = all.iter().max_by_key(|window| window.duration_ns()).unwrap();
    let is_meanwhile = |other: &&Window| other.id > sleeper.id && other.start_ns < sleeper.end_ns;
    let meanwhile: u64 =
        all.iter().filter(is_meanwhile).map(|other| other.instructions.total).sum();
    let decoded = decode_only(&trace, vec![sleeper.id]).1.totals.instructions;
    assert!(decoded < meanwhile / 10, "{decoded} of {meanwhile}");
}

fn decode_only(trace: &Trace, ids: Vec<u64>) -> (Vec<Window>, Report) {
    let (mut options, mut windows) = (Options::default(), Vec::new());
    options.only = Some(ids);
    let report = trace.decode(&options, &mut windows).unwrap();
    (windows, report)
}

#[test]
#[ignore = "needs ../shared"]
fn threads_are_told_apart_without_the_records_of_their_switching_out() {
    use ptslice_decoder::format::layout::{FileHeader, RecordHeader, misc, record};
    let capture = Capture::named("migrate-load");
    let mut file = std::fs::read(capture.0.join("perf.data/data")).unwrap();
    let data = bytemuck::pod_read_unaligned::<FileHeader>(&file[..size_of::<FileHeader>()]).data;
    let (mut at, mut dropped) = (data.offset as usize, 0);
    while at < (data.offset + data.size) as usize {
        let header: RecordHeader = bytemuck::pod_read_unaligned(&file[at..at + 8]);
        if header.kind == record::SWITCH && header.misc & misc::SWITCH_OUT != 0 {
            (file[at], dropped) = (record::UNTHROTTLE as u8, dropped + 1);
        } else if header.kind == record::AUXTRACE {
            at += bytemuck::pod_read_unaligned::<u64>(&file[at + 8..at + 16]) as usize;
        }
        at += usize::from(header.size);
    }
    let changed = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&changed, file).unwrap();
    let mut command = ptslice();
    command
        .args(["decode", "--json"])
        .arg(changed.path())
        .arg("--kcore")
        .arg(capture.0.join("perf.data"));
    let report: Value = serde_json::from_str(&stdout_of(&mut command)).unwrap();
    assert!(dropped > 80 && windows(&report) == windows(&capture.decode(&[])));
}
