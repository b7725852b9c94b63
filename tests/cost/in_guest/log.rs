//! The ledger against the emulator's log of what ran, as objdump reads it.

use crate::support::recording::assert_says;
use crate::support::{GuestRun, extent_of, stdout_of};
use crate::{json_of, rows};
use ptslice_decoder::{Search, Trace, View};
use rustc_hash::FxHashMap;
use serde_json::Value;
use std::collections::BTreeSet;
use std::process::Command;

struct Instruction {
    text: String,
    length: u64,
}

/// Each gets a slot that ends in enough NOPs for objdump to find the next.
fn disassemble(run: &GuestRun, addresses: &BTreeSet<u64>) -> FxHashMap<u64, Instruction> {
    const SLOT: usize = 32;
    let trace = Trace::open(&run.path("broad.data"), &Search::default()).unwrap();
    let mut slots = Vec::new();
    for &address in addresses {
        slots.extend(trace.code(View::default(), address, 15));
        slots.resize(slots.len().next_multiple_of(SLOT), 0x90);
    }
    assert_eq!(slots.len(), addresses.len() * SLOT);
    std::fs::write(run.path("slots"), slots).unwrap();
    let mut objdump = Command::new("objdump");
    objdump.args(["-Dz", "-bbinary", "-mi386:x86-64", "--insn-width=16"]).arg(run.path("slots"));
    let listing = stdout_of(&mut objdump);
    let firsts = listing.lines().filter_map(|line| {
        let (offset, rest) = line.split_once(":\t")?;
        let (bytes, text) = rest.split_once('\t')?;
        let is_first = usize::from_str_radix(offset.trim(), 16).ok()? % SLOT == 0;
        let length = bytes.split_whitespace().count() as u64;
        is_first.then(|| Instruction { text: text.into(), length })
    });
    let instructions: FxHashMap<_, _> = addresses.iter().copied().zip(firsts).collect();
    assert_eq!(instructions.len(), addresses.len());
    instructions
}

fn is_atomic(text: &str) -> bool {
    text.starts_with("lock") || text.starts_with("xchg") && text.contains(['(', ':'])
}

fn is_fence(text: &str) -> bool {
    text.contains("fence") || text.starts_with("lock addl $0x0,") && text.ends_with("(%rsp)")
}

fn is_serializing(text: &str) -> bool {
    let mut words = text.split([' ', ',']).filter(|word| !word.is_empty());
    let named = ["cpuid", "iretq", "wrmsr", "invlpg", "invpcid", "lldt", "ltr", "lgdt", "lidt"];
    match (words.next().unwrap(), words.next_back().unwrap_or_default()) {
        ("mov", target) => target.starts_with("%cr") || target.starts_with("%db"),
        (name, _) => named.contains(&name),
    }
}

fn count_of(places: &[Value], item: &str, kind: &str) -> u64 {
    let fitting = places.iter().filter(|place| place["item"] == item && place["kind"] == kind);
    fitting.map(|place| place["count"].as_u64().unwrap()).sum()
}

/// The workload has one thread, so the log's stretches go to the windows by their times.
pub fn every_window_has_what_the_emulator_ran(run: &GuestRun) {
    let (path, log) = (run.path("broad.data"), run.log_of("broad"));
    let code = disassemble(run, &log.addresses().into_iter().collect());
    let times = json_of("decode --clock tsc", &path);
    let report = json_of("cost --include all", &path);
    let (mut in_windows, mut compared) = (Vec::new(), Vec::new());
    for (window, priced) in rows(&times, "windows").iter().zip(rows(&report, "windows")) {
        if window["complete"] == false {
            continue;
        }
        let [start, end] = ["start_ns", "end_ns"].map(|key| window[key].as_u64().unwrap());
        let during =
            log.0.iter().filter(|stretch| stretch.tsc < end && stretch.end_tsc > Some(start));
        let ran: Vec<u64> = during.flat_map(|stretch| &stretch.addresses).copied().collect();
        // A stretch may also hold some of the tracer that lies outside every window.
        if window["instructions"]["total"] != ran.len() {
            continue;
        }
        let count = |test: fn(&str) -> bool| ran.iter().filter(|at| test(&code[at].text)).count();
        let distinct = |size: u64| {
            let ends = ran.iter().flat_map(|&at| [at / size, (at + code[&at].length - 1) / size]);
            ends.collect::<BTreeSet<_>>().len()
        };
        for (item, expected) in [
            ("atomics", count(is_atomic)),
            ("fences", count(is_fence)),
            ("serializing", count(is_serializing)),
            ("user_copies", count(|text| text.starts_with("stac"))),
            ("code_lines", distinct(64)),
            ("code_pages", distinct(4096)),
        ] {
            assert_eq!(priced["cost"][item], expected, "{item} of {window}");
        }
        in_windows.extend(ran);
        compared.push(window["id"].to_string());
    }
    assert!(compared.len() > rows(&report, "windows").len() / 2, "{}", times["totals"]);

    let entries = ["down_write", "down_write_killable"].map(|name| extent_of(&path, name).start);
    let entered = in_windows.iter().filter(|address| entries.contains(address)).count() as u64;
    assert!(entered > 0);
    let report = json_of(&format!("cost --include all -w {}", compared.join(",")), &path);
    assert_eq!(count_of(rows(&report, "places"), "locks", "rwsem write"), entered);
}

/// exit_group never returns.
pub fn an_incomplete_window_is_priced_only_on_demand(run: &GuestRun) {
    let exit_of = |report: &Value| rows(report, "windows").last().unwrap().clone();
    let exact = json_of("cost", &run.path("broad.data"));
    assert_eq!(exit_of(&exact)["complete"], false, "{}", exit_of(&exact));
    assert!(exit_of(&exact)["cost"].as_object().unwrap().values().all(Value::is_null));
    assert_says(&exact["warnings"].to_string(), &["not priced"]);
    let partial = json_of("cost --incomplete", &run.path("broad.data"));
    assert!(exit_of(&partial)["cost"]["atomics"].as_u64().unwrap() > 0);
    assert_says(&partial["warnings"].to_string(), &["not exact"]);
}
