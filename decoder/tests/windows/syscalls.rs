//! Where a system call's window and its own work begin and end.

use crate::scenario::{FIRST_TID, Mode, Scenario};
use ptslice_decoder::Class::{Dispatch, Irq, Own};
use ptslice_decoder::{Cause, Cut};

#[test]
fn own_work_is_the_body_between_dispatch_and_the_tracer() {
    for mode in [Mode::Paused, Mode::CpuWide] {
        let mut s = Scenario::new(mode);
        s.syscall("read", |s| s.work(160));
        let decoded = s.check();
        assert_eq!(decoded.counts(Own), [Some(161)]);
        assert_eq!(decoded.tree(&[Dispatch, Own]), "do_syscall_64(x64_sys_call(>__x64_sys_read))");
    }
}

#[test]
fn no_part_has_a_fixed_length() {
    let mut s = Scenario::new(Mode::Paused);
    for (name, length) in [("read", 0), ("close", 70), ("mmap", 3)] {
        s.syscall(name, |s| s.work(length));
    }
    let decoded = s.check();
    assert_eq!(decoded.counts(Own), [1, 71, 4].map(Some));
    // x64_sys_call takes one branch more for each number.
    assert_eq!(decoded.counts(Dispatch), [11, 14, 20].map(Some));
}

#[test]
fn a_failure_is_an_errno() {
    let mut s = Scenario::new(Mode::Paused);
    s.enter_syscall("open");
    s.exit_syscall(-2);
    assert_eq!(s.check().windows[0].errno(), Some(2));
}

#[test]
fn a_body_that_another_body_calls_starts_no_window() {
    let mut s = Scenario::new(Mode::CpuWide);
    s.syscall("read", |s| {
        s.call("__x64_sys_write", |s| s.work(2));
        s.work(2);
    });
    assert_eq!(s.check().counts(Own), [Some(7)]);
}

#[test]
fn an_interrupt_after_the_body_is_not_dispatch() {
    let mut s = Scenario::new(Mode::Paused);
    s.enter_syscall("read");
    s.ret();
    s.timer_tick();
    s.exit_dispatch(0);
    assert_eq!(s.check().counts(Irq), [Some(8)]);
}

#[test]
fn a_call_whose_body_never_runs_has_no_own_count() {
    let mut s = Scenario::new(Mode::Paused);
    s.enter_dispatch("read");
    s.expect_problem(Cause::NoBody);
    s.branch(true);
    s.exit_dispatch(-38);
    s.syscall("read", |s| s.work(1));
    assert_eq!(s.check().counts(Own), [None, Some(2)]);
}

#[test]
fn a_call_that_ends_its_thread_has_no_return() {
    let mut s = Scenario::new(Mode::Paused);
    s.enter_syscall("exit");
    s.expect_problem(Cause::NoReturn);
    s.exit_thread();
    s.switch_in(FIRST_TID + 1, 0);
    s.syscall("read", |s| s.work(1));
    let window = &s.check().windows[0];
    assert_eq!((window.ret, window.end_ns), (None, None));
}

#[test]
fn calls_between_two_timing_packets_go_by_order() {
    let mut s = Scenario::new(Mode::CpuWide);
    for result in 0..50 {
        s.enter_syscall("read");
        s.branch(result % 2 == 1);
        s.work(result % 2);
        s.exit_syscall(result as i64);
    }
    assert_eq!(s.check().counts(Own), [Some(2), Some(3)].repeat(25));
}

#[test]
fn a_window_goes_on_through_psbs_that_other_threads_decode() {
    let mut s = Scenario::new(Mode::Paused);
    for _ in 0..2 {
        s.syscall("read", |s| {
            for _ in 0..4 {
                s.call("vfs_read", |s| {
                    s.branch(true);
                    s.insert_bytes(&[0; 100_000]);
                    s.work(1);
                    s.psb();
                });
            }
        });
    }
    assert_eq!(s.check().counts(Own), [Some(17); 2]);
}

#[test]
fn a_function_is_cut_from_its_first_instruction_to_its_return() {
    let mut s = Scenario::new(Mode::CpuWide);
    s.syscall("read", |s| {
        for is_long in [false, true] {
            s.call("vfs_read", |s| {
                s.branch(is_long);
                s.timer_tick();
                s.work(if is_long { 9 } else { 2 });
            });
        }
    });
    let decoded = s.decode(Cut::Function("vfs_read".into()));
    assert_eq!(decoded.counts(Own), [4, 11].map(Some));
    assert_eq!(decoded.counts(Irq), [Some(8); 2]);
}
