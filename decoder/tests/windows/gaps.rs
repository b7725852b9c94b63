//! Whatever is lost makes its window incomplete, with the cause, and leaves the others alone.

use crate::scenario::{Mode, Scenario};
use ptslice_decoder::Cause;
use ptslice_decoder::Class::Own;

fn some_work(s: &mut Scenario) {
    s.call("vfs_write", |s| s.branch(true));
}

/// A write that suffers `loss`, between two reads that don't.
fn check_loss_in_body(cause: Cause, loss: impl FnOnce(&mut Scenario)) {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| s.work(4));
    s.syscall("write", |s| {
        s.branch(false);
        loss(s);
        s.work(1);
        s.expect_problem(cause);
    });
    s.syscall("read", |s| s.work(4));
    let decoded = s.check();
    assert_eq!(decoded.counts(Own), [Some(5), None, Some(5)]);
    assert_eq!(decoded.report.totals.complete, 2);
    let functions = decoded.report.profile.functions();
    assert_eq!(functions.iter().map(|row| row.self_instructions).sum::<u64>(), 10);
    if cause != Cause::Untraced {
        let gaps: Vec<_> = decoded.report.gaps.iter().map(|gap| (gap.cause, gap.window)).collect();
        assert_eq!(gaps, [(cause, Some(2))]);
    }
}

#[test]
fn an_overflow() {
    check_loss_in_body(Cause::Overflow, |s| s.overflow(some_work));
}

#[test]
fn a_full_buffer() {
    check_loss_in_body(Cause::Lost, |s| s.with_full_buffer(some_work));
}

#[test]
fn bytes_that_are_no_packet() {
    check_loss_in_body(Cause::BadPacket, |s| {
        s.insert_bytes(b"\x02\xff");
        some_work(s);
        s.psb();
    });
}

#[test]
fn packets_that_do_not_fit_the_code() {
    check_loss_in_body(Cause::Mismatch, |s| {
        s.drop_packets(|s| s.branch(true));
        s.call("vfs_write", |_| {});
    });
}

#[test]
fn code_that_was_not_recorded() {
    check_loss_in_body(Cause::NoCode, Scenario::call_unrecorded_code);
}

#[test]
fn a_trace_that_stops_in_own_work() {
    check_loss_in_body(Cause::Untraced, |s| {
        s.stop_trace();
        some_work(s);
        s.start_trace();
    });
}

#[test]
fn a_call_that_lies_wholly_in_an_overflow_is_still_listed() {
    let mut s = Scenario::new(Mode::CpuWide);
    s.enter_syscall("read");
    s.branch(false);
    s.expect_problem(Cause::Overflow);
    s.overflow(|s| {
        s.exit_syscall(0);
        s.syscall("write", |s| s.expect_problem(Cause::Overflow));
        s.enter_syscall("close");
        s.expect_problem(Cause::Overflow);
    });
    s.exit_syscall(0);
    s.syscall("open", |s| s.work(1));
    assert_eq!(s.check().counts(Own), [None, None, None, Some(2)]);
}

#[test]
fn an_entry_is_not_paired_with_an_exit_across_lost_records() {
    let mut s = Scenario::new(Mode::Paused);
    s.enter_syscall("read");
    s.with_lost_records(|s| {
        s.exit_syscall(1);
        s.enter_syscall("read");
    });
    s.exit_syscall(2);
    s.syscall("write", |s| s.work(1));
    let decoded = s.decode(ptslice_decoder::Cut::Triggers);
    let [first, .., last] = &decoded.windows[..] else { panic!("{:#?}", decoded.windows) };
    assert_eq!((first.ret, first.problems[0].cause), (None, Cause::Lost));
    assert_eq!((last.is_complete(), last.instructions.of(Own)), (true, Some(2)));
    assert!(decoded.report.warnings.iter().any(|warning| warning.contains("lost")));
}

#[test]
fn a_trace_that_ends_inside_a_call_is_truncated() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| s.work(4));
    s.enter_syscall("write");
    s.branch(true);
    s.expect_problem(Cause::Truncated);
    assert_eq!(s.check().counts(Own), [Some(5), None]);
}
