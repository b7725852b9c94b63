//! Calls of over ten million instructions, which would take gigabytes if each step were kept.

use super::RUN;
use crate::support::{PTSLICE, launcher};
use crate::{Run, covered, run, windows};

/// The limit leaves about 200 MB beside the program and the stack that it reserves.
fn in_little_memory(command: &str, flags: &str) -> Run {
    let mut limited = launcher("prlimit");
    limited.args(["--data=480000000", PTSLICE, command, "-j1"]).arg(RUN.path("long.data"));
    Run::of(limited.args(flags.split_whitespace()))
}

#[test]
fn the_tree_and_the_exports_have_the_windows_counts() {
    let all = windows(&RUN.path("long.data"));
    assert!(covered(&all[0]) > 10_000_000);
    let brief = in_little_memory("show", "-w 1 --brief").exits(0).stdout;
    assert_eq!(crate::show::column(&brief, "inclusive")[0], covered(&all[0]));
    let tree = in_little_memory("show", "-w 1 --depth 6").exits(0).stdout;
    assert_eq!(crate::show::column(&tree, "inclusive")[0], covered(&all[0]));
    in_little_memory("decode", "").exits(0).says("2 paths");
    in_little_memory("export", "--format html --detail 1000000000").exits(0);
    in_little_memory("export", "--format perfetto --detail 1000000000 -o /dev/null").exits(0);
}

#[test]
fn the_forks_add_up_to_the_difference_of_the_calls() {
    let all = windows(&RUN.path("long.data"));
    let diff = in_little_memory("diff", "-w 1 -w 2 --json").exits(1).json();
    assert!(diff["forks_left_out"].is_null());
    let growth = |pair: &serde_json::Value| pair[1].as_i64().unwrap() - pair[0].as_i64().unwrap();
    let sum = |list: &str, key: &str| {
        diff[list].as_array().unwrap().iter().map(|one| growth(&one[key])).sum::<i64>()
    };
    assert_eq!(sum("forks", "instructions"), covered(&all[1]) - covered(&all[0]));
    assert_eq!(sum("functions", "self"), covered(&all[1]) - covered(&all[0]));
}

#[test]
fn the_cause_is_that_of_a_short_call_and_is_not_called_certain() {
    let short = run("why", &[&RUN.path("short.data")], "-w 1 --json").exits(0).json();
    let long = in_little_memory("why", "-w 1 --json").exits(0).json();
    assert_eq!(short["errno"], "ENOMEM");
    assert!(short["made"].is_object(), "{short}");
    for key in ["errno", "made", "chain", "decision"] {
        assert_eq!(long[key], short[key], "{key}");
    }
    assert!(long["doubt"].as_str().unwrap().contains("only its last part"));
}
