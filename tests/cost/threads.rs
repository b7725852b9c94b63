//! Many calls are priced in parts, one for each thread.

use crate::support::{capture, ptslice};

/// Its 1,197 calls of getdents64 have 28 M instructions, which is enough for five parts.
#[test]
#[ignore = "needs ../shared"]
fn ledgers_and_differences_are_the_same_on_any_number_of_threads() {
    let [varied, windows] =
        ["bench-varied", "bench-windows"].map(|name| capture(name).join("perf.data"));
    let cases = [
        ("cost --json -s getdents64", vec![&varied], 0),
        ("diff --json --top 99 -s openat,close", vec![&windows, &varied], 1),
    ];
    for (words, traces, status) in cases {
        let [one, five] = ["-j1", "-j5"].map(|threads| {
            ptslice().args(words.split(' ')).args(&traces).arg(threads).output().unwrap()
        });
        assert_eq!(one.status.code(), Some(status), "{words}");
        assert!(one.stdout.len() > 10_000 && one == five, "{words}");
    }
}
