//! One CPU: works out what retired from the emulator's callbacks, and feeds the PT unit and the counters.
//!
//! QEMU calls back before a run starts and never after it. So a run stays pending until the next
//! callback tells where control went, and what QEMU answered to CPUID or RDMSR is amended then too.

mod counters;
mod cpuid;
#[cfg(test)]
mod tests;

use crate::code_log::CodeLog;
use crate::machine::{CR0_MP, Context, Machine, Register};
use crate::options::Options;
use crate::pt::{CTL, Log, OUTPUT_BASE, Tracer};
use crate::request;
use crate::run::{Branch, Intercept, Kind, PAGE_MASK, Run};
use crate::stash::{self, Stash};
use crate::values::Logger;
use counters::{Counters, Event};
use std::ops::Range;
use std::sync::Arc;

const CPUID_REGISTERS: [Register; 4] = [Register::Rax, Register::Rbx, Register::Rcx, Register::Rdx];

/// What to do once the pending instruction has run.
#[derive(Clone, Copy)]
enum FollowUp {
    AmendCpuid { leaf: u32, subleaf: u32 },
    Answer(u64),
    SampleTsc,
    StartTracing { control: u64, wrmsr: u64 },
}

/// How control came to the address of a callback.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub address: u64,
    /// The pending run got as far as its branch. A loop looks like a restart without this.
    pub reached_branch: bool,
}

/// Why control came there.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Flow,
    Interrupt,
    Exception,
}

/// A run that has started, and of which we don't yet know how much retired.
struct Pending {
    start: u64,
    run: &'static Run,
}

pub struct Cpu<M> {
    pub machine: M,
    pub stash: Option<Stash>,
    pub code_log: Arc<CodeLog>,
    pub values: Option<Logger>,
    tracer: Tracer,
    counters: Counters,
    context: Context,
    pending: Option<Pending>,
    follow_up: Option<FollowUp>,
    /// The address after the latest run that was entered.
    follow_up_at: u64,
    options: Options,
    rdtscs: u64,
    has_had_a_buffer: bool,
    /// Times that control left a run with neither a branch nor an interrupt.
    pub unexplained_jumps: u64,
}

impl<M: Machine> Cpu<M> {
    pub fn new(machine: M, options: Options, log: Log) -> Self {
        Self {
            machine,
            stash: None,
            code_log: Arc::default(),
            values: None,
            tracer: Tracer::new(options, log),
            counters: Counters::default(),
            context: Context::default(),
            pending: None,
            follow_up: None,
            follow_up_at: 0,
            options,
            rdtscs: 0,
            has_had_a_buffer: false,
            unexplained_jumps: 0,
        }
    }

    /// Whether runs without an intercepted instruction need their callback.
    pub fn is_watching(&self) -> bool {
        self.follow_up.is_some() || self.is_following()
    }

    /// Whether nothing that the user asked for has begun, so that nobody sees a short cut.
    pub fn is_unobserved(&self) -> bool {
        !self.has_had_a_buffer && !self.is_watching()
    }

    fn is_following(&self) -> bool {
        self.tracer.is_enabled() || self.counters.are_running()
    }

    /// `run` is about to start. Returns where to go instead, if we have done its work.
    pub fn enter(&mut self, run: &'static Run, arrival: Arrival) -> Option<u64> {
        self.settle(arrival, Cause::Flow);
        if let Some(values) = &mut self.values {
            values.close(&mut self.machine);
        }
        let start = arrival.address;
        if self.code_log.covers(start) {
            self.log_code(start..start.saturating_add(run.size.into()));
        }
        let done = matches!(run.last, Kind::Intercepted(what) if self.intercept(what, start));
        self.follow_up_at = start.wrapping_add(run.size.into());
        if self.is_following() {
            self.pending = Some(Pending { start, run });
        }
        self.log_values(start, run);
        self.forward_pmi();
        if done { Some(start + u64::from(run.size)) } else { None }
    }

    /// An interrupt or exception has been delivered, and `handler` is next.
    pub fn divert(&mut self, arrival: Arrival, handler: u64, cause: Cause) {
        self.settle(arrival, cause);
        if let Some(values) = &mut self.values {
            values.interrupt(&mut self.machine);
        }
        if self.code_log.covers(arrival.address) {
            // A decoder names the interrupted code, though it may not even be translated yet.
            let place = arrival.address..arrival.address.saturating_add(1);
            self.code_log.doubt(place.clone());
            self.log_code(place);
        }
        if self.is_following() {
            self.context = Context::of(&mut self.machine);
            self.tracer.interrupt(&mut self.machine, arrival.address, handler, self.context);
            self.forward_pmi();
        }
    }

    /// QEMU exits, and the guest's memory can't be reached any more.
    pub fn shut_down(&mut self, index: u32) {
        if let Some(stash) = &self.stash {
            let next = self.pending.as_ref().map(|pending| pending.start);
            stash.save_unstored(index, &self.tracer.abandon(next));
            if index == 0 {
                stash.save_code_log(&self.code_log.finish(&mut self.machine));
            }
        }
        if let Some(values) = &mut self.values {
            values.flush();
        }
        self.tracer.flush_log();
    }

    fn log_values(&mut self, start: u64, run: &Run) {
        let Some(values) = &mut self.values else { return };
        match run.first_effects {
            Some(effects) if self.tracer.sends_packets() && !values.is_full() => {
                if let Some(tsc) = self.tracer.take_anchor() {
                    values.anchor(&mut self.machine, tsc);
                }
                values.begin_run(&mut self.machine, start, effects);
            }
            _ => {
                self.tracer.take_anchor();
                values.stop();
            }
        }
    }

    /// A WRMSR ends its block, so QEMU looks the next one up with the new CR0.
    fn choose_translations(&mut self, msr: u32) {
        let is_starting = matches!(self.follow_up, Some(FollowUp::StartTracing { .. }));
        let slow = match &self.values {
            _ if !self.options.is_steady => self.is_watching(),
            // A steady guest's quick translations have callbacks too, which is enough without values.
            Some(log) if msr == CTL => (is_starting || self.tracer.is_enabled()) && !log.is_full(),
            _ => return,
        };
        let cr0 = self.machine.register(Register::Cr0);
        self.machine.set_register(Register::Cr0, if slow { cr0 & !CR0_MP } else { cr0 | CR0_MP });
    }

    fn log_code(&mut self, range: Range<u64>) {
        if self.tracer.sends_packets() {
            let changed_at = self.code_log.update(&mut self.machine, range);
            self.tracer.pass_time(&mut self.machine, changed_at);
        }
    }

    /// Finishes what the previous callback left open.
    fn settle(&mut self, arrival: Arrival, cause: Cause) {
        if let Some(Pending { start, run }) = self.pending.take() {
            self.retire(start, run, arrival, cause);
        }
        // Control is elsewhere if the instruction faulted, or if the next one has no callback because
        // it was translated before this one was patched in.
        if let Some(follow_up) = self.follow_up.take()
            && (arrival.address ^ self.follow_up_at) & PAGE_MASK == 0
        {
            self.finish(follow_up, arrival.address);
        }
    }

    fn retire(&mut self, start: u64, run: &Run, arrival: Arrival, cause: Cause) {
        let (to, end) = (arrival.address, start.wrapping_add(run.size.into()));
        let whole = match run.last {
            Kind::Branch(branch) => {
                let last = end.wrapping_sub(run.lengths[run.lengths.len() - 1].into());
                // QEMU restarts a call whose push hits a page of translated code.
                let can_repeat = matches!(branch, Branch::Call | Branch::IndirectCall);
                arrival.reached_branch && !(to == last && (cause == Cause::Exception || can_repeat))
            }
            _ => to == end,
        };
        let count =
            if whole { Some(run.lengths.len()) } else { run.count_before(to.wrapping_sub(start)) };
        let Some(count) = count else {
            self.unexplained_jumps += 1;
            return;
        };
        if let (false, Some(values)) = (whole, &mut self.values) {
            values.cut_short(to);
        }
        self.tracer.executed(start, &run.lengths[..count]);
        self.counters.count(&mut self.machine, Event::Instructions, self.context, count as u64);
        match run.last {
            Kind::Branch(branch) if whole => {
                self.counters.count(&mut self.machine, Event::Branches, self.context, 1);
                if branch == Branch::Far {
                    self.follow_far_branch(to, cause);
                }
                self.tracer.branch(&mut self.machine, branch, end, to, self.context);
            }
            Kind::MovToCr3 if whole => {
                self.context.cr3 = self.machine.register(Register::Cr3);
                self.tracer.switch_address_space(&mut self.machine, to, self.context);
            }
            _ => {}
        }
    }

    fn follow_far_branch(&mut self, to: u64, cause: Cause) {
        if cause == Cause::Flow {
            self.context = Context::of(&mut self.machine);
        } else {
            // CS is the handler's by now, and only the target tells which ring the branch reached.
            self.context.user = to >> 63 == 0;
            self.context.compat &= self.context.user;
        }
    }

    /// True if QEMU must not run the instruction.
    fn intercept(&mut self, what: Intercept, address: u64) -> bool {
        const PLATFORM_INFO: u32 = 0xce;
        const CR4_PCE: u64 = 1 << 8;
        if what == Intercept::Rdtsc {
            self.rdtscs += 1;
            // The first samples find the TSC's offset, and a few later ones refine it. A steady TSC
            // jumps whenever the guest idles.
            if self.options.is_steady || self.rdtscs < 4096 || self.rdtscs.is_multiple_of(256) {
                self.follow_up = Some(FollowUp::SampleTsc);
            }
            return false;
        }
        let ecx = self.machine.register(Register::Rcx) as u32;
        let user = self.machine.register(Register::Cs) & 3 != 0;
        match what {
            Intercept::Cpuid => {
                let leaf = self.machine.register(Register::Rax) as u32;
                if let (stash::LEAF, Some(stash)) = (leaf, &self.stash) {
                    stash.serve(&mut self.machine);
                    return true;
                }
                if let Some(answer) = self.code_log.serve(&mut self.machine, leaf, ecx) {
                    self.answer_cpuid(answer);
                    return true;
                }
                if leaf == request::HAS_VALUES {
                    self.answer_cpuid([request::DONE, self.values.is_some().into(), 0, 0]);
                    return true;
                }
                self.follow_up = Some(FollowUp::AmendCpuid { leaf, subleaf: ecx });
            }
            Intercept::Rdmsr if !user => {
                let value = match ecx {
                    PLATFORM_INFO => Some(u64::from(self.tracer.bus_ratio()) << 8),
                    _ => self.tracer.read_msr(&mut self.machine, ecx),
                };
                self.follow_up =
                    value.or_else(|| self.counters.read_msr(ecx)).map(FollowUp::Answer);
            }
            Intercept::Wrmsr if !user => self.write_msr(ecx, address),
            // QEMU's RDPMC is an invalid opcode.
            Intercept::Rdpmc if !user || self.machine.register(Register::Cr4) & CR4_PCE != 0 => {
                self.set_edx_eax(self.counters.rdpmc(ecx));
                return true;
            }
            _ => {}
        }
        false
    }

    fn write_msr(&mut self, msr: u32, address: u64) {
        let value = self.edx_eax();
        self.has_had_a_buffer |= msr == OUTPUT_BASE;
        if !self.is_following() {
            self.context = Context::of(&mut self.machine);
        }
        if self.tracer.is_started_by(msr, value) {
            self.follow_up = Some(FollowUp::StartTracing { control: value, wrmsr: address });
        } else if !self.counters.write_msr(msr, value) {
            self.tracer.write_msr(&mut self.machine, msr, value, address);
        }
        self.choose_translations(msr);
    }

    fn finish(&mut self, follow_up: FollowUp, next: u64) {
        match follow_up {
            FollowUp::AmendCpuid { leaf, subleaf } => {
                let answer = CPUID_REGISTERS.map(|register| self.machine.register(register) as u32);
                self.answer_cpuid(cpuid::amend(leaf, subleaf, answer, self.options));
            }
            FollowUp::Answer(value) => self.set_edx_eax(value),
            FollowUp::SampleTsc => {
                let value = self.edx_eax();
                self.machine.saw_tsc(value);
            }
            FollowUp::StartTracing { control, wrmsr } => {
                self.tracer.start(&mut self.machine, control, wrmsr, next, self.context);
            }
        }
    }

    fn answer_cpuid(&mut self, answer: [u32; 4]) {
        for (register, value) in CPUID_REGISTERS.into_iter().zip(answer) {
            self.machine.set_register(register, value.into());
        }
    }

    fn forward_pmi(&mut self) {
        if self.tracer.take_pmi() {
            self.counters.raise_topa_pmi(&mut self.machine);
        }
    }

    fn edx_eax(&mut self) -> u64 {
        let low = self.machine.register(Register::Rax) & 0xffff_ffff;
        self.machine.register(Register::Rdx) << 32 | low
    }

    fn set_edx_eax(&mut self, value: u64) {
        self.machine.set_register(Register::Rax, value & 0xffff_ffff);
        self.machine.set_register(Register::Rdx, value >> 32);
    }
}
