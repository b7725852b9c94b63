//! Context switches and migrations: which thread a stretch of trace belongs to.

use crate::scenario::{FIRST_TID, Mode, Scenario};
use ptslice_decoder::Cause;
use ptslice_decoder::Class::{Fault, Irq, Own, Sched};

const SECOND_TID: u32 = FIRST_TID + 1;

#[test]
fn sched_is_the_frame_of_schedule_and_a_wakeup_is_own_work() {
    for mode in [Mode::Paused, Mode::CpuWide] {
        let mut s = Scenario::new(mode);
        s.syscall("read", |s| {
            s.call("try_to_wake_up", |s| s.work(5));
            s.call("schedule", |s| s.sleep(|_| {}));
        });
        let decoded = s.check();
        assert_eq!(decoded.counts(Own), [Some(11)]);
        assert_eq!(decoded.tree(&[Own]), ">__x64_sys_read(try_to_wake_up schedule)");
    }
}

#[test]
fn after_a_sleep_the_tracer_runs_until_finish_task_switch() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| s.sleep(|_| {}));
    let decoded = s.check();
    assert_eq!(decoded.tree(&[Sched]), "__schedule(pick_next_task finish_task_switch.isra.0)");
    assert_eq!(decoded.counts(Sched), [Some(13)]);
}

#[test]
fn a_fault_or_an_interrupt_goes_on_after_its_sleep() {
    for mode in [Mode::Paused, Mode::CpuWide] {
        let mut s = Scenario::new(mode);
        s.syscall("read", |s| {
            s.work(1);
            s.page_fault(|s| s.sleep(|_| {}));
            s.work(1);
            s.interrupt(Irq, "asm_sysvec_call_function", |s| s.sleep(|_| {}));
        });
        let decoded = s.check();
        assert_eq!([Own, Fault, Irq].map(|class| decoded.counts(class)[0]), [3, 4, 2].map(Some));
    }
}

/// The trace starts before the record of a switch in, and stops after that of a switch out.
#[test]
fn threads_that_take_turns_on_a_cpu_keep_their_own_instructions() {
    for mode in [Mode::Paused, Mode::CpuWide] {
        let mut s = Scenario::new(mode);
        s.enter_syscall("read");
        s.switch_out();
        s.switch_in(SECOND_TID, 0);
        s.enter_syscall("write");
        for (tid, length) in [(FIRST_TID, 3), (SECOND_TID, 20), (FIRST_TID, 4)] {
            s.switch_out();
            s.switch_in(tid, 0);
            s.work(length);
        }
        s.exit_syscall(1);
        s.switch_out();
        s.switch_in(SECOND_TID, 0);
        s.exit_syscall(2);
        assert_eq!(s.check().counts(Own), [10, 23].map(Some));
    }
}

#[test]
fn a_window_follows_its_thread_to_another_cpu_and_back() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| {
        for cpu in [1, 0, 1] {
            s.migrate_to(cpu);
            s.work(10);
        }
    });
    assert_eq!(s.check().counts(Own), [Some(34)]);
}

#[test]
fn two_threads_may_swap_cpus_inside_their_calls() {
    let mut s = Scenario::new(Mode::Paused);
    s.enter_syscall("read");
    s.switch_out();
    s.switch_in(SECOND_TID, 1);
    s.enter_syscall("write");
    s.switch_out();
    for (tid, cpu, length) in [(FIRST_TID, 1, 3), (SECOND_TID, 0, 20)] {
        s.switch_in(tid, cpu);
        s.work(length);
        s.exit_syscall(0);
        s.switch_out();
    }
    assert_eq!(s.check().counts(Own), [5, 22].map(Some));
}

#[test]
fn a_migration_outside_any_call_opens_no_window() {
    let mut s = Scenario::new(Mode::Paused);
    s.migrate_to(1);
    s.migrate_to(0);
    s.syscall("read", |s| s.work(1));
    let decoded = s.check();
    assert_eq!(decoded.counts(Own), [Some(2)]);
    assert_ne!(decoded.report.totals.outside_windows, 0);
}

#[test]
fn a_call_is_found_when_an_earlier_one_left_the_trace_on() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| s.migrate_to(1));
    s.migrate_to(0);
    s.syscall("write", |s| s.work(5));
    assert_eq!(s.check().counts(Own), [2, 6].map(Some));
}

#[test]
fn a_call_that_ends_on_a_paused_cpu_is_not_complete() {
    let mut s = Scenario::new(Mode::PausedWithoutMigrations);
    s.syscall("read", |s| {
        s.migrate_to(1);
        s.expect_problem(Cause::Untraced);
    });
    s.check();
}

#[test]
fn a_turn_on_a_paused_cpu_is_noticed_when_the_call_comes_back() {
    let mut s = Scenario::new(Mode::PausedWithoutMigrations);
    s.syscall("read", |s| {
        s.migrate_to(1);
        s.work(10);
        s.migrate_to(0);
        s.expect_problem(Cause::Untraced);
    });
    assert_eq!(s.check().counts(Own), [None]);
}

#[test]
fn a_trace_through_the_switch_has_one_frame_of_schedule() {
    let mut s = Scenario::new(Mode::CpuWide);
    s.syscall("read", |s| s.sleep(|_| {}));
    assert_eq!(
        s.check().tree(&[Sched]),
        "__schedule(pick_next_task __switch_to_asm finish_task_switch.isra.0)"
    );
}

#[test]
fn a_call_right_after_a_switch_needs_no_timing_packet() {
    for mode in [Mode::Paused, Mode::CpuWide] {
        let mut s = Scenario::new(mode);
        s.has_mtc = false;
        s.switch_out();
        s.switch_in(SECOND_TID, 1);
        s.syscall("read", |s| s.work(1));
        s.switch_out();
        s.switch_in(FIRST_TID, 1);
        s.syscall("write", |s| s.sleep(|_| {}));
        s.migrate_to(0);
        s.syscall("read", |s| s.work(1));
        assert_eq!(s.check().counts(Own), [2, 2, 2].map(Some));
    }
}

/// Its exit lies far beyond the records that are at hand when it starts.
#[test]
fn a_call_that_sleeps_through_many_others_gets_its_own_exit() {
    for mode in [Mode::Paused, Mode::CpuWide] {
        let mut s = Scenario::new(mode);
        for sleeper in [FIRST_TID, SECOND_TID] {
            s.enter_syscall("read");
            s.switch_out();
            s.switch_in(sleeper + 1, 0);
            (0..40).for_each(|_| s.syscall("write", |_| {}));
        }
        for (sleeper, result) in [(SECOND_TID, 7), (FIRST_TID, 9)] {
            s.switch_out();
            s.switch_in(sleeper, 1);
            s.work(2);
            s.exit_syscall(result);
            (0..20).for_each(|_| s.syscall("write", |_| {}));
        }
        let decoded = s.check();
        let reads = decoded.windows.iter().filter(|window| &*window.name == "read");
        assert_eq!(reads.map(|window| window.ret).collect::<Vec<_>>(), [Some(9), Some(7)]);
    }
}
