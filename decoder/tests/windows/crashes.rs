//! A call in which the kernel oopses, panics or hangs keeps its trace up to there.

use crate::scenario::{FIRST_TID, Mode, Scenario};
use ptslice_decoder::Class::{Fault, Irq, Own};
use ptslice_decoder::pack::Pack;
use ptslice_decoder::{Cause, Cut, Search, Trace};

const PANICKED: &str = "the guest's kernel panicked\nKernel panic - not syncing\n";
const WENT_ON: &str = "the guest's kernel oopsed, and went on\nOops: 0002\n";

fn oops(s: &mut Scenario) {
    s.fatal_exception("asm_exc_invalid_op");
    s.enter("exc_invalid_op");
    s.work(1);
    s.timer_tick();
    s.enter("die");
    s.call("oops_begin", |s| s.work(2));
    s.call("show_regs", |s| s.work(50));
}

#[test]
fn an_oops_ends_its_window_at_the_faulting_instruction() {
    for crash_file in [Some(PANICKED), Some(WENT_ON), None] {
        let mut s = Scenario::new(Mode::Paused);
        s.crash_file = crash_file;
        s.syscall("read", |s| s.work(4));
        s.enter_syscall("write");
        s.work(1);
        s.page_fault(|s| s.work(2));
        s.enter("buggy_write");
        s.work(3);
        oops(&mut s);
        s.stop_trace();
        let decoded = s.check();
        assert_eq!(decoded.counts(Own), [5, 6].map(Some));
        assert_eq!(decoded.counts(Fault), [0, 5].map(Some));
        assert!(decoded.windows[1].problems[0].message.contains("buggy_write+0x9"));
    }
}

#[test]
fn an_oops_inside_a_fault_keeps_that_fault() {
    let mut s = Scenario::new(Mode::Paused);
    s.enter_syscall("write");
    s.work(1);
    s.begin_interrupt(Fault, "asm_exc_page_fault");
    s.enter("buggy_fault_handler");
    s.work(2);
    oops(&mut s);
    s.stop_trace();
    assert_eq!(s.check().counts(Fault), [Some(4)]);
}

#[test]
fn a_direct_panic_ends_its_window_at_the_call() {
    let mut s = Scenario::new(Mode::Paused);
    s.enter_syscall("write");
    s.enter("sysrq_handle_crash");
    s.enter("panic");
    s.expect_crash();
    s.work(30);
    s.stop_trace();
    assert_eq!(s.check().tree(&[Own]), ">__x64_sys_write(sysrq_handle_crash(panic))");
}

#[test]
fn a_window_without_samples_is_cut_at_the_crash_too() {
    let mut s = Scenario::new(Mode::CpuWide);
    s.crash_file = Some(PANICKED);
    s.enter_syscall("write");
    s.enter("buggy_write");
    s.work(3);
    oops(&mut s);
    let decoded = s.decode(Cut::Function("buggy_write".into()));
    assert_eq!([Own, Fault, Irq].map(|class| decoded.counts(class)), [4, 0, 0].map(|n| [Some(n)]));
    assert_eq!(decoded.windows[0].problems[0].cause, Cause::Crash);
}

/// One thread sleeps in its call and another spins in its own, until the recording ends.
fn hang(crash_file: &'static str) -> Scenario {
    let mut s = Scenario::new(Mode::Paused);
    s.crash_file = Some(crash_file);
    s.syscall("close", |s| s.work(1));
    s.enter_syscall("read");
    s.switch_out();
    s.switch_in(FIRST_TID + 1, 0);
    s.enter_syscall("write");
    s.work(9);
    s.stop_trace();
    s
}

#[test]
fn calls_that_are_open_at_the_end_blame_a_crash_only_if_it_was_the_end() {
    for (crash_file, cause) in [(PANICKED, Cause::Crash), (WENT_ON, Cause::NoReturn)] {
        let decoded = hang(crash_file).decode(Cut::Triggers);
        let causes = |index: usize| -> Vec<_> {
            decoded.windows[index].problems.iter().map(|problem| problem.cause).collect()
        };
        assert_eq!([0, 1, 2].map(causes), [vec![], vec![cause], vec![cause]]);
        assert_eq!(decoded.counts(Own)[2], Some(9));
        let reason = crash_file.lines().next().unwrap();
        assert!(decoded.report.warnings.iter().any(|warning| warning.contains(reason)));
    }
}

#[test]
fn a_pack_carries_the_crash() {
    let mut trace = Trace::open(hang(PANICKED).save().path(), &Search::default()).unwrap();
    let mut file = Vec::new();
    Pack::of(&mut trace, 1, &mut Vec::new()).unwrap().write(&mut file).unwrap();
    let packed = Trace::read(&file[..], &Search::default()).unwrap();
    let crash = packed.crash().unwrap();
    assert_eq!(crash.reason, "the guest's kernel panicked");
    assert_eq!(crash.console, "Kernel panic - not syncing\n");
}
