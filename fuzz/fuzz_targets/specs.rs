#![no_main]

use ptslice_decoder::{records, syscall};
use ptslice_live::linux::pmu::Pmu;
use ptslice_live::{record, stat};
use std::sync::LazyLock;

static PMUS: LazyLock<[Pmu; 1]> =
    LazyLock::new(|| [Pmu::at(concat!(env!("CARGO_MANIFEST_DIR"), "/pmu/cpu").as_ref()).unwrap()]);

/// Terms are names of files in the PMU's directory, and a tracepoint is looked up in the machine's tracefs.
fn stays_in_the_fake_pmu(events: &str) -> bool {
    let is_modifier = |rest: &str| rest.chars().take_while(|&c| c != ',').all(|c| "uk".contains(c));
    // What follows a group is appended to its members, and could make a modifier a name.
    let has_group = events.contains('{');
    !events.contains("..") && events.split(':').skip(1).all(|rest| !has_group && is_modifier(rest))
}

libfuzzer_sys::fuzz_target!(init: ptslice_fuzz::seed("specs"), |text: &str| {
    let _ = (text.parse::<record::Spec>(), text.parse::<record::Function>());
    let _ = (syscall::Syscall::parse(text), syscall::parse_errno(text));
    let _ = ptslice_clock::duration::parse_duration(text);
    for format in records::events(&ptslice_fuzz::UNAME).filter_map(|(_, _, format)| format) {
        let _ = record::translate_condition(text, format);
    }
    if stays_in_the_fake_pmu(text) {
        let _ = stat::parse_events(text, &*PMUS);
    }
});
