//! The analyses as another tool would call them, on the repository's fixtures.

use ptslice_analysis::call::{Invocation, Item};
use ptslice_analysis::{Recording, SourceSearch, Sources, why};
use ptslice_decoder::{Block, Class, Step, Verdict, Visitor, Window};
use std::path::Path;

fn fixture(name: &str) -> Recording {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures");
    Recording::open(&fixtures.join(name).with_extension("ptpack")).unwrap()
}

/// The workload opens a file that exists, and then one that doesn't.
#[test]
fn why_explains_a_failure_and_only_a_failure() {
    let recording = fixture("openat");
    let mut sources = Sources::new(&recording.trace, &SourceSearch::default()).unwrap();
    let mut explain =
        |id| why::explain(&recording.trace, &mut sources, &recording.call(id).unwrap()).unwrap();
    let (opened, missing) = (explain(1), explain(2));
    assert!(opened.origins.is_empty() && opened.doubt.is_none());
    let origin = &missing.origins[0];
    assert_eq!((origin.errno, &*origin.made.place.instruction), (2, "mov $-2,%rax"));
    assert_eq!(origin.made.callers[0].function, "__x64_sys_openat");
    assert!(recording.call(99).is_err());
}

#[derive(Default)]
struct AllSteps(Vec<(Window, Vec<Step>)>);

impl Visitor for AllSteps {
    fn window(&mut self, window: Window, steps: Option<Vec<Step>>) -> Verdict {
        self.0.push((window, steps.unwrap()));
        Verdict::Skip
    }

    fn wants_steps(&mut self, _id: u64) -> bool {
        true
    }
}

#[derive(Debug, PartialEq)]
enum Seen<'a> {
    Enter(&'a str),
    Block(&'a Block),
    Leave,
}

fn unfold<'a>(invocation: Invocation<'a>, seen: &mut Vec<Seen<'a>>) {
    seen.push(Seen::Enter(&invocation.subtree().function.name));
    for item in invocation.items() {
        match item {
            Item::Block(block, _) => seen.push(Seen::Block(block)),
            Item::Child(child) => unfold(child, seen),
            _ => unreachable!(),
        }
    }
    seen.push(Seen::Leave);
}

#[test]
fn a_call_tree_unfolds_to_the_steps_and_counts_of_its_window() {
    for recording in ["openat", "migrate"].map(fixture) {
        let mut all = AllSteps::default();
        recording.trace.decode(&recording.options, &mut all).unwrap();
        assert!(all.0.len() >= 4);
        for (window, steps) in &all.0[..4] {
            let expected = steps.iter().filter_map(|step| match step {
                Step::Enter { function, .. } => Some(Seen::Enter(&function.name)),
                Step::Block(block) => Some(Seen::Block(block)),
                Step::Leave => Some(Seen::Leave),
                _ => None,
            });
            let (call, mut seen) = (recording.call(window.id).unwrap(), Vec::new());
            call.roots().for_each(|root| unfold(root, &mut seen));
            assert!(seen.into_iter().eq(expected), "window {}", window.id);

            let counted =
                Class::ALL.iter().map(|&class| (class, window.instructions.of(class).unwrap()));
            assert_eq!(
                call.by_class(),
                counted.filter(|&(_, count)| count > 0).collect::<Vec<_>>()
            );
        }
    }
}
