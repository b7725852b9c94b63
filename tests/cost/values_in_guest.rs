//! The items that need values, against the numbers that tests/workloads/priced.c is written to have.

use crate::priced::{Priced, sums_by};
use crate::support::recording::assert_says;
use crate::support::{ptslice, stdout_of, workload};
use crate::{json_of, patch_in_guest, rows};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use tempfile::TempDir;

const SCRIPT: &str = r#"/sbin/insmod build/priced.ko
    taskset -c 0 "$0" data_lines 1 named_locks 1 allocations 1 slab 1 publish 1
    taskset -c 1 "$0" consume 1 data_lines 1 nothing 1"#;

/// The test of diff-cover shares it, so the module has that test's patch.
pub fn recording() -> PathBuf {
    static DIRECTORY: LazyLock<TempDir> = LazyLock::new(|| {
        let directory = tempfile::Builder::new().prefix("ptslice-test").tempdir().unwrap();
        patch_in_guest::build_patched_module(directory.path());
        let flags = "record --vm --values --entry --cpus 2 --hang-timeout 900 --no-report -s ioctl -o o.data -- sh -ec";
        let mut record = ptslice();
        record.args(flags.split(' ')).arg(SCRIPT).arg(workload("priced_load"));
        stdout_of(record.current_dir(&directory));
        directory
    });
    DIRECTORY.path().join("o.data")
}

#[test]
fn each_data_line_counts_once_and_is_named_by_its_fields() {
    let request = Priced::of(&recording(), 1, "data_lines");
    let of_table = |item| {
        let places = request.places(item).filter(|place| place["holder"] != "the stack");
        places.map(|place| place["count"].as_u64().unwrap()).sum::<u64>()
    };
    assert_eq!(["data_lines_read", "data_lines_written"].map(of_table), [5, 3]);
    assert_says(&sums_by("holder", request.all_places("data_lines_written")), &["the stack"]);
    assert_says(&sums_by("object", request.all_places("data_lines_read")), &["file.f_op"]);
    assert_says(&sums_by("holder", request.all_places("data_lines_read")), &["struct file "]);
}

#[test]
fn locks_have_names() {
    let request = Priced::of(&recording(), 2, "named_locks");
    assert_eq!(request.by("object", "locks"), "rtnl_mutex 1");
    assert_says(&sums_by("object", request.all_places("locks")), &["files_struct.file_lock 2"]);
}

#[test]
fn the_bytes_are_those_that_were_asked_for() {
    let request = Priced::of(&recording(), 3, "allocations");
    assert_eq!(request.by("kind", "bytes_allocated"), "kmalloc 124, pages 8192, vmalloc 20000");
    assert_eq!(request.total("bytes_allocated"), 28_316);
    assert_eq!(Priced::of(&recording(), 4, "slab").by("kind", "bytes_allocated"), "slab 72");
}

#[test]
fn a_line_is_shared_if_one_cpu_wrote_it_and_another_touched_it() {
    let shared_by = |windows: &str, writer: &str| {
        let report = json_of(&format!("cost -w {windows}"), &recording());
        let mut lines = rows(&report, "shared_lines").to_vec();
        lines.retain(|lines| lines["written"]["function"] == writer);
        lines
    };
    let [mailbox] = &shared_by("5,6", "priced_publish")[..] else { panic!("one line is shared") };
    let (written, touched) = (&mailbox["written"], &mailbox["touched"]);
    assert!(written["cpu"] == 0, "{mailbox}");
    assert!(touched["function"] == "priced_consume" && touched["cpu"] == 1, "{mailbox}");
    assert!(shared_by("5", "priced_publish").is_empty());
    // The five that both CPUs only read are not among them.
    let table = shared_by("1,7", "priced_data_lines");
    assert_eq!(table.iter().map(|lines| lines["count"].as_u64().unwrap()).sum::<u64>(), 3);
    let text = stdout_of(ptslice().args(["cost", "-w", "5,6", "--top", "99"]).arg(recording()));
    assert_says(&text, &["that one CPU wrote and another touched", "priced_consume"]);
}

/// Call 5 writes one line. Call 2 takes a descriptor, and call 3 allocates many pages.
#[test]
fn both_kinds_of_diff_tell_whose_lines_were_added() {
    let trace = recording();
    for traces in [&[&trace][..], &[&trace, &trace]] {
        let diff = |windows: &str| {
            let mut diff = ptslice();
            diff.arg("diff").args(traces).args(windows.split(' '));
            diff.args(["--top", "99", "--fail-on", "data_lines_written"]).output().unwrap()
        };
        assert_eq!(
            ["-w 5 -w 3", "-w 3 -w 5"].map(|pair| diff(pair).status.code()),
            [1, 0].map(Some)
        );
        let text = String::from_utf8(diff("-w 5 -w 2").stdout).unwrap();
        let is_it = |line: &str| line.contains(" of struct files_struct written");
        assert!(text.lines().any(|line| line.starts_with("  +") && is_it(line)), "{text}");
    }
}

#[test]
fn with_the_entry_code_a_call_begins_and_ends_with_interrupts_off() {
    let report = json_of("cost -w 5 --include entry,dispatch", &recording());
    let sections = rows(&report, "places").iter().filter(|place| place["item"] == "irqs_off");
    let kinds = sums_by("kind", sections);
    assert!(kinds.starts_with("cli ") && kinds.ends_with(", syscall 1"), "{kinds}");
}

/// A copy of the recording whose log of values is cut short.
fn damaged_copy(directory: &Path) -> PathBuf {
    let copy = directory.join("damaged.data");
    stdout_of(std::process::Command::new("cp").arg("-r").arg(recording()).arg(&copy));
    let log = std::fs::File::options().write(true).open(copy.join(ptslice_perf::file::VALUES));
    log.unwrap().set_len(100).unwrap();
    copy
}

#[test]
fn without_its_values_a_window_has_the_same_other_items() {
    let directory = tempfile::tempdir().unwrap();
    let [whole, damaged] =
        [recording(), damaged_copy(directory.path())].map(|trace| json_of("cost", &trace));
    assert_says(&damaged["warnings"].to_string(), &["values"]);
    assert_eq!(rows(&damaged, "windows").len(), 8);
    for (whole, damaged) in rows(&whole, "windows").iter().zip(rows(&damaged, "windows")) {
        let mut expected = whole["cost"].clone();
        for item in ["data_lines_read", "data_lines_written", "bytes_allocated"] {
            assert!(expected[item].take().is_u64(), "{whole}");
        }
        assert_eq!(damaged["cost"], expected);
    }
}
