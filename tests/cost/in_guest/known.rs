//! The ledger against the numbers that tests/workloads/priced.c is written to have.

use crate::support::recording::assert_says;
use crate::support::{GuestRun, ptslice, stdout_of};
use crate::{json_of, rows};
use ptslice_analysis::Recording;
use ptslice_analysis::cost::{self, Ledger};
use serde_json::Value;
use std::collections::BTreeMap;

/// In the order of the script.
const REQUESTS: &str = "nothing atomics fences serializing irqs_off popf indirect_calls \
    user_copies fault locks allocations code_lines data_lines";

/// The ledger of one request.
pub struct Priced {
    function: String,
    pub report: Value,
}

pub fn window_of(request: &str) -> u64 {
    REQUESTS.split(' ').position(|name| name == request).unwrap() as u64 + 1
}

impl Priced {
    pub fn of(run: &GuestRun, request: &str) -> Self {
        run.step("known").ok();
        let report = json_of(&format!("cost -w {}", window_of(request)), &run.path("known.data"));
        Self { function: format!("priced_{request}"), report }
    }

    pub fn total(&self, item: &str) -> u64 {
        self.report["windows"][0]["cost"][item].as_u64().unwrap()
    }

    /// In any function.
    pub fn all_places(&self, item: &str) -> impl Iterator<Item = &Value> {
        rows(&self.report, "places").iter().filter(move |place| place["item"] == item)
    }

    /// In the request's function.
    pub fn places(&self, item: &str) -> impl Iterator<Item = &Value> {
        self.all_places(item).filter(|place| place["function"] == *self.function)
    }

    /// `kind 2, other kind 1`, for the request's function.
    pub fn by(&self, key: &str, item: &str) -> String {
        sums_by(key, self.places(item))
    }

    fn warns(&self, part: &str) -> bool {
        self.report["warnings"].to_string().contains(part)
    }
}

fn sums_by<'a>(key: &str, places: impl Iterator<Item = &'a Value>) -> String {
    let mut sums = BTreeMap::<_, u64>::new();
    for place in places {
        *sums.entry(place[key].as_str().unwrap_or("?")).or_default() +=
            place["count"].as_u64().unwrap();
    }
    sums.iter().map(|(name, sum)| format!("{name} {sum}")).collect::<Vec<_>>().join(", ")
}

/// How many more a request's whole window has than one that does nothing.
fn added(run: &GuestRun, request: &Priced, item: &str) -> u64 {
    request.total(item) - Priced::of(run, "nothing").total(item)
}

pub fn instructions(run: &GuestRun) {
    let atomics = Priced::of(run, "atomics");
    assert_eq!(atomics.by("kind", "atomics"), "lock inc 3, lock xadd 1, xchg 1");
    assert!(atomics.warns("lock prefixes"));
    let fences = Priced::of(run, "fences");
    assert_eq!(fences.by("kind", "fences"), "lfence 1, mfence 1, sfence 1, smp_mb 1");
    assert_eq!(fences.by("kind", "atomics"), "smp_mb 1");
    assert_eq!(Priced::of(run, "serializing").by("kind", "serializing"), "cpuid 1, invlpg 1");
}

pub fn interrupts_off(run: &GuestRun) {
    let lengths = |request: &Priced| -> Vec<u64> {
        request.places("irqs_off").map(|place| place["instructions"].as_u64().unwrap()).collect()
    };
    let (with_sti, with_popf) = (Priced::of(run, "irqs_off"), Priced::of(run, "popf"));
    assert_eq!(added(run, &with_sti, "irqs_off"), 2);
    assert!(matches!(lengths(&with_sti)[..], [202, 1..202]), "{:?}", lengths(&with_sti));
    assert_eq!(lengths(&with_popf), [8, 2]);
    assert!(with_popf.warns("popf") && !with_sti.warns("popf"));
}

pub fn indirect_calls(run: &GuestRun) {
    let request = Priced::of(run, "indirect_calls");
    assert_eq!(added(run, &request, "indirect_calls"), 4);
    let of_callee =
        request.all_places("indirect_calls").filter(|place| place["object"] == "callee");
    assert_eq!(sums_by("kind", of_callee), "call 2, tail call 2");
}

pub fn user_copies(run: &GuestRun) {
    let request = Priced::of(run, "user_copies");
    assert_eq!(request.by("kind", "user_copies"), "from user 1, inlined 1, to user 1");
    assert_eq!(added(run, &request, "user_copies"), 3);
}

/// The copy goes on after the fault, and the handler's locks are its own.
pub fn a_page_fault(run: &GuestRun) {
    let request = Priced::of(run, "fault");
    assert_eq!(added(run, &request, "user_copies"), 1);
    assert_says(&sums_by("kind", request.all_places("irqs_off")), &["handler 1"]);
    assert_says(&sums_by("kind", request.all_places("serializing")), &["iret 1"]);
    assert_says(&sums_by("kind", request.all_places("allocations")), &["pages"]);
    assert_eq!(request.by("kind", "locks"), "");
}

pub fn locks(run: &GuestRun) {
    let request = Priced::of(run, "locks");
    let kinds = "mutex 1, rwlock read 1, rwsem write 1, spinlock 2, spinlock (try) 1";
    assert_eq!(request.by("kind", "locks"), kinds);
    let mut cost = ptslice();
    cost.args(["cost", "--only", "locks", "--debug-dir", ".", "known.data"])
        .current_dir(run.path(""));
    let source = include_str!("../../workloads/priced.c");
    let line = source.lines().position(|line| line.contains("mutex_lock(big_mutex)")).unwrap() + 1;
    let text = stdout_of(&mut cost);
    let is_it = |row: &str| row.contains("mutex") && row.ends_with(&format!("priced.c:{line}"));
    assert!(text.lines().any(is_it), "{text}");
}

pub fn allocations(run: &GuestRun) {
    let request = Priced::of(run, "allocations");
    assert_eq!(request.by("kind", "allocations"), "kmalloc 2, pages 1, vmalloc 1");
    assert_eq!(request.by("kind", "frees"), "kfree 2, pages 1, vfree 1");
    assert_eq!(["allocations", "frees"].map(|item| added(run, &request, item)), [4, 4]);
}

pub fn code(run: &GuestRun) {
    let request = Priced::of(run, "code_lines");
    assert_eq!(request.by("kind", "code_lines"), "? 12");
    assert_eq!(request.by("holder", "code_pages"), "priced 3");
}

pub fn comparison(run: &GuestRun) {
    let recording = Recording::open(&run.path("known.data")).unwrap();
    let mut ledgers = Vec::<Ledger>::new();
    let keep = |_, ledger| {
        ledgers.push(ledger);
        Ok(())
    };
    cost::each(&recording, &["atomics", "fences"].map(window_of), keep).unwrap();
    let changes = cost::compare([&ledgers[0], &ledgers[1]]);
    let found = |phrase| changes.iter().find(|change| change.to_string() == phrase).expect(phrase);
    assert!(found("-5 atomics in priced_atomics [priced]").site.is_none());
    assert!(matches!(found("+1 atomic in priced_fences [priced]").site, Some((1, _))));
}
