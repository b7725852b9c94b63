//! `show` with `--brief`, `--min` and `--merge`.

use crate::show::column;
use crate::support::{fixture, ptslice};
use crate::{covered, run, windows};
use std::collections::BTreeMap;
use std::io::Read;

/// The `self` column of a tree, summed by function.
fn self_by_function(tree: &str) -> BTreeMap<String, i64> {
    let mut rows = tree.lines().skip_while(|line| !line.contains("inclusive"));
    let heading = rows.next().unwrap();
    let (end, names) = (heading.find("self").unwrap() + 4, heading.find("function").unwrap());
    let mut sums = BTreeMap::new();
    for row in rows.take_while(|row| !row.is_empty()) {
        let Ok(count) = row[..end].rsplit(' ').next().unwrap().replace(',', "").parse::<i64>()
        else {
            continue;
        };
        let is_name = |word: &&str| word.starts_with(|c: char| c == '_' || c.is_alphabetic());
        let name = row[names..].split(' ').find(is_name).unwrap();
        *sums.entry(name.to_owned()).or_default() += count;
    }
    sums
}

fn sum(tree: &str, heading: &str) -> i64 {
    column(tree, heading).iter().sum()
}

#[test]
fn a_brief_tree_fits_two_screens_and_accounts_for_what_it_folds() {
    let trace = fixture("openat");
    let longest = windows(&trace).into_iter().max_by_key(covered).unwrap();
    let show = |flags: &str| run("show", &[&trace], &format!("-w {} {flags}", longest["id"]));
    let full = show("--full").exits(0).stdout;
    assert!(full.lines().count() > 80 && full == show("").stdout);

    let brief = show("--brief").exits(0).says("--function NAME, --min N% or --full").stdout;
    assert!(brief.lines().count() <= 80, "{brief}");
    assert_eq!(sum(&brief, "self") + sum(&brief, "folded"), covered(&longest));

    let whole = show("--min 0%").exits(0).stdout;
    assert_eq!(self_by_function(&whole), self_by_function(&show("--expand").stdout));
    let mut weighty = column(&whole, "inclusive");
    weighty.retain(|&inclusive| inclusive * 20 >= covered(&longest));
    assert_eq!(column(&show("--min 5").stdout, "inclusive"), weighty);
    show("--min many").exits(2).says("give a percentage");
}

#[test]
fn a_brief_tree_keeps_routine_helpers_closed() {
    let show = |flags: &str| run("show", &[&fixture("values")], &format!("-w 9 {flags}")).stdout;
    let brief = show("--brief");
    assert!(brief.contains("kmem_cache_alloc") && !brief.contains("memset_orig"), "{brief}");
    // By its size alone, what lies in them would have had a row.
    let least = *column(&brief, "inclusive").iter().min().unwrap();
    let share = 100.0 * (least + 1) as f64 / column(&brief, "inclusive")[0] as f64;
    assert!(show(&format!("--min {share}%")).contains("memset_orig"));
}

#[test]
fn a_merged_tree_is_the_sum_of_the_single_ones() {
    let trace = fixture("openat");
    for narrowing in ["", "--function path_openat"] {
        let mut expected = BTreeMap::new();
        for window in windows(&trace).iter().filter(|window| window["name"] == "openat") {
            let single =
                run("show", &[&trace], &format!("-w {} --expand {narrowing}", window["id"]));
            for (name, count) in self_by_function(&single.exits(0).stdout) {
                *expected.entry(name).or_default() += count;
            }
        }
        let merged = run("show", &[&trace], &format!("-s openat --merge {narrowing}")).exits(0);
        assert!(expected.len() > 20);
        assert_eq!(self_by_function(&merged.says("emulated").stdout), expected);
    }
    run("show", &[&trace], "--merge --function absent").exits(2).says("absent did not run");
    run("show", &[&trace], "--merge -s uname").exits(2).says("no complete window is selected");
}

#[test]
fn a_terminal_gets_the_brief_tree() {
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut show = ptslice();
    show.args(["show", "--no-pager", "-w", "longest"]).arg(fixture("openat"));
    let mut child = show.stdout(terminal.slave).spawn().unwrap();
    drop(show);
    let mut shown = Vec::new();
    // A terminal that its program has left ends in an error.
    std::fs::File::from(terminal.master).read_to_end(&mut shown).unwrap_err();
    assert!(child.wait().unwrap().success());
    assert!(String::from_utf8(shown).unwrap().contains("--min N% or --full"));
}
