//! Whole scenarios, from the emulator's callbacks to bytes in the guest's memory.

use super::*;
use crate::machine::fake::Fake;

const BUFFER: usize = 0x1000;
const KERNEL_ONLY: u64 = 0x2005;
const USER_ONLY: u64 = 0x2009;
const WRMSR: Kind = Kind::Intercepted(Intercept::Wrmsr);
/// FUP at 0x900, where `finish` stops tracing, and TIP.PGD.
const STOP: [u8; 8] = [0x7d, 0x00, 0x09, 0, 0, 0, 0, 0x01];

struct Scenario(Cpu<Fake>);

impl Scenario {
    fn new(options: Options) -> Self {
        let cpu = Cpu::new(Fake::default(), Options { noise: false, ..options }, Log::default());
        let mut scenario = Self(cpu);
        scenario.wrmsr(0, 0x560, BUFFER as u64).wrmsr(2, 0x561, 0xfff);
        scenario
    }

    /// Tracing starts at 0x100, and what that sends is left out of `finish`.
    fn tracing(ctl: u64, options: Options, registers: &[(u32, u64)]) -> (Self, usize) {
        let mut scenario = Self::new(options);
        for &(msr, value) in registers {
            scenario.wrmsr(0, msr, value);
        }
        scenario.wrmsr(0xfe, 0x570, ctl).run(0x100, &[1], Kind::Plain);
        let opening = scenario.bytes().len();
        (scenario, opening)
    }

    fn arrive(&mut self, arrival: Arrival, lengths: &[u8], last: Kind) -> &mut Self {
        let run = Box::leak(Box::new(Run::new(arrival.address, lengths, last)));
        self.0.enter(run, arrival);
        self
    }

    fn run(&mut self, address: u64, lengths: &[u8], last: Kind) -> &mut Self {
        self.arrive(Arrival { address, reached_branch: true }, lengths, last)
    }

    fn branch(&mut self, address: u64, branch: Branch) -> &mut Self {
        self.run(address, &[2], Kind::Branch(branch))
    }

    fn set(&mut self, register: Register, value: u64) -> &mut Self {
        self.0.machine.set_register(register, value);
        self
    }

    fn wrmsr(&mut self, address: u64, msr: u32, value: u64) -> &mut Self {
        self.0.set_edx_eax(value);
        self.set(Register::Rcx, msr.into()).run(address, &[2], WRMSR)
    }

    fn bytes(&mut self) -> Vec<u8> {
        let size = self.0.tracer.read_msr(&mut self.0.machine, 0x561).unwrap() >> 32;
        self.0.machine.memory[BUFFER..BUFFER + size as usize].to_vec()
    }

    fn finish(&mut self, opening: usize) -> Vec<u8> {
        self.wrmsr(0x900, 0x570, 0);
        assert_eq!(self.0.unexplained_jumps, 0);
        self.bytes().split_off(opening)
    }
}

#[test]
fn translations_with_callbacks_are_chosen_from_the_start_of_a_trace_to_its_end() {
    let has_callbacks = |at: &mut Scenario| at.0.machine.register(Register::Cr0) & CR0_MP == 0;
    let mut scenario = Scenario::new(Options::default());
    assert!(!has_callbacks(&mut scenario));
    assert!(has_callbacks(scenario.wrmsr(0xfe, 0x570, KERNEL_ONLY)));
    assert!(has_callbacks(scenario.wrmsr(0x100, 0x48, 0)));
    assert!(!has_callbacks(scenario.wrmsr(0x102, 0x570, 0)));
}

#[test]
fn an_answer_goes_to_the_next_instruction_or_nowhere() {
    for (next, expected) in [(0x102, BUFFER as u64), (0x300, 7)] {
        let mut scenario = Scenario::new(Options::default());
        scenario.set(Register::Rcx, OUTPUT_BASE.into());
        scenario.run(0x100, &[2], Kind::Intercepted(Intercept::Rdmsr)).set(Register::Rax, 7);
        scenario.run(next, &[1], Kind::Plain);
        assert_eq!(scenario.0.machine.register(Register::Rax), expected);
    }
}

#[test]
fn a_trace_opens_with_psb_and_resumes_without() {
    let (mut scenario, _) = Scenario::tracing(KERNEL_ONLY, Options::default(), &[]);
    scenario.branch(0x101, Branch::Jump).wrmsr(0x900, 0x570, 0).wrmsr(0x8fe, 0x570, KERNEL_ONLY);
    let (fup, pip, cbr) = ([0x7d, 0xfe, 0, 0, 0, 0, 0], [2, 0x43, 0, 0, 0, 0, 0, 0], [2, 3, 26, 0]);
    let psb =
        [&[0x02, 0x82].repeat(8)[..], &[0x99, 0x20, 0x99, 0x01], &fup, &pip, &cbr, &[2, 0x23]];
    let enable = |page| [0x71, 0x00, page, 0, 0, 0, 0];
    let expected = [&psb.concat()[..], &enable(1), &STOP, &cbr, &[0x99, 0x01], &enable(9), &STOP];
    assert_eq!(scenario.finish(0), expected.concat());
}

#[test]
fn only_a_return_to_the_last_call_is_compressed() {
    let (mut scenario, opening) = Scenario::tracing(KERNEL_ONLY, Options::default(), &[]);
    // The call at 0x200 has length zero, so the first return still matches the one at 0x101.
    scenario.branch(0x101, Branch::Call).branch(0x200, Branch::Call).branch(0x202, Branch::Return);
    scenario.branch(0x103, Branch::Call).branch(0x300, Branch::Return);
    assert_eq!(scenario.finish(opening), [&[0b110, 0x2d, 0x00, 0x09][..], &STOP].concat());
}

#[test]
fn a_loop_is_told_from_a_restart() {
    let (mut scenario, opening) = Scenario::tracing(KERNEL_ONLY, Options::default(), &[]);
    scenario.0.counters.write_msr(0x38d, 1);
    scenario.0.counters.write_msr(0x38f, 1 << 32);
    let jcc = Kind::Branch(Branch::Conditional);
    let restart = Arrival { address: 0x102, reached_branch: false };
    scenario.run(0x101, &[1, 1, 2], jcc).arrive(restart, &[1, 2], jcc).run(0x102, &[1, 2], jcc);
    scenario.branch(0x105, Branch::Jump);
    assert_eq!(scenario.finish(opening), [&[0b1100][..], &STOP].concat());
    assert_eq!(scenario.0.counters.rdpmc(1 << 30), 1 + 3 + 2 + 1);
}

#[test]
fn a_faulting_branch_does_not_retire() {
    let (mut scenario, opening) = Scenario::tracing(KERNEL_ONLY, Options::default(), &[]);
    scenario.run(0x101, &[3, 1], Kind::Branch(Branch::Return));
    scenario.0.divert(Arrival { address: 0x104, reached_branch: true }, 0x900, Cause::Exception);
    let event = [0x7d, 0x04, 0x01, 0, 0, 0, 0, 0x2d, 0x00, 0x09];
    assert_eq!(scenario.finish(opening), [&event[..], &STOP].concat());
}

#[test]
fn user_tracing_announces_32_bit_code_and_hides_the_kernel() {
    let (mut scenario, opening) = Scenario::tracing(USER_ONLY, Options::default(), &[]);
    scenario.branch(0x101, Branch::Far).set(Register::Cs, 0x23).branch(0x500, Branch::Far);
    scenario.set(Register::Cs, 0x33).branch(0x600, Branch::Far).set(Register::Cs, 0x10);
    let expected = [0x99, 0x02, 0x71, 0x00, 0x05, 0, 0, 0, 0, 0x99, 0x01, 0x2d, 0x00, 0x06, 0x01];
    assert_eq!(scenario.finish(opening), expected);
}

#[test]
fn the_cr3_filter_switches_at_the_move() {
    let (mut scenario, opening) =
        Scenario::tracing(KERNEL_ONLY | 0x80, Options::default(), &[(0x572, 0x5000)]);
    scenario.run(0x101, &[3], Kind::MovToCr3).set(Register::Cr3, 0x5001);
    scenario
        .run(0x104, &[3], Kind::MovToCr3)
        .set(Register::Cr3, 0x6000)
        .branch(0x107, Branch::Return);
    let (pip, enable) = ([0x02, 0x43, 0x00, 0x05, 0, 0, 0, 0], [0x71, 0x04, 0x01, 0, 0, 0, 0]);
    assert_eq!(scenario.finish(opening), [&pip[..], &[0x99, 0x01], &enable, &[0x01]].concat());
}

#[test]
fn an_address_filter_reports_where_control_left() {
    let range = [(0x580, 0x200), (0x581, 0x2ff)];
    let (mut scenario, opening) =
        Scenario::tracing(KERNEL_ONLY | 1 << 32, Options::default(), &range);
    scenario.branch(0x101, Branch::Call).branch(0x200, Branch::Jump);
    assert_eq!(scenario.finish(opening), [0x99, 0x01, 0x71, 0, 2, 0, 0, 0, 0, 0x21, 0x00, 0x09]);
}

#[test]
fn an_overflow_that_is_open_at_the_stop_is_still_reported() {
    let options = Options { overflow_period: Some(2), ..Options::default() };
    let (mut scenario, opening) = Scenario::tracing(KERNEL_ONLY, options, &[]);
    scenario.branch(0x101, Branch::Conditional).branch(0x103, Branch::Return);
    assert_eq!(scenario.finish(opening), [0b100, 0x02, 0xf3]);
}

#[test]
fn rdpmc_is_answered_unless_it_must_fault() {
    let mut scenario = Scenario::new(Options::default());
    scenario.wrmsr(0, 0x309, 0x12_0000_0034).set(Register::Rcx, 1 << 30).set(Register::Cs, 0x33);
    scenario.0.set_edx_eax(0);
    let run = Box::leak(Box::new(Run::new(0x10, &[2], Kind::Intercepted(Intercept::Rdpmc))));
    let arrival = Arrival { address: 0x10, reached_branch: false };
    assert_eq!(scenario.0.enter(run, arrival), None);
    assert_eq!(scenario.set(Register::Cr4, 1 << 8).0.enter(run, arrival), Some(0x12));
    assert_eq!(scenario.0.edx_eax(), 0x12_0000_0034);
}
