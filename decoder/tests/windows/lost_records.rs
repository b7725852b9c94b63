//! Lost records spoil the calls that they can have belonged to, and no others.

use crate::scenario::{FIRST_FOREIGN_TID, FIRST_TID, Mode, Scenario};
use ptslice_decoder::{Cause, Class, Cut, Window};

/// A thread on the second CPU makes a call whose samples are lost.
fn lose_on_second_cpu(s: &mut Scenario) {
    s.on_second_cpu(FIRST_TID + 1, |s| s.with_lost_records(|s| s.syscall("write", |s| s.work(1))));
}

fn causes(window: &Window) -> Vec<Cause> {
    window.problems.iter().map(|problem| problem.cause).collect()
}

#[test]
fn a_call_that_runs_on_another_cpu_is_not_touched() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", lose_on_second_cpu);
    assert_eq!(causes(&s.decode(Cut::Triggers).windows[0]), []);
}

#[test]
fn a_call_that_seems_to_sleep_may_have_run_there() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| s.sleep(lose_on_second_cpu));
    assert_eq!(causes(&s.decode(Cut::Triggers).windows[0]), [Cause::Lost]);
}

/// The LOST record comes only after the thread's next sample, which is on another CPU.
#[test]
fn a_loss_covers_the_time_since_the_last_record_that_was_kept() {
    let mut s = Scenario::new(Mode::Paused);
    s.enter_syscall("read");
    s.drop_records(|s| {
        s.branch(false);
        s.exit_syscall(1);
        s.enter_syscall("read");
        s.branch(true);
        s.switch_out();
    });
    s.switch_in(FIRST_TID, 1);
    s.exit_syscall(2);
    s.switch_out();
    s.drop_records(|s| s.switch_in(FIRST_TID, 0));
    s.with_lost_records(|_| {});
    s.timing_packet();
    s.syscall("write", |s| s.work(1));
    let windows = s.decode(Cut::Triggers).windows;
    assert_eq!((windows[0].ret, causes(&windows[0])), (None, vec![Cause::Lost]));
    assert_eq!((causes(&windows[1]), windows[1].instructions.of(Class::Own)), (vec![], Some(2)));
}

#[test]
fn a_ring_that_is_full_to_the_end_gives_lost_and_not_truncated() {
    for report_loss in
        [|s: &mut Scenario| s.with_lost_records(|_| {}), Scenario::count_lost_samples]
    {
        let mut s = Scenario::new(Mode::Paused);
        s.syscall("read", |s| s.work(1));
        s.enter_syscall("write");
        s.drop_records(|s| s.drop_packets(|s| s.exit_syscall(0)));
        report_loss(&mut s);
        let decoded = s.decode(Cut::Triggers);
        assert_eq!(
            [0, 1].map(|index| causes(&decoded.windows[index])),
            [vec![], vec![Cause::Lost]]
        );
        assert_eq!(Vec::from_iter(decoded.report.gaps.iter().map(|gap| gap.cause)), [Cause::Lost]);
    }
}

#[test]
fn a_full_buffer_whose_record_was_lost_is_no_mismatch() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| {
        s.with_lost_records(|s| s.drop_packets(|s| s.branch(true)));
        s.call("vfs_write", |_| {});
    });
    let decoded = s.decode(Cut::Triggers);
    assert_eq!(causes(&decoded.windows[0]), [Cause::Lost]);
    assert_eq!(decoded.report.gaps[0].cause, Cause::Lost);
}

#[test]
fn threads_outside_the_pid_namespace_are_not_taken_for_one() {
    let mut s = Scenario::new(Mode::CpuWide);
    s.switch_out();
    s.switch_in(FIRST_FOREIGN_TID, 0);
    s.syscall("close", |s| s.work(3));
    for tid in [FIRST_FOREIGN_TID + 1, FIRST_FOREIGN_TID] {
        s.enter_syscall("read");
        s.expect_problem(Cause::Untraced);
        s.switch_out();
        s.switch_in(tid, 0);
    }
    s.exit_syscall(1);
    s.syscall("close", |s| s.work(3));
    let windows = s.check().windows;
    assert_eq!(
        Vec::from_iter(windows.iter().map(|window| window.ret)),
        [Some(0), None, None, Some(0)]
    );
    assert!(windows[2].problems[0].message.contains("PID namespace"));
}
