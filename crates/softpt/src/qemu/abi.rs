//! The few declarations of QEMU's plugin interface, version 7, and of GLib that we use.
//!
//! They also fit versions 5 and 6, except where `older` says otherwise.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem::MaybeUninit;

/// A pointer to something of QEMU's that we never look into.
pub type Handle = *mut c_void;

/// GByteArray and GArray have this shape.
#[repr(C)]
pub struct Array<T> {
    pub data: *mut T,
    pub len: c_uint,
}

/// The start of what QEMU tells a plugin about itself.
#[repr(C)]
pub struct Info {
    pub target_name: *const c_char,
    pub oldest_version: c_int,
    pub version: c_int,
}

/// The start of a descriptor, whose size depends on the version.
#[repr(C)]
pub struct RegisterDescriptor {
    pub handle: Handle,
    pub name: *const c_char,
}

/// Positive for success. It is a bool, or in version 5 the low byte of a register's size or of -1.
pub type Outcome = i8;

/// A word that each CPU has a copy of, and that translated code can test and set.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ScoreboardWord {
    pub scoreboard: Handle,
    pub offset: usize,
}

/// What QEMU knows of an access, packed.
pub type AccessInfo = u32;

/// The value of an access. Only as many of its bytes are set as the access has.
#[repr(C)]
pub struct AccessValue {
    pub kind: c_int,
    pub words: [MaybeUninit<u64>; 2],
}

pub const STORES: c_int = 2;
pub const LOADS_AND_STORES: c_int = 3;
pub const IGNORES_REGISTERS: c_int = 0;
pub const READS_REGISTERS: c_int = 1;
pub const WRITES_REGISTERS: c_int = 2;
pub const WRITES_REGISTERS_AND_PC: c_int = 3;
pub const IF_NOT_EQUAL: c_int = 3;
pub const INLINE_ADD: c_int = 0;
pub const INLINE_STORE: c_int = 1;
pub const INTERRUPT: c_int = 1;
pub const EXCEPTION: c_int = 2;

type OnCpu = unsafe extern "C" fn(cpu: c_uint, data: *mut c_void);
type OnTranslation = unsafe extern "C" fn(block: Handle, data: *mut c_void);
type OnDiscontinuity = unsafe extern "C" fn(c_uint, c_int, u64, u64, *mut c_void);
type OnAccess = unsafe extern "C" fn(cpu: c_uint, AccessInfo, address: u64, data: *mut c_void);
type OnExit = unsafe extern "C" fn(data: *mut c_void);

unsafe extern "C" {
    pub fn g_byte_array_new() -> *mut Array<u8>;
    pub fn g_array_get_element_size(array: *mut Array<RegisterDescriptor>) -> c_uint;

    pub fn qemu_plugin_register_vcpu_init_cb(id: u64, callback: OnCpu, data: *mut c_void);
    pub fn qemu_plugin_register_vcpu_tb_trans_cb(
        id: u64,
        callback: OnTranslation,
        data: *mut c_void,
    );
    pub fn qemu_plugin_register_vcpu_discon_cb(
        id: u64,
        kinds: c_int,
        callback: OnDiscontinuity,
        data: *mut c_void,
    );
    pub fn qemu_plugin_register_atexit_cb(id: u64, callback: OnExit, data: *mut c_void);
    pub fn qemu_plugin_register_vcpu_insn_exec_cb(
        instruction: Handle,
        callback: OnCpu,
        access: c_int,
        data: *mut c_void,
    );
    pub fn qemu_plugin_register_vcpu_insn_exec_cond_cb(
        instruction: Handle,
        callback: OnCpu,
        access: c_int,
        condition: c_int,
        word: ScoreboardWord,
        operand: u64,
        data: *mut c_void,
    );
    pub fn qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(
        instruction: Handle,
        operation: c_int,
        word: ScoreboardWord,
        operand: u64,
    );
    pub fn qemu_plugin_register_vcpu_mem_cb(
        instruction: Handle,
        callback: OnAccess,
        access: c_int,
        directions: c_int,
        data: *mut c_void,
    );

    pub fn qemu_plugin_mem_size_shift(info: AccessInfo) -> c_uint;
    pub fn qemu_plugin_mem_is_store(info: AccessInfo) -> bool;
    pub fn qemu_plugin_mem_get_value(info: AccessInfo) -> AccessValue;
    pub fn qemu_plugin_get_hwaddr(info: AccessInfo, address: u64) -> Handle;
    pub fn qemu_plugin_hwaddr_is_io(place: Handle) -> bool;
    pub fn qemu_plugin_hwaddr_device_name(place: Handle) -> *const c_char;
    pub fn qemu_plugin_hwaddr_phys_addr(place: Handle) -> u64;

    pub fn qemu_plugin_tb_n_insns(block: Handle) -> usize;
    pub fn qemu_plugin_tb_get_insn(block: Handle, index: usize) -> Handle;
    pub fn qemu_plugin_insn_data(instruction: Handle, bytes: *mut u8, size: usize) -> usize;
    pub fn qemu_plugin_insn_vaddr(instruction: Handle) -> u64;
    pub fn qemu_plugin_insn_haddr(instruction: Handle) -> *const u8;

    pub fn qemu_plugin_get_registers() -> *mut Array<RegisterDescriptor>;
    pub fn qemu_plugin_read_register(register: Handle, bytes: *mut Array<u8>) -> Outcome;
    pub fn qemu_plugin_write_register(register: Handle, bytes: *mut Array<u8>) -> Outcome;
    pub fn qemu_plugin_read_memory_hwaddr(
        address: u64,
        bytes: *mut Array<u8>,
        size: usize,
    ) -> c_int;
    pub fn qemu_plugin_read_memory_vaddr(address: u64, bytes: *mut Array<u8>, size: usize) -> bool;
    pub fn qemu_plugin_write_memory_hwaddr(address: u64, bytes: *mut Array<u8>) -> c_int;
    pub fn qemu_plugin_write_memory_vaddr(address: u64, bytes: *mut Array<u8>) -> bool;

    pub fn qemu_plugin_scoreboard_new(size: usize) -> Handle;
    pub fn qemu_plugin_scoreboard_find(scoreboard: Handle, cpu: c_uint) -> *mut c_void;
}
