use crate::support::fixture;
use crate::{capture, covered, run, windows};
use serde_json::json;
use std::path::Path;

#[test]
fn the_forks_account_for_the_whole_difference() {
    assert_forks_add_up(&fixture("openat"));
    assert_forks_add_up(&fixture("migrate"));
}

#[test]
#[ignore = "needs ../shared"]
fn the_forks_account_for_the_difference_between_unlike_calls() {
    assert_forks_add_up(&capture("failing"));
}

fn assert_forks_add_up(trace: &Path) {
    for pair in windows(trace).windows(2).step_by(2).take(16) {
        let diff =
            run("diff", &[trace], &format!("-w {} -w {} --json", pair[0]["id"], pair[1]["id"]));
        let forks = diff.json()["forks"].as_array().unwrap().clone();
        let side = |side: usize| {
            forks.iter().map(|f| f["instructions"][side].as_i64().unwrap()).sum::<i64>()
        };
        assert_eq!(side(1) - side(0), covered(&pair[1]) - covered(&pair[0]), "{pair:?}");
        assert!(pair[0]["path"] == pair[1]["path"] || !forks.is_empty());
        diff.exits(i32::from(!forks.is_empty()));
    }
}

#[test]
#[ignore = "needs ../shared"]
fn interrupts_make_no_fork() {
    let trace = capture("openat");
    let diff = run("diff", &[&trace], "-w 1 -w 2 --json --include all").exits(1).json();
    assert!(!diff["forks"].to_string().contains("sysvec"));
    let diff = run("diff", &[&trace], "-w 1 -w 2 --json").exits(1).json();
    let functions: Vec<_> =
        diff["forks"].as_array().unwrap().iter().map(|fork| &fork["function"]).collect();
    // The paths differ in length and in their number of parts; then one is in the cache.
    assert_eq!(
        functions[..4],
        ["strncpy_from_user", "link_path_walk", "__d_lookup_rcu", "lookup_fast"]
    );
    assert!(diff["gained"].as_array().unwrap().contains(&json!("do_dentry_open")));
    assert!(diff["lost"].as_array().unwrap().contains(&json!("step_into_slowpath")));
    // The first of these calls was hit by a timer tick.
    run("diff", &[&capture("uname-x20")], "-w 1 -w 2").exits(0).says("no difference");
}

#[test]
#[ignore = "needs ../shared"]
fn mitigations_are_a_change_and_kaslr_is_none() {
    let [plain, fast, moved] = ["uname-x20", "uname-x20-nomitig", "uname-x20-kaslr"].map(capture);
    run("diff", &[&plain, &fast], "").exits(1).says("own 161 → 158");
    assert_eq!(
        run("diff", &[&plain, &fast], "--json").exits(1).json()["syscalls"][0]["own"],
        json!([161, 158])
    );
    run("diff", &[&plain, &moved], "").exits(0).says("no change");
    run("diff", &[&plain, &fast], "--fail-over 0%").exits(0);
    run("diff", &[&fast, &plain], "--fail-over 1.8%").exits(1);
    run("diff", &[&fast, &plain], "--fail-over 1.9%").exits(0);
}

#[test]
fn a_gate_skips_what_it_cannot_compare() {
    let [uname, openat] = ["uname", "openat"].map(fixture);
    run("diff", &[&openat, &openat], "--fail-over 0").exits(0);
    run("diff", &[&openat, &openat], "-w 1 -w 2").exits(1).says("the result went from");
    run("diff", &[&uname, &openat], "").exits(2).says("no complete call in common");
    run("diff", &[&uname, &openat], "--fail-over 5%").exits(125);
    run("diff", &[&uname, "missing.data".as_ref()], "--fail-over 5%")
        .exits(125)
        .says("missing.data");
    run("diff", &[&uname, &uname], "--fail-over lots").exits(2);
    run("diff", &[&uname], "--fail-over 5%").exits(2).says("name two calls");
    run("diff", &[&uname], "-w 1").exits(2).says("no other complete call");
}
