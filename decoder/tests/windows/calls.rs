//! Calls, returns, jumps and thunks.

use crate::scenario::{Mode, Scenario};
use ptslice_decoder::Class::{Irq, Own, Tracer};

#[test]
fn a_callee_inherits_its_callers_class_and_the_innermost_class_counts() {
    let mut s = Scenario::new(Mode::Paused);
    let lock = |s: &mut Scenario| s.call("_raw_spin_lock", |s| s.work(4));
    s.syscall("read", |s| {
        lock(s);
        s.call_as(Irq, "handle_softirqs", |s| {
            lock(s);
            s.call_as(Tracer, "__traceiter_softirq_entry", lock);
            lock(s);
        });
        lock(s);
    });
    let decoded = s.check();
    assert_eq!((decoded.counts(Own), decoded.counts(Irq)), (vec![Some(14)], vec![Some(14)]));
}

#[test]
fn a_return_pops_every_frame_down_to_the_call_that_it_matches() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| {
        s.enter("outer");
        s.enter_as(Tracer, "perf_trace_inner");
        s.drop_frame();
        s.ret();
        s.call("after", |s| s.work(1));
    });
    assert_eq!(s.check().tree(&[Own, Tracer]).matches("outer(perf_trace_inner) after").count(), 1);
}

#[test]
fn a_return_that_matches_no_call_pops_nothing() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| {
        s.call_as(Tracer, "perf_trace_event", |s| {
            s.call("callee", |s| {
                s.ret_into("never_called");
                s.work(3);
            });
        });
        s.work(2);
    });
    assert_eq!(s.check().counts(Own), [Some(4)]);
}

#[test]
fn a_recursive_function_returns_one_level_at_a_time() {
    fn descend(s: &mut Scenario, levels: u32) {
        s.call("descend", |s| {
            s.branch(levels > 0);
            if levels > 0 {
                descend(s, levels - 1);
                s.call("leaf", |s| s.work(1));
            }
        });
    }
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| descend(s, 2));
    assert_eq!(s.check().tree(&[Own]), ">__x64_sys_read(descend(descend(descend leaf) leaf))");
}

#[test]
fn a_tail_call_is_shown_and_returns_to_the_first_caller() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| {
        s.call("first", |s| s.jump("second"));
        s.call("third", |s| s.work(1));
    });
    assert_eq!(s.check().tree(&[Own]), ">__x64_sys_read(first(>second) third)");
}

#[test]
fn a_cold_part_is_still_its_function() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| {
        s.call("vfs_read", |s| {
            s.jump("vfs_read.cold");
            s.call("_printk", |s| s.work(1));
        });
    });
    assert_eq!(s.check().tree(&[Own]), ">__x64_sys_read(vfs_read(_printk))");
}

#[test]
fn a_retpoline_is_one_indirect_call() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| {
        s.enter_by_retpoline("pipe_read");
        s.work(2);
        s.ret();
        s.call("after", |_| {});
    });
    let decoded = s.check();
    assert_eq!(decoded.tree(&[Own]), ">__x64_sys_read(pipe_read after)");
    let branches = decoded.windows[0].branches.unwrap();
    assert_eq!((branches.calls, branches.indirect, branches.returns), (2, 1, 3));
}

#[test]
fn a_thunk_takes_the_class_of_its_user_and_is_no_frame() {
    for thunk in ["__x86_return_thunk", "its_return_thunk", "srso_alias_return_thunk"] {
        let mut s = Scenario::new(Mode::Paused);
        s.syscall("read", |s| {
            s.call("vfs_read", |s| s.jump(thunk));
            s.call_as(Tracer, "perf_trace_event", |s| s.jump(thunk));
            s.jump(thunk);
        });
        let decoded = s.check();
        assert_eq!(decoded.tree(&[Own]), ">__x64_sys_read(vfs_read)");
        assert_eq!(decoded.counts(Own), [Some(6)]);
    }
}

#[test]
fn branches_are_counted_in_own_work_and_faults_alone() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| {
        s.branch(true);
        s.branch(false);
        s.timer_tick();
        s.enter_indirectly("pipe_read");
        s.page_fault(|s| s.branch(true));
        s.ret();
    });
    let branches = s.check().windows[0].branches.unwrap();
    assert_eq!((branches.conditional, branches.taken), (3, 2));
    assert_eq!((branches.calls, branches.indirect, branches.returns), (2, 1, 3));
}

#[test]
fn the_profile_sums_each_function_over_the_windows() {
    let mut s = Scenario::new(Mode::Paused);
    for _ in 0..3 {
        s.syscall("read", |s| {
            s.call("vfs_read", |s| {
                s.call("copy", |s| s.work(9));
                s.timer_tick();
                s.call("copy", |s| s.work(9));
            });
        });
    }
    let functions = s.check().report.profile.functions();
    let rows: Vec<_> = functions
        .iter()
        .map(|row| (&row.function.name[..], row.calls, row.self_instructions, row.inclusive))
        .collect();
    assert_eq!(rows, [("copy", 6, 60, 60), ("vfs_read", 3, 9, 69), ("__x64_sys_read", 3, 6, 75)]);
}
