//! Deciding which packets each event sends.

use super::control::*;
use super::log::{Log, Mark};
use super::output::{Halt, Output, Scheme, Unstored};
use super::packets::{Encoder, Ip};
use crate::machine::{Context, Machine};
use crate::options::Options;
use crate::run::{Branch, addresses};
use std::collections::VecDeque;

const RETURN_STACK_DEPTH: usize = 64;
const BRANCHES_LOST_IN_OVERFLOW: u32 = 200;
/// Packets gather up to this size before they go to the guest's memory.
const BATCH: u64 = 1024;

#[derive(Default)]
pub struct Tracer {
    options: Options,
    control: Control,
    encoder: Encoder,
    output: Output,
    log: Log,
    /// The Error and Stopped bits of STATUS.
    halted: u64,
    /// The manual's TriggerEn, FilterEn and PacketEn.
    triggered: bool,
    in_range: bool,
    packets_enabled: bool,
    context: Context,
    announced_compat: bool,
    returns: VecDeque<u64>,
    last_mtc: u64,
    /// The TSC when the time was last sent whole.
    last_tsc: u64,
    /// The TSC that came with the last PSB or enabling of packets, until it is taken.
    anchor: Option<u64>,
    since_overflow: u64,
    branches_to_lose: u32,
}

impl Tracer {
    pub fn new(options: Options, log: Log) -> Self {
        Self { options, encoder: Encoder::new(options), log, ..Self::default() }
    }

    pub fn is_enabled(&self) -> bool {
        self.control.has(TRACE_EN)
    }

    pub fn sends_packets(&self) -> bool {
        self.packets_enabled
    }

    /// Makes sure that the trace has told a time of at least `tsc`.
    pub fn pass_time(&mut self, machine: &mut impl Machine, tsc: u64) {
        if self.last_tsc < tsc && self.begin_event(machine, self.context) {
            self.send_time();
            self.end_event(machine);
        }
    }

    pub fn bus_ratio(&self) -> u8 {
        (self.options.mhz / 100).clamp(1, 255) as u8
    }

    pub fn take_pmi(&mut self) -> bool {
        std::mem::take(&mut self.output.wants_pmi)
    }

    /// A time from which a decoder can count the instructions that follow.
    pub fn take_anchor(&mut self) -> Option<u64> {
        self.anchor.take()
    }

    pub fn flush_log(&mut self) {
        self.log.flush();
    }

    pub fn read_msr(&mut self, machine: &mut impl Machine, msr: u32) -> Option<u64> {
        if matches!(msr, OUTPUT_BASE | OUTPUT_MASK_PTRS) {
            self.store(machine);
        }
        Some(match msr {
            OUTPUT_BASE => self.output.base,
            OUTPUT_MASK_PTRS => self.output.mask_ptrs(),
            CTL => self.control.ctl,
            STATUS => {
                const TRIGGER_EN: u64 = 1 << 2;
                let context_en = u64::from(self.in_context()) << 1;
                let live = TRIGGER_EN | context_en | u64::from(self.in_range);
                let byte_count = (self.encoder.since_psb & 0x1ffff) << 32;
                byte_count | self.halted | if self.triggered { live } else { 0 }
            }
            CR3_MATCH => self.control.cr3_match,
            FIRST_BOUND..=LAST_BOUND => self.control.bounds[(msr - FIRST_BOUND) as usize],
            _ => return None,
        })
    }

    /// Such a write takes effect after its instruction: call `start` then, not `write_msr`.
    pub fn is_started_by(&self, msr: u32, value: u64) -> bool {
        msr == CTL && value & TRACE_EN != 0 && !self.is_enabled()
    }

    pub fn write_msr(&mut self, machine: &mut impl Machine, msr: u32, value: u64, wrmsr: u64) {
        match msr {
            OUTPUT_BASE => self.output.set_base(value),
            OUTPUT_MASK_PTRS => self.output.set_mask_ptrs(value),
            CTL => {
                if value & TRACE_EN == 0 && self.triggered {
                    self.stop(machine, wrmsr);
                }
                self.control.ctl = value;
            }
            STATUS => {
                self.halted = value & (STATUS_ERROR | STATUS_STOPPED);
                self.encoder.since_psb = value >> 32 & 0x1ffff;
            }
            CR3_MATCH => self.control.cr3_match = value,
            FIRST_BOUND..=LAST_BOUND => self.control.bounds[(msr - FIRST_BOUND) as usize] = value,
            _ => {}
        }
    }

    pub fn start(
        &mut self,
        machine: &mut impl Machine,
        ctl: u64,
        wrmsr: u64,
        next: u64,
        context: Context,
    ) {
        self.control.ctl = ctl;
        if self.halted != 0 {
            return;
        }
        self.triggered = true;
        self.begin_event(machine, context);
        let scheme = if self.control.has(TOPA) { Scheme::Topa } else { Scheme::SingleRange };
        if let Err(halt) = self.output.open(machine, scheme) {
            return self.halt(halt);
        }
        self.encoder.cycles_until =
            if self.control.has(CYC_EN) { Some(self.encoder.now) } else { None };
        self.returns.clear();
        self.in_range = self.control.admits_address(next);
        let wanted = self.wants_packets();
        if self.encoder.since_psb == 0 || self.options.psb_at_every_start {
            // As in erratum BDM70, PSB+ names the enabling WRMSR, which is not part of the trace.
            self.send_psb_plus(if wanted { Some(wrmsr) } else { None });
        } else {
            self.send_time_and_ratio();
            if wanted {
                self.announce_mode();
            }
        }
        if wanted {
            self.enable_packets(Ip::Enable, next);
        }
        self.end_event(machine);
    }

    pub fn executed(&mut self, start: u64, lengths: &[u8]) {
        if self.packets_enabled {
            self.since_overflow += lengths.len() as u64;
            self.log.words(addresses(start, lengths));
        }
    }

    /// A branch that ends at `next` went to `to`, and left the CPU in `context`.
    pub fn branch(
        &mut self,
        machine: &mut impl Machine,
        branch: Branch,
        next: u64,
        to: u64,
        context: Context,
    ) {
        if !self.begin_event(machine, context) {
            return;
        }
        if branch != Branch::Conditional || to != next {
            self.in_range = self.control.admits_address(to);
        }
        if self.branches_to_lose > 0 {
            self.lose_branch(to);
            return self.end_event(machine);
        }
        let predicted = self.packets_enabled && self.track_returns(branch, next, to);
        if self.stays_enabled(to) {
            match branch {
                Branch::Jump | Branch::Call => {}
                Branch::Conditional => self.encoder.tnt(to != next),
                Branch::Return if predicted => self.encoder.tnt(true),
                Branch::IndirectJump | Branch::IndirectCall => self.encoder.deferrable_tip(to),
                Branch::Return | Branch::Far => self.tip(to),
            }
        }
        let is_due =
            self.options.overflow_period.is_some_and(|period| self.since_overflow >= period);
        if is_due && self.packets_enabled && branch == Branch::Conditional {
            self.begin_overflow();
        } else {
            self.send_mtc_if_due();
            if self.encoder.since_psb >= self.control.psb_period() {
                self.send_psb_plus(if self.packets_enabled { Some(to) } else { None });
            }
        }
        self.end_event(machine);
    }

    /// An interrupt or exception came before the instruction at `from`.
    pub fn interrupt(&mut self, machine: &mut impl Machine, from: u64, to: u64, context: Context) {
        if !self.begin_event(machine, context) {
            return;
        }
        if self.packets_enabled {
            self.log.mark(Mark::Async, from);
            self.fup(from);
        }
        self.in_range = self.control.admits_address(to);
        if self.stays_enabled(to) {
            self.tip(to);
        }
        self.end_event(machine);
    }

    pub fn switch_address_space(
        &mut self,
        machine: &mut impl Machine,
        next: u64,
        context: Context,
    ) {
        if !self.begin_event(machine, context) {
            return;
        }
        if self.in_context() && self.branches_to_lose == 0 {
            self.encoder.pip(context.cr3);
        }
        self.stays_enabled(next);
        self.end_event(machine);
    }

    fn stop(&mut self, machine: &mut impl Machine, wrmsr: u64) {
        self.encoder.now = machine.tsc();
        self.end_trace(Some(wrmsr));
        self.store(machine);
        self.triggered = false;
    }

    /// Ends the trace of a machine that has stopped for good, before the instruction at `next`.
    pub fn abandon(&mut self, next: Option<u64>) -> Unstored {
        self.end_trace(next);
        self.encoder.flush_tnt();
        self.output.unstored(std::mem::take(&mut self.encoder.bytes))
    }

    fn end_trace(&mut self, next: Option<u64>) {
        if std::mem::take(&mut self.packets_enabled) {
            if let Some(next) = next {
                self.fup(next);
                self.encoder.disable_without_ip();
            }
            self.log.mark(Mark::End, self.encoder.now);
        }
        if std::mem::take(&mut self.branches_to_lose) > 0 {
            self.encoder.overflow();
        }
    }

    /// False if the unit is off, and so has nothing to report.
    fn begin_event(&mut self, machine: &mut impl Machine, context: Context) -> bool {
        if self.triggered {
            self.context = context;
            self.encoder.now = machine.tsc();
        }
        self.triggered
    }

    /// A region's last byte is stored at once, so that its interrupt or stop comes on time.
    fn end_event(&mut self, machine: &mut impl Machine) {
        if self.encoder.bytes.len() as u64 >= BATCH.min(self.output.room()) {
            self.store(machine);
        }
    }

    fn store(&mut self, machine: &mut impl Machine) {
        let stored = self.output.store(machine, &self.encoder.bytes);
        self.encoder.bytes.clear();
        if let Err(halt) = stored {
            self.halt(halt);
        }
    }

    fn halt(&mut self, halt: Halt) {
        self.halted |= if halt == Halt::Stopped { STATUS_STOPPED } else { STATUS_ERROR };
        (self.triggered, self.packets_enabled, self.branches_to_lose) = (false, false, 0);
        self.encoder.discard();
        self.log.mark(Mark::Stop, self.encoder.now);
    }

    fn in_context(&self) -> bool {
        self.control.admits_context(self.context)
    }

    fn wants_packets(&self) -> bool {
        self.in_range
            && self.in_context()
            && self.control.has(BRANCH_EN)
            && self.branches_to_lose == 0
    }

    /// Reports control's entering or leaving the traced code at `to`. True if it stayed inside.
    fn stays_enabled(&mut self, to: u64) -> bool {
        match (self.packets_enabled, self.wants_packets()) {
            (true, true) => return true,
            (false, false) => {}
            (false, true) => {
                if self.options.values_limit.is_some() {
                    self.send_time();
                }
                self.announce_mode();
                self.enable_packets(Ip::Enable, to);
            }
            (true, false) => {
                if self.in_context() {
                    self.encoder.ip(Ip::Disable, to);
                } else {
                    self.encoder.disable_without_ip();
                }
                self.packets_enabled = false;
                self.log.mark(Mark::End, self.encoder.now);
            }
        }
        false
    }

    fn enable_packets(&mut self, packet: Ip, at: u64) {
        (self.packets_enabled, self.anchor) = (true, Some(self.last_tsc));
        self.log.mark(Mark::Begin, self.encoder.now);
        self.encoder.ip(packet, at);
    }

    /// True for a return that can be compressed.
    fn track_returns(&mut self, branch: Branch, next: u64, to: u64) -> bool {
        if branch == Branch::IndirectCall || (branch == Branch::Call && to != next) {
            if self.returns.len() == RETURN_STACK_DEPTH {
                self.returns.pop_front();
            }
            self.returns.push_back(next);
        } else if branch == Branch::Return {
            if self.returns.pop_back() == Some(to) && !self.encoder.once_in(1000) {
                return !self.control.has(DIS_RETC);
            }
            // Alder Lake forgets its stack at an uncompressed return.
            self.returns.clear();
        }
        false
    }

    fn tip(&mut self, to: u64) {
        if self.context.compat != self.announced_compat {
            self.announce_mode();
        }
        self.encoder.ip(Ip::Tip, to);
    }

    /// Silicon puts an MTC even between a FUP and its TIP, though never a TSC.
    fn fup(&mut self, at: u64) {
        self.encoder.ip(Ip::Fup, at);
        if self.mtc_period().wrapping_sub(self.last_mtc) < 64 {
            self.send_mtc_if_due();
        }
    }

    fn announce_mode(&mut self) {
        self.announced_compat = self.context.compat;
        self.encoder.mode_exec(self.context);
    }

    /// `at` is the address for its FUP, if packets are enabled.
    fn send_psb_plus(&mut self, at: Option<u64>) {
        self.encoder.psb();
        self.returns.clear();
        if let Some(at) = at {
            self.encoder.mode_tsx();
            self.announce_mode();
            self.encoder.ip(Ip::Fup, at);
        }
        if self.in_context() && self.control.has(OS) {
            self.encoder.pip(self.context.cr3);
        }
        self.send_time_and_ratio();
        self.encoder.psb_end();
        self.anchor = Some(self.last_tsc);
    }

    fn begin_overflow(&mut self) {
        self.encoder.flush_tnt();
        (self.packets_enabled, self.since_overflow) = (false, 0);
        self.branches_to_lose = BRANCHES_LOST_IN_OVERFLOW;
        self.log.mark(Mark::Overflow, self.encoder.now);
    }

    fn lose_branch(&mut self, to: u64) {
        self.branches_to_lose -= 1;
        if self.branches_to_lose == 0 {
            self.encoder.overflow();
            self.returns.clear();
            self.send_time_and_ratio();
            if self.wants_packets() {
                if self.context.compat != self.announced_compat {
                    self.announce_mode();
                }
                self.enable_packets(Ip::Fup, to);
            }
        }
    }

    fn mtc_period(&self) -> u64 {
        (self.encoder.now / TSC_PER_CTC) >> self.control.mtc_shift()
    }

    fn send_mtc_if_due(&mut self) {
        let period = self.mtc_period();
        if !self.control.has(MTC_EN) || period <= self.last_mtc {
            return;
        }
        if period - self.last_mtc > 128 {
            // The host ran something else for so long that an MTC's 8 bits would be ambiguous.
            self.send_time();
        } else {
            self.encoder.mtc(period);
            self.last_mtc = period;
        }
    }

    fn send_time(&mut self) {
        self.last_tsc = self.encoder.now;
        if self.control.has(TSC_EN) {
            self.encoder.tsc();
            if self.control.has(MTC_EN) {
                self.encoder.tma();
            }
        }
        self.last_mtc = self.mtc_period();
    }

    fn send_time_and_ratio(&mut self) {
        self.send_time();
        self.encoder.cbr(self.bus_ratio());
    }
}
