//! The tracer's own work, wherever it runs.

use crate::scenario::{Mode, Scenario};
use ptslice_decoder::Class::{Fault, Own, Tracer};

const TRACERS: [&str; 9] = [
    "__perf_sw_event",
    "___perf_sw_event",
    "__traceiter_kmalloc",
    "trace_event_raw_event_kmalloc",
    "perf_trace_kmalloc",
    "__bpf_trace_kmalloc",
    "ftrace_caller",
    "ftrace_regs_caller",
    "perf_trace_kfree.isra.0",
];

fn call_tracers(s: &mut Scenario) {
    for name in TRACERS {
        s.call_as(Tracer, name, |s| s.call("memcpy", |s| s.work(3)));
    }
}

#[test]
fn tracers_are_not_own_work_at_any_depth() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| s.call("vfs_read", |s| s.call("kmalloc", call_tracers)));
    assert_eq!(s.check().counts(Own), [Some(5 + TRACERS.len() as u64)]);
}

#[test]
fn tracers_are_not_part_of_a_fault() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| {
        s.work(1);
        s.page_fault(call_tracers);
    });
    assert_eq!(s.check().counts(Fault), [Some(3 + TRACERS.len() as u64)]);
}

#[test]
fn a_tracer_that_is_jumped_to_ends_at_its_return() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| {
        s.call("__SCT__tp_func_kmalloc", |s| {
            s.jump("perf_trace_kmalloc");
            s.count_as(Tracer);
            s.work(5);
        });
        s.work(1);
    });
    assert_eq!(s.check().counts(Own), [Some(4)]);
}

#[test]
fn the_function_graph_tracer_returns_by_a_jump() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| {
        s.enter("vfs_read");
        s.ret_into("return_to_handler");
        s.count_as(Tracer);
        s.call("ftrace_return_to_handler", |s| s.work(3));
        s.ret_by_jump();
        s.call("after", |s| s.work(1));
    });
    assert_eq!(s.check().tree(&[Own]), ">__x64_sys_read(vfs_read after)");
}

#[test]
fn perfs_side_band_is_not_own_work_however_many_events_are_open() {
    let hooks = "init_task fork namespaces mmap comm exec ksymbol bpf_event text_poke exit_task";
    let mut s = Scenario::new(Mode::Paused);
    for events in [1, 20] {
        s.syscall("clone", |s| {
            for hook in hooks.split(' ') {
                s.call_as(Tracer, &format!("perf_event_{hook}"), |s| {
                    for _ in 0..events {
                        s.branch(false);
                        s.call("kmalloc", |s| s.work(3));
                    }
                    s.branch(true);
                });
            }
        });
    }
    let decoded = s.check();
    assert_eq!(decoded.counts(Own), [11, 11].map(Some));
    assert_eq!(decoded.windows[0].path, decoded.windows[1].path);
}

#[test]
fn a_call_on_a_perf_descriptor_keeps_its_own_work() {
    let functions = "perf_event_alloc perf_trace_init perf_trace_event_init perf_install_in_context \
        perf_ioctl perf_read perf_mmap perf_release perf_trace_destroy bpf_trampoline_update";
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("ioctl", |s| functions.split(' ').for_each(|name| s.call(name, |s| s.work(1))));
    assert_eq!(s.check().counts(Own), [Some(31)]);
}

#[test]
fn a_function_that_an_fexit_trampoline_calls_is_own_work() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| {
        s.call_with_fexit("vfs_read", |s| s.call("rw_verify_area", |s| s.work(10)));
        s.call("after", |_| {});
    });
    let decoded = s.check();
    assert_eq!(decoded.counts(Own), [Some(18)]);
    assert_eq!(decoded.tree(&[Own]), ">__x64_sys_read(vfs_read(rw_verify_area) after)");
}
