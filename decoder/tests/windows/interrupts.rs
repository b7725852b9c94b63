//! Interrupts and exceptions.

use crate::scenario::{Mode, Scenario};
use ptslice_decoder::Cause;
use ptslice_decoder::Class::{Fault, Irq, Own, Tracer};

#[test]
fn the_handler_decides_the_class() {
    let handlers = [
        (Irq, "asm_sysvec_call_function_single"),
        (Irq, "irq_entries_start"),
        (Irq, "spurious_entries_start"),
        (Irq, "asm_common_interrupt"),
        (Irq, "asm_exc_nmi"),
        (Fault, "asm_exc_page_fault"),
        (Fault, "asm_exc_general_protection"),
        (Tracer, "asm_exc_int3"),
    ];
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| {
        for (class, handler) in handlers {
            s.work(1);
            s.interrupt(class, handler, |s| s.call("irqentry_enter", |s| s.work(7)));
        }
    });
    let decoded = s.check();
    assert_eq!([Own, Irq, Fault].map(|class| decoded.counts(class)[0]), [9, 50, 20].map(Some));
}

#[test]
fn an_interrupt_inside_a_fault_ends_before_it() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| {
        s.work(1);
        s.page_fault(|s| {
            s.work(2);
            s.timer_tick();
            s.work(2);
        });
    });
    let decoded = s.check();
    assert_eq!([Own, Fault, Irq].map(|class| decoded.counts(class)[0]), [2, 7, 8].map(Some));
}

#[test]
fn an_nmi_may_come_before_a_handlers_first_instruction() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| {
        s.work(1);
        s.interrupt(Fault, "asm_exc_page_fault", |s| {
            s.interrupt(Irq, "asm_exc_nmi", |s| s.work(3));
            s.work(5);
        });
    });
    assert_eq!(s.check().counts(Fault), [Some(6)]);
}

#[test]
fn an_interrupt_between_a_call_and_its_target_changes_nothing() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| {
        s.timer_tick();
        s.enter_by_retpoline("pipe_read");
        s.timer_tick();
        s.ret();
        s.timer_tick();
    });
    assert_eq!(s.check().tree(&[Own]), ">__x64_sys_read(pipe_read)");
}

#[test]
fn an_iret_ends_a_fault_wherever_the_fixup_resumes() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| {
        s.call("_copy_to_user", |s| {
            s.work(2);
            s.interrupt(Fault, "asm_exc_page_fault", |s| {
                s.work(4);
                s.fix_up();
            });
            s.work(3);
        });
    });
    let decoded = s.check();
    assert_eq!([Own, Fault].map(|class| decoded.counts(class)[0]), [8, 5].map(Some));
    assert_eq!(decoded.tree(&[Own, Fault]), ">__x64_sys_read(_copy_to_user(asm_exc_page_fault))");
}

#[test]
fn an_iret_to_the_next_instruction_ends_nothing() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| {
        s.iret_to_self();
        s.work(1);
        s.interrupt(Irq, "asm_sysvec_call_function", |s| {
            s.iret_to_self();
            s.work(3);
        });
    });
    let decoded = s.check();
    assert_eq!([Own, Irq].map(|class| decoded.counts(class)[0]), [3, 5].map(Some));
}

#[test]
fn a_return_in_a_handler_never_matches_a_call_that_it_interrupted() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| {
        s.call("printk", |s| {
            s.call("vprintk", |s| {
                s.work(1);
                s.interrupt(Irq, "asm_exc_nmi", |s| {
                    // Both return to the same place in printk, but only the body has called.
                    s.copy_frame(1);
                    s.ret();
                    s.count_as(Irq);
                    s.branch(true);
                });
            });
            s.branch(false);
        });
    });
    assert_eq!(s.check().tree(&[Own]), ">__x64_sys_read(printk(vprintk))");
}

#[test]
fn softirqs_are_irq_even_when_the_call_runs_them() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("sendto", |s| {
        s.call("do_softirq", |s| {
            s.call_as(Irq, "handle_softirqs", |s| s.call("net_rx_action", |s| s.work(6)));
        });
    });
    assert_eq!(s.check().counts(Irq), [Some(9)]);
}

#[test]
fn a_pmi_that_stops_and_starts_the_trace_leaves_the_window_whole() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| {
        s.work(2);
        s.interrupt(Irq, "asm_exc_nmi", |s| {
            s.call("pt_config_stop", |s| {
                s.work(1);
                s.stop_trace();
            });
            s.call("pt_config_start", |s| {
                s.work(1);
                s.start_trace();
            });
        });
        s.work(2);
    });
    assert_eq!(s.check().counts(Own), [Some(5)]);
}

#[test]
fn a_hole_that_reaches_from_one_pmi_to_the_next_spoils_the_window() {
    let mut s = Scenario::new(Mode::Paused);
    let pmi = |s: &mut Scenario, driver: fn(&mut Scenario)| {
        s.interrupt(Irq, "asm_exc_nmi", |s| {
            s.work(1);
            driver(s);
        });
    };
    s.syscall("read", |s| {
        s.work(1);
        pmi(s, Scenario::stop_trace);
        s.work(5);
        pmi(s, Scenario::start_trace);
        s.expect_problem(Cause::Untraced);
    });
    s.check();
}
