//! The ledger against the numbers that tests/workloads/priced.c is written to have.

use crate::priced::{Priced, sums_by};
use crate::support::recording::assert_says;
use crate::support::{GuestRun, ptslice, stdout_of};
use ptslice_analysis::Recording;
use ptslice_analysis::cost::{self, Ledger};

/// In the order of the script.
const REQUESTS: &str = "nothing atomics fences serializing irqs_off popf indirect_calls \
    user_copies fault locks allocations code_lines";

fn window_of(request: &str) -> u64 {
    REQUESTS.split(' ').position(|name| name == request).unwrap() as u64 + 1
}

fn priced(run: &GuestRun, request: &str) -> Priced {
    run.step("known").ok();
    Priced::of(&run.path("known.data"), window_of(request), request)
}

/// How many more a request's whole window has than one that does nothing.
fn added(run: &GuestRun, request: &Priced, item: &str) -> u64 {
    request.total(item) - priced(run, "nothing").total(item)
}

pub fn instructions(run: &GuestRun) {
    let atomics = priced(run, "atomics");
    assert_eq!(atomics.by("kind", "atomics"), "lock inc 3, lock xadd 1, xchg 1");
    assert!(atomics.warns("lock prefixes"));
    let fences = priced(run, "fences");
    assert_eq!(fences.by("kind", "fences"), "lfence 1, mfence 1, sfence 1, smp_mb 1");
    assert_eq!(fences.by("kind", "atomics"), "smp_mb 1");
    assert_eq!(priced(run, "serializing").by("kind", "serializing"), "cpuid 1, invlpg 1");
}

pub fn interrupts_off(run: &GuestRun) {
    let lengths = |request: &Priced| -> Vec<u64> {
        request.places("irqs_off").map(|place| place["instructions"].as_u64().unwrap()).collect()
    };
    let (with_sti, with_popf) = (priced(run, "irqs_off"), priced(run, "popf"));
    assert_eq!(added(run, &with_sti, "irqs_off"), 2);
    assert!(matches!(lengths(&with_sti)[..], [202, 1..202]), "{:?}", lengths(&with_sti));
    assert_eq!(lengths(&with_popf), [8, 2]);
    assert!(with_popf.warns("popf") && !with_sti.warns("popf"));
}

pub fn indirect_calls(run: &GuestRun) {
    let request = priced(run, "indirect_calls");
    assert_eq!(added(run, &request, "indirect_calls"), 4);
    let of_callee =
        request.all_places("indirect_calls").filter(|place| place["object"] == "callee");
    assert_eq!(sums_by("kind", of_callee), "call 2, tail call 2");
}

pub fn user_copies(run: &GuestRun) {
    let request = priced(run, "user_copies");
    assert_eq!(request.by("kind", "user_copies"), "from user 1, inlined 1, to user 1");
    assert_eq!(added(run, &request, "user_copies"), 3);
}

/// The copy goes on after the fault, and the handler's locks are its own.
pub fn a_page_fault(run: &GuestRun) {
    let request = priced(run, "fault");
    assert_eq!(added(run, &request, "user_copies"), 1);
    assert_says(&sums_by("kind", request.all_places("irqs_off")), &["handler 1"]);
    assert_says(&sums_by("kind", request.all_places("serializing")), &["iret 1"]);
    assert_says(&sums_by("kind", request.all_places("allocations")), &["pages"]);
    assert_eq!(request.by("kind", "locks"), "");
}

pub fn locks(run: &GuestRun) {
    let request = priced(run, "locks");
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
    let request = priced(run, "allocations");
    assert_eq!(request.by("kind", "allocations"), "kmalloc 2, pages 1, vmalloc 1");
    assert_eq!(request.by("kind", "frees"), "kfree 2, pages 1, vfree 1");
    assert_eq!(["allocations", "frees"].map(|item| added(run, &request, item)), [4, 4]);
}

pub fn code(run: &GuestRun) {
    let request = priced(run, "code_lines");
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
