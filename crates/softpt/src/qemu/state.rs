//! What the callbacks share: the settings, the code log, and each CPU's slot.
#![allow(unsafe_code)]

use super::abi;
use super::machine::Qemu;
use super::older::SetPc;
use crate::code_log::CodeLog;
use crate::cpu::Cpu;
use crate::options::Options;
use crate::stash::Stash;
use crate::undo::Undo;
use crate::values::LogFile;
use std::ffi::{c_uint, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock};

pub static SETTINGS: OnceLock<Settings> = OnceLock::new();
pub static SCOREBOARD: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
pub static CODE_LOG: LazyLock<Arc<CodeLog>> = LazyLock::new(Arc::default);

#[derive(Default)]
pub struct Settings {
    pub options: Options,
    pub log_directory: Option<PathBuf>,
    pub stash: Option<Stash>,
    pub values: Option<Arc<LogFile>>,
    pub set_pc: Option<SetPc>,
}

/// A CPU's part of the scoreboard. QEMU zeroes it, and its size keeps CPUs off each other's cache lines.
#[repr(C)]
pub struct Slot {
    pub watching: u64,
    pub reached_branch: u64,
    pub cpu: Option<Box<Cpu<Qemu>>>,
    pub in_exception: u64,
    /// In a steady guest, the instructions that the clock has yet to hear of.
    pub uncounted: u64,
    /// Set while QEMU runs an instruction whose work is done already.
    pub undo: Option<Box<Undo>>,
    padding: [u64; 10],
}

pub fn settings() -> &'static Settings {
    SETTINGS.get().expect("the plugin is installed")
}

/// # Safety
/// Call this in a callback of that CPU, or once all have stopped, and drop the result before returning.
pub unsafe fn slot<'a>(index: c_uint) -> &'a mut Slot {
    // SAFETY: zero bytes are a valid slot, and the caller rules out other users.
    unsafe { &mut *abi::qemu_plugin_scoreboard_find(SCOREBOARD.load(Relaxed), index).cast() }
}
