//! The views on one very long call, each beside the decoding of the same recording.

use crate::measure::{best_of, peak_heap, ptslice};
use crate::support::{stdout_of, workload};
use std::path::Path;

/// Each page that is populated takes about 4,000 instructions.
const PAGES: &str = "51200";

const VIEWS: [&str; 7] = [
    "decode",
    "show -w 1 --depth 6",
    "show -w 1",
    "why -w 1",
    "diff -w 1 -w 2",
    "export --format folded",
    "export --format html --detail 1000000000",
];

pub fn run(scratch: &Path) {
    let (program, recording) = (workload("populate"), scratch.join("big.data"));
    let record = ["record", "--vm", "--no-report", "-s", "madvise", "--where", "arg3 == 23", "-o"];
    stdout_of(ptslice(&record, &recording).arg("--").arg(&program).arg(PAGES));

    let on_one_thread = |view: &str| {
        let words: Vec<_> = view.split(' ').chain(["-j1"]).collect();
        ptslice(&words, &recording)
    };
    let report: serde_json::Value =
        serde_json::from_str(&stdout_of(&mut on_one_thread("decode --json"))).unwrap();
    let instructions = report["windows"][0]["instructions"]["total"].as_u64().unwrap();
    println!(
        "| on two calls of {} M instructions | time | against `decode --json` | heap |",
        instructions / 1_000_000
    );
    println!("|---|--:|--:|--:|");
    for view in VIEWS {
        let [time, decode] = best_of(3, [on_one_thread(view), on_one_thread("decode --json")]);
        let (ratio, heap) = (time.div_duration_f64(decode), peak_heap(on_one_thread(view)));
        println!("| `{view}` | {} ms | {ratio:.1}x | {heap} MB |", time.as_millis());
    }
}
