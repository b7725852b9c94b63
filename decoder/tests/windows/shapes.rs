//! A shape follows which functions did the call's work, and not how often or how long.

use crate::scenario::{Mode, Scenario};

/// Each call runs some of `CALLEES` in a function of its own, as often as its count says.
const CALLEES: [&str; 6] = [
    "lookup_fast",
    "lookup_slow",
    "kmem_cache_free",
    "__slab_free",
    "try_to_wake_up",
    "lookup_fast.part.0",
];

fn call(s: &mut Scenario, counts: [usize; CALLEES.len()], result: i64) {
    s.enter_syscall("read");
    s.call("vfs_read", |s| {
        for (callee, count) in CALLEES.into_iter().zip(counts) {
            for round in 0..2 {
                s.branch(round < count);
                if round < count {
                    s.call(callee, |s| s.call(&format!("under_{callee}"), |s| s.work(2)));
                }
            }
        }
    });
    s.exit_syscall(result);
}

fn shapes(s: &Scenario) -> Vec<u64> {
    s.check().windows.iter().map(|window| window.shape.unwrap()).collect()
}

#[test]
fn repeats_allocators_wakeups_and_the_compilers_suffixes_do_not_change_a_shape() {
    let mut s = Scenario::new(Mode::Paused);
    call(&mut s, [1, 0, 0, 0, 0, 0], 0);
    call(&mut s, [2, 0, 0, 0, 0, 0], 7);
    call(&mut s, [1, 0, 1, 1, 0, 0], 0);
    call(&mut s, [1, 0, 0, 0, 1, 0], 0);
    call(&mut s, [0, 0, 0, 0, 0, 1], 0);
    let shapes = shapes(&s);
    assert_eq!(shapes, [shapes[0]; 5]);
}

#[test]
fn another_function_or_another_error_is_another_shape() {
    let mut s = Scenario::new(Mode::Paused);
    call(&mut s, [1, 0, 0, 0, 0, 0], 0);
    call(&mut s, [1, 1, 0, 0, 0, 0], 0);
    call(&mut s, [1, 0, 0, 0, 0, 0], -2);
    call(&mut s, [1, 0, 0, 0, 0, 0], -13);
    assert_eq!(std::collections::BTreeSet::from_iter(shapes(&s)).len(), 4);
}

#[test]
fn a_shape_holds_across_builds_interrupts_and_faults() {
    let mut plain = Scenario::new(Mode::Paused);
    plain.syscall("read", |s| s.call("vfs_read", |s| s.work(2)));
    let mut rebuilt = Scenario::with_text_at(Mode::CpuWide, 0xffff_ffff_9a60_0000);
    rebuilt.syscall("read", |s| {
        s.branch(true);
        s.timer_tick();
        s.call("vfs_read.isra.0", |s| s.page_fault(|s| s.call("do_anonymous_page", |s| s.work(9))));
    });
    assert_eq!(shapes(&plain), shapes(&rebuilt));
}
