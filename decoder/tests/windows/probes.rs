//! Windows from a kprobe to its kretprobe, and between two tracepoints.

use crate::scenario::{Mode, Scenario};
use ptslice_decoder::Class::{Fault, Irq, Own};

#[test]
fn own_work_starts_after_the_ftrace_call_and_ends_at_the_trampoline() {
    for mode in [Mode::Paused, Mode::CpuWide] {
        let mut s = Scenario::new(mode);
        s.probed("vfs_read", 7, |s| {
            s.work(3);
            s.call("rw_verify_area", |s| s.work(2));
        });
        let decoded = s.check();
        assert_eq!(decoded.counts(Own), [Some(8)]);
        assert_eq!(decoded.tree(&[Own]), "vfs_read(rw_verify_area)");
    }
}

#[test]
fn a_probed_function_may_end_in_a_tail_call_and_a_thunk() {
    let mut s = Scenario::new(Mode::Paused);
    s.probed("vfs_read", 0, |s| {
        s.work(1);
        s.jump("new_sync_read");
        s.work(1);
        s.jump("__x86_return_thunk");
    });
    assert_eq!(s.check().counts(Own), [Some(5)]);
}

#[test]
fn a_probed_function_may_fault_and_migrate() {
    let mut s = Scenario::new(Mode::Paused);
    s.probed("vfs_read", -14, |s| {
        s.work(1);
        s.page_fault(|s| s.work(2));
        s.migrate_to(1);
        s.work(1);
    });
    let decoded = s.check();
    assert_eq!([Own, Fault].map(|class| decoded.counts(class)[0]), [4, 5].map(Some));
}

#[test]
fn what_two_tracepoints_enclose_is_own_work_even_in_a_softirq() {
    let mut s = Scenario::new(Mode::Paused);
    s.softirq_between_triggers(|s| s.call("net_rx_action", |s| s.work(10)));
    assert_eq!(s.check().counts(Own), [Some(13)]);
}

#[test]
fn a_window_ends_where_its_exit_is_written_though_time_passes_the_stamp_before() {
    fn timing_packet_among_branches(s: &mut Scenario) {
        s.branch(true);
        s.timing_packet();
        s.branch(true);
        s.work(5);
    }
    let interrupt: fn(&mut Scenario) = |s| {
        s.work(2);
        s.interrupt(Irq, "asm_common_interrupt", timing_packet_among_branches);
    };
    for after_exit_stamp in [timing_packet_among_branches, interrupt] {
        let mut s = Scenario::new(Mode::CpuWide);
        s.after_exit_stamp = after_exit_stamp;
        s.softirq_between_triggers(|s| s.work(3));
        s.softirq_between_triggers(|s| s.work(3));
        assert_eq!(s.check().counts(Own), [Some(4), Some(4)]);
    }
}
