//! What QEMU calls while a CPU runs.
#![allow(unsafe_code)]

use super::abi::{self, AccessInfo};
use super::state::{settings, slot};
use crate::clearing;
use crate::cpu::{Arrival, Cause, Cpu};
use crate::machine::{Machine, Register};
use crate::run::{PAGE_MASK, Run};
use crate::undo::Undo;
use crate::values::Effects;
use crate::virtio;
use std::ffi::{c_int, c_uint, c_void};

pub unsafe extern "C" fn on_run(index: c_uint, run: *mut c_void) {
    // SAFETY: this is that CPU's callback, and the pointer was made from a static reference.
    let (slot, run) = unsafe { (slot(index), &*run.cast::<Run>()) };
    let Some(cpu) = &mut slot.cpu else { return };
    if let Some(undo) = slot.undo.take() {
        undo.apply(&mut cpu.machine);
    }
    cpu.machine.clock.saw_instructions(std::mem::take(&mut slot.uncounted));
    // RIP lags inside a block, but all of a block's instructions start in one page.
    let address = cpu.machine.register(Register::Rip) & !PAGE_MASK | u64::from(run.page_offset);
    let reached_branch = std::mem::take(&mut slot.reached_branch) != 0;
    let skip_to = cpu.enter(run, Arrival { address, reached_branch });
    slot.watching = cpu.is_watching().into();
    let Some(next) = skip_to else { return };
    if let Some(set_pc) = settings().set_pc {
        // SAFETY: only intercepted instructions are skipped, and their callbacks may set the pc. The call
        // leaves by longjmp, and this frame has nothing to drop.
        unsafe { set_pc(next) }
    }
    slot.undo = Some(Box::new(Undo::prepare(&mut cpu.machine, run.last, next)));
    slot.watching = 1;
}

pub unsafe extern "C" fn on_string_store(index: c_uint, _: *mut c_void) {
    // SAFETY: this is that CPU's callback.
    if let Some(cpu) = unsafe { slot(index) }.cpu.as_deref_mut()
        && cpu.is_unobserved()
    {
        clearing::take_over(&mut cpu.machine, clearing::KERNEL_SPACE);
    }
}

pub unsafe extern "C" fn on_instruction(index: c_uint, effects: *mut c_void) {
    // SAFETY: this is that CPU's callback, and the pointer was made from a static reference.
    let (slot, effects) = unsafe { (slot(index), *effects.cast::<Effects>()) };
    if let Some(Cpu { values: Some(values), machine, .. }) = slot.cpu.as_deref_mut() {
        values.go_on(machine, effects);
    }
}

pub unsafe extern "C" fn on_access(index: c_uint, info: AccessInfo, address: u64, _: *mut c_void) {
    // SAFETY: this is that CPU's callback.
    let slot = unsafe { slot(index) };
    if let Some(Cpu { values: Some(values), machine, .. }) = slot.cpu.as_deref_mut()
        && !slot.undo.as_ref().is_some_and(|undo| undo.is_of_a_fault())
    {
        // SAFETY: this is the callback of that access.
        let access = unsafe { machine.describe_access(info, address) };
        values.access(machine, access);
    }
}

pub unsafe extern "C" fn on_short_store(
    index: c_uint,
    info: AccessInfo,
    address: u64,
    _: *mut c_void,
) {
    // SAFETY: this is that CPU's callback.
    let Some(Cpu { machine, .. }) = unsafe { slot(index) }.cpu.as_deref_mut() else { return };
    // SAFETY: this is the callback of that access.
    let store = unsafe { machine.describe_access(info, address) };
    if let Some((device, doorbell)) = machine.device_accessed(address)
        && virtio::is_doorbell(device)
    {
        virtio::await_answers(machine, doorbell, store.value as u16);
    }
}

/// x86 reports an exception twice: with a stale address, and then as an interrupt with exact ones.
pub unsafe extern "C" fn on_discontinuity(
    index: c_uint,
    kind: c_int,
    from: u64,
    to: u64,
    _: *mut c_void,
) {
    // SAFETY: this is that CPU's callback.
    let slot = unsafe { slot(index) };
    let exception = std::mem::replace(&mut slot.in_exception, (kind == abi::EXCEPTION).into()) != 0;
    if let (abi::INTERRUPT, Some(cpu)) = (kind, &mut slot.cpu) {
        if let Some(undo) = slot.undo.take() {
            undo.apply(&mut cpu.machine);
            if undo.is_of_a_fault() {
                return;
            }
        }
        let reached_branch = std::mem::take(&mut slot.reached_branch) != 0;
        let cause = if exception { Cause::Exception } else { Cause::Interrupt };
        restore_stack_segment(&mut cpu.machine, from, to);
        cpu.divert(Arrival { address: from, reached_branch }, to, cause);
        slot.watching = cpu.is_watching().into();
    }
}

/// An interrupt from user space leaves SS null, while SYSCALL loads the selector after CS's. That
/// means nothing to 64-bit code, but QEMU would translate the kernel once for each of the two.
fn restore_stack_segment(machine: &mut impl Machine, from: u64, to: u64) {
    if from >> 63 == 0 && to >> 63 == 1 && machine.register(Register::Ss) == 0 {
        let after_cs = machine.register(Register::Cs) + 8;
        machine.set_register(Register::Ss, after_cs);
    }
}
