//! The paths of Linux around a window: into and out of a system call or a probe, and through the
//! scheduler. They keep the order in which the kernel writes records and switches the trace.

use super::check::Expected;
use super::recording::{Event, Triggers};
use super::{Frame, Mode, Scenario, Thread};
use bytemuck::bytes_of;
use ptslice_decoder::Class::{Dispatch, Fault, Irq, Own, Sched, Tracer};
use ptslice_decoder::syscall::Syscall;
use ptslice_perf::layout::{Task, misc, record};

impl Scenario {
    /// A whole system call, which returns 0. `body` is what its `__x64_sys_` function does.
    pub fn syscall(&mut self, name: &str, body: impl FnOnce(&mut Self)) {
        self.enter_syscall(name);
        body(self);
        self.exit_syscall(0);
    }

    /// From user space to the first instruction of the call's `__x64_sys_` function.
    pub fn enter_syscall(&mut self, name: &str) {
        self.enter_dispatch(name);
        self.branch(false);
        self.enter("x64_sys_call");
        for _ in 0..number_of(name) {
            self.branch(false);
        }
        self.branch(true);
        self.jump(&format!("__x64_sys_{name}"));
        self.count_as(Own);
    }

    /// From the RET of that function to user space.
    pub fn exit_syscall(&mut self, result: i64) {
        self.ret();
        self.exit_dispatch(result);
    }

    /// From user space to where `do_syscall_64` decides whether to make the call.
    pub fn enter_dispatch(&mut self, name: &str) {
        self.reach_dispatcher();
        self.trace_entry(name, |_| {});
    }

    /// From user space into `do_syscall_64`.
    pub fn reach_dispatcher(&mut self) {
        self.enter_kernel("entry_SYSCALL_64");
        self.work(2);
        self.enter_as(Dispatch, "do_syscall_64");
        self.work(3);
    }

    /// `filter` runs before the entry's sample is written.
    pub fn trace_entry(&mut self, name: &str, filter: impl FnOnce(&mut Self)) {
        self.call_as(Tracer, "trace_syscall_enter", |s| {
            filter(s);
            s.call("perf_syscall_enter", |s| s.start_trigger(name, &[number_of(name)]));
            s.work(2);
        });
        self.work(2);
    }

    /// From `do_syscall_64`, after the call, to user space.
    pub fn exit_dispatch(&mut self, result: i64) {
        self.trace_exit(result);
        self.leave_dispatcher();
    }

    pub fn trace_exit(&mut self, result: i64) {
        let number = number_of(&self.open_window().name);
        self.work(4);
        self.call_as(Tracer, "trace_syscall_exit", |s| {
            s.work(2);
            s.call("perf_syscall_exit", |s| s.stop_trigger(number, result));
        });
    }

    /// From the end of `do_syscall_64` to user space.
    pub fn leave_dispatcher(&mut self) {
        self.work(1);
        self.ret();
        self.leave_kernel();
    }

    /// A system call that isn't recorded calls a function with a kprobe and a kretprobe on it.
    pub fn probed(&mut self, name: &str, result: i64, body: impl FnOnce(&mut Self)) {
        self.triggers = Triggers::Probes;
        let function = self.text.function(name);
        self.enter_kernel("entry_SYSCALL_64");
        self.enter_as(Own, name);
        self.call_as(Tracer, "ftrace_regs_caller", |s| {
            s.call("kprobe_ftrace_handler", |s| s.start_trigger(name, &[function]));
            s.work(2);
        });
        body(self);
        self.ret_into("arch_rethook_trampoline");
        self.count_as(Tracer);
        self.call("kretprobe_dispatcher", |s| s.stop_trigger(function, result));
        self.ret();
        self.leave_kernel();
    }

    /// A softirq with a tracepoint before and after its handler, and triggers on those.
    pub fn softirq_between_triggers(&mut self, handler: impl FnOnce(&mut Self)) {
        self.triggers = Triggers::Softirqs;
        self.enter_kernel("asm_sysvec_apic_timer_interrupt");
        self.call_as(Own, "handle_softirqs", |s| {
            s.call_as(Tracer, "perf_trace_softirq", |s| {
                s.start_trigger("irq:softirq_entry", &[0, 0])
            });
            handler(s);
            s.call_as(Tracer, "perf_trace_softirq_exit", |s| s.stop_trigger(0, 0));
        });
        self.leave_kernel();
    }

    /// The sample comes first, and then the trace is resumed.
    fn start_trigger(&mut self, name: &str, fields: &[u64]) {
        self.enter("perf_output_sample");
        let stamp = self.stamp();
        self.records.sample(Event::Start, stamp, fields);
        self.thread.window = Some(self.expected.len());
        self.expected.push(Expected::new(name, stamp));
        if self.mode == Mode::WithEntry {
            self.open_window().instructions = std::mem::take(&mut self.thread.way_in);
        }
        self.work(3);
        self.ret();
        self.resume_trace();
    }

    /// The trace is paused, and then comes the sample.
    fn stop_trigger(&mut self, call: u64, result: i64) {
        self.call("pt_event_stop", |s| {
            s.work(1);
            if s.mode.pauses() {
                s.resumed.remove(&(s.thread.tid, s.thread.cpu));
                s.stop_trace();
            }
        });
        let stamp = self.stamp();
        (self.after_exit_stamp)(self);
        self.enter("perf_output_sample");
        self.records.sample(Event::Stop, stamp, &[call, result as u64]);
        let window = self.open_window();
        (window.end_ns, window.ret) = (Some(stamp.time), Some(result));
        if self.mode != Mode::WithEntry {
            self.thread.window = None;
        }
        self.work(3);
        self.ret();
    }

    fn resume_trace(&mut self) {
        self.call("pt_event_start", |s| {
            s.work(1);
            s.resumed.insert((s.thread.tid, s.thread.cpu));
            s.start_trace();
            s.work(1);
        });
    }

    /// An interrupt of 8 instructions.
    pub fn timer_tick(&mut self) {
        self.interrupt(Irq, "asm_sysvec_apic_timer_interrupt", |s| {
            s.call("sysvec_apic_timer_interrupt", |s| s.work(5));
        });
    }

    /// An exception of 3 instructions and those of `body`.
    pub fn page_fault(&mut self, body: impl FnOnce(&mut Self)) {
        self.interrupt(Fault, "asm_exc_page_fault", |s| s.call("exc_page_fault", body));
    }

    /// The thread leaves its CPU, and is back there when `meanwhile` is done.
    pub fn sleep(&mut self, meanwhile: impl FnOnce(&mut Self)) {
        let (tid, cpu) = (self.thread.tid, self.thread.cpu);
        self.switch_out();
        meanwhile(self);
        self.switch_in(tid, cpu);
    }

    pub fn migrate_to(&mut self, cpu: usize) {
        let tid = self.thread.tid;
        self.switch_out();
        self.switch_in(tid, cpu);
    }

    /// Another thread does `body` on the second CPU, while this one stays on the first.
    pub fn on_second_cpu(&mut self, tid: u32, body: impl FnOnce(&mut Self)) {
        let waiting = std::mem::replace(&mut self.thread, Thread::new(0, 1));
        self.switch_in(tid, 1);
        body(self);
        self.switch_out();
        self.thread = waiting;
    }

    /// The thread calls `__schedule`; from user space, after an interrupt.
    pub fn switch_out(&mut self) {
        if self.thread.ip.is_none() {
            self.enter_kernel("asm_sysvec_reschedule_ipi");
        }
        self.enter_as(Sched, "__schedule");
        self.call("pick_next_task", |s| s.work(4));
        self.call_as(Tracer, "__perf_event_task_sched_out", |s| {
            s.switch_record(misc::SWITCH_OUT);
            s.call("pt_event_del", |s| {
                s.work(1);
                if s.mode != Mode::CpuWide {
                    s.stop_trace();
                }
            });
        });
        self.work(2);
        self.enter("__switch_to_asm");
        let nobody = Thread::new(0, self.thread.cpu);
        let thread = std::mem::replace(&mut self.thread, nobody);
        self.sleepers.insert(thread.tid, thread);
    }

    /// A thread goes on where it was switched out. A new one goes to user space.
    pub fn switch_in(&mut self, tid: u32, cpu: usize) {
        self.thread = self.sleepers.remove(&tid).unwrap_or_else(|| self.forked(tid, cpu));
        let has_migrated = std::mem::replace(&mut self.thread.cpu, cpu) != cpu;
        self.work(2);
        // Against Spectre, the switch fills the return stack buffer with calls that never return.
        let next = self.text.other_way(self.ip());
        self.execute_relative(b"\xe8", next);
        self.thread.ip = Some(next);
        self.ret();
        self.call("finish_task_switch.isra.0", |s| {
            s.work(2);
            s.call_as(Tracer, "__perf_event_task_sched_in", |s| {
                s.call("pt_event_add", |s| {
                    s.work(1);
                    if !s.mode.pauses() || s.resumed.contains(&(tid, cpu)) {
                        s.start_trace();
                    }
                    s.work(1);
                });
                s.switch_record(0);
                if s.has_mtc {
                    s.timing_packet();
                }
            });
            s.branch(has_migrated);
            if has_migrated {
                s.call_as(Tracer, "___perf_sw_event", Self::migration_event);
            }
            s.work(3);
        });
        if !self.thread.stack.is_empty() {
            self.ret();
        }
        if self.thread.stack.is_empty() {
            self.leave_kernel();
        }
    }

    /// The thread ends inside its call, and the trace with it.
    pub fn exit_thread(&mut self) {
        self.enter("do_exit");
        self.work(2);
        self.stop_trace();
        let (tid, stamp) = (self.thread.tid, self.stamp());
        let task = Task { pid: tid, tid, time: stamp.time, ..Task::default() };
        self.records.side_band(record::EXIT, 0, stamp, bytes_of(&task));
    }

    fn forked(&mut self, tid: u32, cpu: usize) -> Thread {
        let frame = Frame { returns_to: self.text.function("ret_from_fork"), class: Sched };
        let ip = Some(self.text.function("__switch_to_asm"));
        Thread { ip, stack: vec![frame], ..Thread::new(tid, cpu) }
    }

    fn migration_event(&mut self) {
        if self.mode == Mode::Paused {
            self.call("perf_output_sample", |s| {
                let stamp = s.stamp();
                s.records.sample(Event::Migration, stamp, &[]);
                s.work(3);
            });
            self.resume_trace();
        }
    }

    fn switch_record(&mut self, direction: u16) {
        let stamp = self.stamp();
        if self.mode == Mode::CpuWide {
            let other_thread = [0; 8];
            self.records.side_band(record::SWITCH_CPU_WIDE, direction, stamp, &other_thread);
        } else {
            self.records.side_band(record::SWITCH, direction, stamp, &[]);
        }
    }
}

fn number_of(name: &str) -> u64 {
    Syscall::parse(name).unwrap().number.into()
}
