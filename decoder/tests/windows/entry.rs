//! With `--entry`, a window reaches from SYSCALL to SYSRET.

use crate::scenario::{Mode, Scenario};
use ptslice_decoder::Cause;
use ptslice_decoder::Class::{Entry, Own, Sched};

type Detour = fn(&mut Scenario);

const STRAIGHT: Option<Detour> = None;

fn maybe(s: &mut Scenario, function: &str, detour: Option<Detour>) {
    s.branch(detour.is_some());
    if let Some(detour) = detour {
        s.call_as(Entry, function, detour);
    }
}

/// A recorded call that may pass a filter on the way in, and do work on the way out.
fn read(s: &mut Scenario, filter: Option<Detour>, on_the_way_out: Option<Detour>) {
    s.reach_dispatcher();
    s.branch(false);
    s.trace_entry("read", |s| maybe(s, "__secure_computing", filter));
    s.call_as(Own, "__x64_sys_read", |s| s.work(6));
    s.trace_exit(0);
    maybe(s, "exit_to_user_mode_loop", on_the_way_out);
    s.leave_dispatcher();
}

/// A call that isn't recorded. It may end before it has a body, as one that seccomp denies does.
fn other_call(s: &mut Scenario, body: Option<Detour>) {
    s.reach_dispatcher();
    s.branch(true);
    maybe(s, "__x64_sys_getpid", body);
    s.leave_dispatcher();
}

#[test]
fn entry_code_filters_and_the_work_on_the_way_out_are_entry() {
    let mut s = Scenario::new(Mode::WithEntry);
    read(&mut s, STRAIGHT, STRAIGHT);
    read(&mut s, Some(|s| s.work(10)), STRAIGHT);
    read(&mut s, STRAIGHT, Some(|s| s.call("task_work_run", |s| s.work(20))));
    let decoded = s.check();
    assert_eq!(decoded.counts(Entry), [Some(4), Some(4 + 11), Some(4 + 23)]);
    assert_eq!(decoded.counts(Own), [Some(7); 3]);
}

#[test]
fn other_calls_are_in_no_window() {
    let mut s = Scenario::new(Mode::WithEntry);
    for _ in 0..2 {
        other_call(&mut s, Some(|s| s.sleep(|_| {})));
        other_call(&mut s, None);
        read(&mut s, STRAIGHT, STRAIGHT);
    }
    other_call(&mut s, None);
    assert_eq!(s.check().counts(Entry), [Some(4); 2]);
}

#[test]
fn a_thread_may_sleep_or_move_before_the_entry_sample_and_after_the_exit_sample() {
    let mut s = Scenario::new(Mode::WithEntry);
    read(&mut s, Some(|s| s.migrate_to(1)), Some(|s| s.migrate_to(0)));
    assert!(s.check().counts(Sched)[0] > Some(0));
}

#[test]
fn a_gap_on_the_way_in_or_out_makes_a_window_incomplete() {
    let mut s = Scenario::new(Mode::WithEntry);
    let lose_the_way: Detour = |s| s.overflow(|s| s.branch(true));
    s.reach_dispatcher();
    s.branch(false);
    s.trace_entry("read", |s| maybe(s, "__secure_computing", Some(lose_the_way)));
    s.expect_problem(Cause::Untraced);
    s.call_as(Own, "__x64_sys_read", |s| s.work(6));
    s.trace_exit(0);
    maybe(&mut s, "exit_to_user_mode_loop", STRAIGHT);
    s.leave_dispatcher();

    let lose_the_way_out: Detour = |s| {
        s.overflow(|s| s.branch(true));
        s.expect_problem(Cause::Overflow);
    };
    read(&mut s, STRAIGHT, Some(lose_the_way_out));
    read(&mut s, STRAIGHT, STRAIGHT);
    s.check();
}

#[test]
fn a_call_that_ends_its_thread_on_the_way_out_is_incomplete() {
    let mut s = Scenario::new(Mode::WithEntry);
    s.enter_syscall("read");
    s.ret();
    s.trace_exit(0);
    s.expect_problem(Cause::NoReturn);
    s.exit_thread();
    s.check();
}
