//! Where versions 5 and 6 of the plugin interface, of QEMU 10.2 and 11.0, differ from version 7.
//!
//! QEMU 10.1 has version 5 too, but reports no interrupts. It fails to link the plugin.
#![allow(unsafe_code)]

use super::abi::{self, Handle};
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;

/// Leaves a callback, and goes on at the address.
pub type SetPc = unsafe extern "C" fn(address: u64) -> !;

type OnCpu = unsafe extern "C" fn(id: u64, cpu: c_uint);
type OnTranslation = unsafe extern "C" fn(id: u64, block: Handle);
type OnDiscontinuity = unsafe extern "C" fn(id: u64, c_uint, c_int, u64, u64);
type OnExit = unsafe extern "C" fn(id: u64, data: *mut c_void);

#[allow(clashing_extern_declarations, reason = "QEMU has either these or those of `abi`")]
unsafe extern "C" {
    fn dlsym(library: Handle, name: *const c_char) -> Option<SetPc>;

    fn qemu_plugin_register_vcpu_init_cb(id: u64, callback: OnCpu);
    fn qemu_plugin_register_vcpu_tb_trans_cb(id: u64, callback: OnTranslation);
    fn qemu_plugin_register_vcpu_discon_cb(id: u64, kinds: c_int, callback: OnDiscontinuity);
    fn qemu_plugin_register_atexit_cb(id: u64, callback: OnExit, data: *mut c_void);
}

/// Version 5 lacks it, so it can't be linked.
pub fn set_pc() -> Option<SetPc> {
    const RTLD_DEFAULT: Handle = null_mut();
    // SAFETY: the function has this signature wherever it exists, and null is None.
    unsafe { dlsym(RTLD_DEFAULT, c"qemu_plugin_set_pc".as_ptr()) }
}

/// These versions pass the plugin's id first.
///
/// # Safety
/// QEMU must have one of these versions, and `id` must be ours.
pub unsafe fn register_callbacks(id: u64) {
    // SAFETY: each callback has the signature that such a QEMU calls it with.
    unsafe {
        qemu_plugin_register_vcpu_init_cb(id, on_new_cpu);
        qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
        qemu_plugin_register_vcpu_discon_cb(id, abi::INTERRUPT | abi::EXCEPTION, on_discontinuity);
        qemu_plugin_register_atexit_cb(id, on_exit, null_mut());
    }
}

unsafe extern "C" fn on_new_cpu(_: u64, index: c_uint) {
    // SAFETY: this is the same callback.
    unsafe { super::on_new_cpu(index, null_mut()) }
}

unsafe extern "C" fn on_translation(_: u64, block: Handle) {
    // SAFETY: this is the same callback.
    unsafe { super::on_translation(block, null_mut()) }
}

unsafe extern "C" fn on_discontinuity(_: u64, index: c_uint, kind: c_int, from: u64, to: u64) {
    // SAFETY: this is the same callback.
    unsafe { super::on_discontinuity(index, kind, from, to, null_mut()) }
}

unsafe extern "C" fn on_exit(_: u64, data: *mut c_void) {
    // SAFETY: this is the same callback.
    unsafe { super::on_exit(data) }
}
