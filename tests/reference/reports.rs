//! The shortcuts that make `decode`'s outputs quick, against the long way to the same answer.

use crate::support::{self, ptslice, stdout_of};
use ptslice_analysis::Recording;
use ptslice_analysis::parting::Partings;
use ptslice_analysis::select::Selection;
use ptslice_analysis::summary::Decoded;
use ptslice_decoder::{Block, Branch, Class};
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

/// An own branch, as `function+0x12`, and whether it was taken.
type Decision = (String, bool);

fn decision(block: &Block) -> Option<Decision> {
    let is_own_branch =
        block.class == Class::Own && !block.is_thunk && block.branch != Branch::None;
    is_own_branch.then(|| {
        (format!("{}+{:#x}", block.symbol.name, block.last - block.symbol_start), block.taken)
    })
}

fn parting<'a>(one: &'a [Decision], other: &[Decision]) -> &'a str {
    let alike = one.iter().zip(other).take_while(|(ours, theirs)| ours == theirs).count();
    match one.get(alike).zip(other.get(alike)) {
        Some((ours, theirs)) if ours.0 == theirs.0 => &ours.0,
        _ => &one[alike - 1].0,
    }
}

/// Some paths of each call, each with the call's most common one.
fn some_pairs(decoded: &Decoded) -> Vec<[u64; 2]> {
    let mut examples = BTreeMap::<_, Vec<_>>::new();
    for path in decoded.summary.paths().into_iter().filter(|path| path.own < 100_000) {
        examples.entry(&path.name).or_default().push(path.example);
    }
    let mut pairs = Vec::new();
    for all in examples.values() {
        pairs.extend(all[1..].iter().step_by(all.len() / 10 + 1).map(|&other| [all[0], other]));
    }
    pairs
}

#[test]
#[ignore = "needs ../shared"]
fn paths_part_where_their_whole_steps_do() {
    for name in ["bench-varied", "failing", "cyc"] {
        let mut recording = Recording::open(&support::capture(name).join("perf.data")).unwrap();
        let selection = Selection::new(&recording, Default::default()).unwrap();
        let pairs = some_pairs(&Decoded::of(&selection).unwrap());
        let (trace, options) = (&recording.trace, &recording.options);
        let is_at_hand = |&pair| trace.branches_from_difference(pair, 1, options).is_some();
        assert!(pairs.len() > 3 && pairs.iter().all(is_at_hand), "{name}");
        let right_after = Partings::between(&recording, &pairs).unwrap();

        let mut decisions = BTreeMap::<_, Vec<_>>::new();
        let replayed = recording.replay(pairs.as_flattened(), |window, steps| {
            decisions.insert(window.id, steps.blocks().filter_map(decision).collect());
            Ok(())
        });
        replayed.unwrap();
        // A decoding without caches leaves none.
        recording.options.caches = false;
        recording.call(pairs[0][0]).unwrap();
        let decoded_again = Partings::between(&recording, &pairs).unwrap();
        for pair @ [one, other] in pairs {
            let expected = Some(parting(&decisions[&one], &decisions[&other]));
            let found = [right_after.place(pair), decoded_again.place(pair)];
            assert_eq!(found, [expected; 2], "{name}: {pair:?}");
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn many_lines_are_the_same_on_any_threads_and_end_with_their_reader() {
    let lines = |threads| {
        let mut command = ptslice();
        command
            .args(["decode", "--jsonl", threads])
            .arg(support::capture("bench-windows").join("perf.data"));
        command
    };
    let on_one = stdout_of(&mut lines("-j1"));
    let windows = on_one.lines().filter(|line| line.starts_with(r#"{"type":"window""#)).count();
    let totals: serde_json::Value = serde_json::from_str(on_one.lines().last().unwrap()).unwrap();
    assert!(windows > 30_000 && totals["windows"] == windows, "{totals}");
    assert!(on_one == stdout_of(&mut lines("-j5")));

    let mut child = lines("-j5").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    assert_eq!(BufReader::new(child.stdout.take().unwrap()).lines().take(1000).count(), 1000);
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}
