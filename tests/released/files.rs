//! A recording and a pack that the released program made open whole.

use crate::support::{digest_of_addresses, ptslice, stdout_of};
use crate::{read, released};
use serde_json::Value;

const TRACES: [&str; 2] = ["recording", "recording.ptpack"];

/// How a window's instructions split into classes, and so its path, may be corrected. These may not.
const WINDOW_FACTS: &str = "/id /name /pid /tid /comm /cpu /args /arg_names /arg_strings /ret /errno \
                            /complete /problems /start_ns /end_ns /instructions/total";

#[test]
fn the_windows_are_those_that_the_released_program_found() {
    let said: Value = serde_json::from_str(&read("decode.json")).unwrap();
    for trace in TRACES {
        let report = stdout_of(ptslice().args(["decode", "--json"]).arg(released(trace)));
        let report: Value = serde_json::from_str(&report).unwrap();
        for key in ["schema", "emulated", "cpu", "kernel", "clock", "warnings", "gaps"] {
            assert_eq!(report[key], said[key], "{trace}: {key}");
        }
        for (key, total) in said["totals"].as_object().unwrap() {
            assert_eq!(&report["totals"][key], total, "{trace}: {key}");
        }
        for (index, window) in said["windows"].as_array().unwrap().iter().enumerate() {
            for fact in WINDOW_FACTS.split(' ') {
                let found = report["windows"][index].pointer(fact);
                assert_eq!(
                    found,
                    Some(window.pointer(fact).unwrap()),
                    "{trace}: {fact} of {window}"
                );
            }
        }
        assert_eq!(report["windows"][0]["instructions"]["own"], 161, "{trace}");
    }
}

#[test]
fn every_address_is_the_emulators() {
    for trace in TRACES {
        assert_eq!(digest_of_addresses(&released(trace)), read("recording.expected"), "{trace}");
    }
}

#[test]
fn the_views_name_the_kernels_and_the_modules_functions() {
    for trace in TRACES {
        let view = |words: &str| stdout_of(ptslice().args(words.split(' ')).arg(released(trace)));
        assert!(view("show -w 2").contains("shmem_rmdir"), "{trace}");
        assert!(view("show -w 2").contains("ovl_"), "{trace}");
        assert!(view("why -w 3").contains("ENOENT was made in"), "{trace}");
        assert!(view("export --format folded").contains("__x64_sys_nanosleep;"), "{trace}");
    }
}

#[test]
fn the_clock_samples_still_convert_its_times() {
    let notes = read("recording/ptslice.jsonl");
    let sample: Value = serde_json::from_str(notes.lines().last().unwrap()).unwrap();
    let offset = sample["perf"].as_i64().unwrap() - sample["monotonic"].as_i64().unwrap();
    for trace in TRACES {
        let [perf, monotonic] = ["perf", "monotonic"].map(|clock| {
            let flags = ["decode", "--json", "--clock", clock];
            let report = stdout_of(ptslice().args(flags).arg(released(trace)));
            let report: Value = serde_json::from_str(&report).unwrap();
            report["windows"][3]["end_ns"].as_i64().unwrap()
        });
        assert!((perf - monotonic).abs_diff(offset) < 100_000, "{trace}: {perf} {monotonic}");
    }
}
