//! Code that runs inside a call and is not the kernel's: virtual machines, and the firmware.

use crate::encoder::{MODE_16, MODE_64, OVF, PGD, PSBEND};
use crate::scenario::{Mode, PIP_GUEST, PIP_HOST, Scenario};
use ptslice_decoder::Cause;
use ptslice_decoder::Class::Own;

/// `ioctl(KVM_RUN)`, with 7 own instructions and those of `guests`.
fn kvm_run(guests: impl FnOnce(&mut Scenario, u64)) -> Scenario {
    let mut s = Scenario::new(Mode::Paused);
    let host = s.vm_exit_address();
    s.syscall("ioctl", |s| {
        s.call("__vmx_vcpu_run", |s| {
            s.work(2);
            guests(s, host);
            s.work(2);
        });
    });
    s.syscall("read", |s| s.work(1));
    s
}

#[test]
fn a_guest_is_left_out_of_the_call_that_runs_it() {
    let s = kvm_run(|s, host| {
        s.run_guest(|packets, guest| {
            packets.raw(MODE_16).tip(guest).tnt(&[true, false]).raw(PIP_GUEST).tip(guest + 3);
            packets.psb().raw(PIP_GUEST).raw(MODE_16).fup(guest).raw(PSBEND).tnt(&[true]);
            packets.fup(guest).raw(PIP_HOST).raw(MODE_64).tip(host)
        });
    });
    let decoded = s.check();
    assert_eq!(decoded.counts(Own), [8, 2].map(Some));
    assert!(decoded.report.warnings.iter().any(|warning| warning.contains("virtual machine")));
}

#[test]
fn a_guest_may_be_entered_and_left_in_its_user_space() {
    let s = kvm_run(|s, host| {
        s.run_guest(|packets, guest| {
            packets.raw(PGD).enable(guest).raw(PGD).raw(PIP_HOST).enable(host)
        });
    });
    assert_eq!(s.check().counts(Own), [8, 2].map(Some));
}

#[test]
fn an_overflow_in_a_guest_does_not_make_its_code_ours() {
    let s = kvm_run(|s, host| {
        s.run_guest(|packets, guest| {
            packets.tip(guest).raw(OVF).psb().raw(PIP_GUEST).fup(guest).raw(PSBEND).tnt(&[true; 5]);
            packets.fup(guest).raw(PIP_HOST).tip(host)
        });
        s.expect_problem(Cause::Overflow);
    });
    let gaps: Vec<_> = s.check().report.gaps.iter().map(|gap| gap.cause).collect();
    assert_eq!(gaps, [Cause::Overflow]);
}

#[test]
fn a_system_management_interrupt_hides_nothing_of_the_call() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| {
        s.work(2);
        s.stop_trace();
        s.start_trace();
        s.work(2);
    });
    assert_eq!(s.check().counts(Own), [Some(5)]);
}

#[test]
fn the_driver_may_stop_and_start_at_one_address() {
    let mut s = Scenario::new(Mode::Paused);
    s.syscall("read", |s| {
        s.call("native_write_msr", |s| {
            s.work(1);
            s.stop_trace();
        });
        s.work(10);
        s.call("native_write_msr", |s| {
            s.work(1);
            s.start_trace();
        });
        s.expect_problem(Cause::Untraced);
    });
    s.check();
}
