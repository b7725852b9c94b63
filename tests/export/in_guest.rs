//! A program with debug information, known line counts, marks and hostile names, recorded in a guest.

use crate::browser::chromium::Chromium;
use crate::case::Case;
use crate::consumers;
use crate::support::{Guest, GuestRun, stdout_of, workload_with};
use std::process::Command;
use std::sync::LazyLock;

const SOURCE: &str = include_str!("../workloads/export_load.c");
/// The workload's names, with their escape codes spelled out.
const LEAF: &str = r"=1+1;</script><b>&x \u{1b}[31m 7";
const THREAD: &str = r"=2+2;<b>\u{1b}[2J";

static RUN: LazyLock<GuestRun> = LazyLock::new(|| {
    let built = workload_with("export_load", "export_load", &["-static", "-O0"]);
    let guest = Guest::new();
    std::fs::copy(built, guest.directory().join("load")).unwrap();
    guest.run("ptslice record --no-report -o load.data -f ./load:work --user -- ./load > marks")
});

fn case() -> Case {
    let marks = RUN.path("marks").display().to_string();
    Case::new(&RUN.path("load.data"), &["--clock", "monotonic", "--marks", &marks])
}

#[test]
#[ignore = "needs lcov"]
fn coverage_has_the_known_counts() {
    let case = case();
    let file = case.export("a.info", &[]);
    let coverage = std::fs::read_to_string(&file).unwrap();
    let record = coverage.split("SF:").find(|record| record.contains("export_load.c")).unwrap();
    let counts = SOURCE.lines().zip(1..).filter_map(|(text, line)| {
        Some((line, text.split("/* ").nth(1)?.strip_suffix(" */")?.parse::<u64>().ok()?))
    });
    let counts: Vec<_> = counts.collect();
    assert_eq!(counts.len(), 4);
    for (line, count) in &counts {
        assert!(record.contains(&format!("\nDA:{line},{count}\n")), "{line}: {record}");
    }
    let test = counts[2].0;
    assert!(record.contains(&format!("BRDA:{test},0,0,3\nBRDA:{test},0,1,0\n")), "{record}");
    assert!(record.contains(&format!("FNDA:21,{LEAF}\n")), "{record}");

    let mut genhtml = Command::new("genhtml");
    let said =
        stdout_of(genhtml.arg("--branch-coverage").arg(file).arg("-o").arg(case.path("html")));
    assert!(said.contains("(2 of 2 functions)") && said.contains("(3 of 4 branches)"), "{said}");
}

#[test]
#[ignore = "needs valgrind"]
fn callgrind_annotates_the_source() {
    let case = case();
    let file = case.export("a.callgrind", &[]);
    let (report, counts) = consumers::callgrind(&file, &[]);
    assert_eq!(counts["work"], case.functions()["work"]);
    assert_eq!(counts.values().sum::<u64>(), case.instructions());
    let line = |end: &str| report.lines().find(|line| line.ends_with(end)).expect(&report).trim();
    // Unoptimised, that is a load, an addition and a store.
    assert!(line("sink++; /* 21 */").starts_with("63 "), "{report}");
    assert!(line(&format!("{LEAF} (21x)")).starts_with(&format!("{} ", counts[LEAF])), "{report}");
    let (_, inclusive) = consumers::callgrind(&file, &["--inclusive=yes"]);
    let work = case.list("functions").iter().find(|row| row["name"] == "work").unwrap();
    assert_eq!(inclusive["work"], work["inclusive"]);
}

#[test]
#[ignore = "needs protoc"]
fn marks_stand_between_the_windows_on_the_program_s_clock() {
    let (case, marks) = (case(), RUN.read("marks"));
    for axis in ["time", "instructions"] {
        let file = case.export("a.pftrace", &["--axis", axis]);
        let slices = consumers::perfetto(&file);
        let of = |category| slices.iter().filter(|s| s.category == category).collect::<Vec<_>>();
        let (windows, shown) = (of("window"), of("mark"));
        assert_eq!((windows.len(), shown.len()), (3, 3));
        for (index, (time, label)) in marks.lines().filter_map(|l| l.split_once(' ')).enumerate() {
            let (mark, previous_end) = (shown[index], index.checked_sub(1).map(|i| windows[i].end));
            assert_eq!(mark.name, label);
            assert!((previous_end.unwrap_or(0)..=windows[index].start).contains(&mark.start));
            if axis == "time" {
                // A mark goes to perf's clock and back, and each way rounds.
                assert!(mark.start.abs_diff(time.replace('.', "").parse().unwrap()) <= 2);
                assert_eq!(windows[index].start, case.list("windows")[index]["start_ns"]);
            }
        }
    }
}

#[test]
#[ignore = "needs protoc and chromium"]
fn names_stay_text() {
    let case = case();
    for format in ["folded", "flamegraph", "callgrind", "lcov", "csv", "html"] {
        assert!(!case.text(format, &[]).contains('\x1b'), "{format}");
    }
    let leaf = LEAF.replace(';', ":").replace(' ', "_");
    assert!(case.text("folded", &[]).contains(&format!("work;{leaf} ")));
    assert_eq!(consumers::csv(&case.text("csv", &[]))[0]["comm"], format!("'{THREAD}"));
    let functions = consumers::csv(&case.text("csv", &["--rows", "functions"]));
    assert!(functions.iter().any(|row| row["name"] == format!("'{LEAF}")));
    let slices = consumers::perfetto(&case.export("a.pftrace", &[]));
    assert_eq!(slices.iter().filter(|s| s.name == LEAF.replace('\\', r"\\")).count(), 21);
    let function = format!("{LEAF} [load]");
    let mut browser = Chromium::shared();
    browser.open(&case.export("a.svg", &[]), "");
    assert!(browser.texts("text").iter().any(|text| text.starts_with(&function)));
    assert!(browser.texts("b").is_empty());
    browser.open(&case.export("a.html", &[]), "#w1");
    assert!(browser.text("#facts").contains(THREAD));
    assert!(browser.texts("#tree .name").contains(&function));
    assert!(browser.texts("#flame .frame").contains(&function));
    browser.click("#marks-label");
    assert!(browser.column("marks", "mark").contains(&"<b>before 2".into()));
    assert!(browser.texts(".grid b, #facts b, #flame b").is_empty());
}
