//! The plugin's entry point and callbacks.
//!
//! Each run of instructions gets one callback, which translated code skips while its CPU neither traces
//! nor counts. That is cheap enough to be there from the first instruction on.
#![allow(unsafe_code)]

mod abi;
mod machine;

use crate::code_log::CodeLog;
use crate::cpu::{Arrival, Cause, Cpu};
use crate::machine::{CR0_MP, Machine, Register};
use crate::options::Options;
use crate::pt::Log;
use crate::run::{Kind, PAGE_MASK, Run};
use crate::stash::Stash;
use crate::values::{Effects, LogFile, Logger};
use abi::{AccessInfo, Handle, ScoreboardWord};
use machine::Qemu;
use std::cell::RefCell;
use std::collections::HashSet;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::fs::File;
use std::hash::Hash;
use std::mem::offset_of;
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

#[cfg_attr(plugin, unsafe(export_name = "qemu_plugin_version"))]
static VERSION: c_int = crate::API_VERSION;

static SETTINGS: OnceLock<Settings> = OnceLock::new();
static SCOREBOARD: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
static CODE_LOG: LazyLock<Arc<CodeLog>> = LazyLock::new(Arc::default);
static CPU_COUNT: AtomicU32 = AtomicU32::new(0);
/// QEMU doesn't say when it drops one translation. Sharing equal runs bounds what we keep.
static RUNS: LazyLock<Mutex<HashSet<&'static Run>>> = LazyLock::new(Mutex::default);
static EFFECTS: LazyLock<Mutex<HashSet<&'static Effects>>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Settings {
    options: Options,
    log_directory: Option<PathBuf>,
    stash: Option<Stash>,
    values: Option<Arc<LogFile>>,
}

/// A CPU's part of the scoreboard. QEMU zeroes it, and its size keeps CPUs off each other's cache lines.
#[repr(C)]
struct Slot {
    watching: u64,
    reached_branch: u64,
    cpu: Option<Box<Cpu<Qemu>>>,
    in_exception: u64,
    padding: [u64; 12],
}

#[cfg_attr(plugin, unsafe(export_name = "qemu_plugin_install"))]
unsafe extern "C" fn install(
    id: u64,
    _: Handle,
    count: c_int,
    arguments: *const *const c_char,
) -> c_int {
    // SAFETY: QEMU passes `count` C strings.
    let arguments =
        (0..count as usize).map(|index| unsafe { CStr::from_ptr(*arguments.add(index)) });
    match parse(arguments) {
        Ok(settings) => SETTINGS.get_or_init(|| settings),
        Err(message) => {
            eprintln!("softpt: {message}");
            return -1;
        }
    };
    // SAFETY: the id is ours, and each callback has the signature that QEMU calls it with.
    unsafe {
        SCOREBOARD.store(abi::qemu_plugin_scoreboard_new(size_of::<Slot>()), Relaxed);
        abi::qemu_plugin_register_vcpu_init_cb(id, on_new_cpu, null_mut());
        abi::qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation, null_mut());
        let kinds = abi::INTERRUPT | abi::EXCEPTION;
        abi::qemu_plugin_register_vcpu_discon_cb(id, kinds, on_discontinuity, null_mut());
        abi::qemu_plugin_register_atexit_cb(id, on_exit, null_mut());
    }
    0
}

fn parse<'a>(arguments: impl Iterator<Item = &'a CStr>) -> Result<Settings, String> {
    use std::os::unix::ffi::OsStrExt;
    let mut settings = Settings::default();
    for argument in arguments {
        if let Some(path) = argument.to_bytes().strip_prefix(b"log=") {
            settings.log_directory = Some(std::ffi::OsStr::from_bytes(path).into());
        } else if let Some(path) = argument.to_bytes().strip_prefix(b"stash=") {
            settings.stash = Some(Stash { directory: std::ffi::OsStr::from_bytes(path).into() });
        } else {
            let argument = argument.to_string_lossy();
            let (name, value) = argument.split_once('=').unwrap_or((&argument, ""));
            settings.options.set(name, value)?;
        }
    }
    if let Some(limit) = settings.options.values_limit {
        let file = settings.stash.as_ref().ok_or("values need a stash")?.create_values();
        let file = file.map_err(|error| format!("can't write the values: {error}"))?;
        settings.values = Some(Arc::new(LogFile::new(file, limit)));
    }
    Ok(settings)
}

/// # Safety
/// Call this in a callback of that CPU, or once all have stopped, and drop the result before returning.
unsafe fn slot<'a>(index: c_uint) -> &'a mut Slot {
    // SAFETY: zero bytes are a valid slot, and the caller rules out other users.
    unsafe { &mut *abi::qemu_plugin_scoreboard_find(SCOREBOARD.load(Relaxed), index).cast() }
}

unsafe extern "C" fn on_new_cpu(index: c_uint, _: *mut c_void) {
    let settings = SETTINGS.get().expect("the plugin is installed");
    let log = settings.log_directory.as_ref().map_or_else(Log::default, |directory| {
        let path = directory.join(format!("truth.cpu{index}"));
        File::create(&path).map(Log::to).unwrap_or_else(|error| {
            eprintln!("softpt: can't write {}: {error}", path.display());
            Log::default()
        })
    });
    // SAFETY: this is that CPU's callback, and only its later callbacks use the machine.
    let (slot, machine) = unsafe { (slot(index), Qemu::new(index)) };
    let mut cpu = Cpu::new(machine, settings.options, log);
    cpu.stash = settings.stash.clone();
    cpu.code_log = CODE_LOG.clone();
    let new_logger = |file| Logger::new(file, index, settings.options.is_parallel);
    cpu.values = settings.values.clone().map(new_logger);
    slot.cpu = Some(Box::new(cpu));
    CPU_COUNT.fetch_max(index + 1, Relaxed);
}

struct Instruction {
    handle: Handle,
    address: u64,
    length: u8,
    kind: Kind,
    /// In a translation that logs values.
    effects: Option<Effects>,
}

/// Whether the block that is being translated will run while values are logged.
fn translates_for_values() -> bool {
    thread_local! {
        // SAFETY: it only reads a register of whichever CPU translates, in that CPU's callback.
        static TRANSLATOR: RefCell<Qemu> = RefCell::new(unsafe { Qemu::new(0) });
    }
    SETTINGS.get().is_some_and(|settings| settings.values.is_some())
        && TRANSLATOR.with_borrow_mut(|cpu| cpu.register(Register::Cr0)) & CR0_MP == 0
}

unsafe extern "C" fn on_translation(block: Handle, _: *mut c_void) {
    let logs_values = translates_for_values();
    let describe = |index| {
        let mut bytes = [0; 15];
        // SAFETY: the index is within the block, and QEMU copies at most the size given.
        unsafe {
            let handle = abi::qemu_plugin_tb_get_insn(block, index);
            let length = abi::qemu_plugin_insn_data(handle, bytes.as_mut_ptr(), bytes.len());
            let address = abi::qemu_plugin_insn_vaddr(handle);
            let bytes = &bytes[..length];
            let effects = if logs_values { Some(Effects::of(bytes)) } else { None };
            Instruction { handle, address, length: length as u8, kind: Kind::of(bytes), effects }
        }
    };
    // SAFETY: QEMU is translating this block.
    let all: Vec<_> = (0..unsafe { abi::qemu_plugin_tb_n_insns(block) }).map(describe).collect();
    let go_together = |a: &Instruction, b: &Instruction| {
        a.kind == Kind::Plain && !matches!(b.kind, Kind::Intercepted(_))
    };
    for run in all.chunk_by(go_together) {
        instrument(run);
        instrument_for_values(run);
    }
}

/// The run's own callback logs its first instruction.
fn instrument_for_values(run: &[Instruction]) {
    for (index, &Instruction { handle, effects, .. }) in run.iter().enumerate() {
        let Some(effects) = effects else { return };
        // SAFETY: the instruction belongs to the block being translated, and its effects live for ever.
        unsafe {
            if index > 0 {
                let (access, effects) = (abi::READS_REGISTERS, intern(&EFFECTS, effects));
                abi::qemu_plugin_register_vcpu_insn_exec_cb(
                    handle,
                    on_instruction,
                    access,
                    effects,
                );
            }
            let (access, both) = (abi::IGNORES_REGISTERS, abi::LOADS_AND_STORES);
            abi::qemu_plugin_register_vcpu_mem_cb(handle, on_access, access, both, null_mut());
        }
    }
}

fn instrument(instructions: &[Instruction]) {
    let (first, last) = (&instructions[0], &instructions[instructions.len() - 1]);
    let lengths: Vec<_> = instructions.iter().map(|instruction| instruction.length).collect();
    if CODE_LOG.covers(first.address) {
        CODE_LOG.doubt(first.address..last.address.saturating_add(last.length.into()));
    }
    let run = Run { first_effects: first.effects, ..Run::new(first.address, &lengths, last.kind) };
    let run = intern(&RUNS, run);
    let word = |offset| ScoreboardWord { scoreboard: SCOREBOARD.load(Relaxed), offset };
    // SAFETY: the instructions belong to the block being translated, and `run` lives for ever.
    unsafe {
        if let Kind::Intercepted(_) = last.kind {
            let access = abi::WRITES_REGISTERS_AND_PC;
            abi::qemu_plugin_register_vcpu_insn_exec_cb(first.handle, on_run, access, run);
        } else {
            let (access, watching) = (abi::WRITES_REGISTERS, word(offset_of!(Slot, watching)));
            abi::qemu_plugin_register_vcpu_insn_exec_cond_cb(
                first.handle,
                on_run,
                access,
                abi::IF_NOT_EQUAL,
                watching,
                0,
                run,
            );
        }
        if let Kind::Branch(_) = last.kind {
            let reached = word(offset_of!(Slot, reached_branch));
            abi::qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(
                last.handle,
                abi::INLINE_STORE,
                reached,
                1,
            );
        }
    }
}

/// A pointer to an equal value that lives for ever.
fn intern<T: Eq + Hash>(known: &Mutex<HashSet<&'static T>>, value: T) -> *mut c_void {
    let mut known = known.lock().expect("a panic aborts");
    let shared = known.get(&value).copied().unwrap_or_else(|| {
        let shared = &*Box::leak(Box::new(value));
        known.insert(shared);
        shared
    });
    std::ptr::from_ref(shared).cast_mut().cast()
}

unsafe extern "C" fn on_run(index: c_uint, run: *mut c_void) {
    // SAFETY: this is that CPU's callback, and `instrument` made the pointer from a static reference.
    let (slot, run) = unsafe { (slot(index), &*run.cast::<Run>()) };
    let Some(cpu) = &mut slot.cpu else { return };
    // RIP lags inside a block, but all of a block's instructions start in one page.
    let address = cpu.machine.register(Register::Rip) & !PAGE_MASK | u64::from(run.page_offset);
    let reached_branch = std::mem::take(&mut slot.reached_branch) != 0;
    let skip_to = cpu.enter(run, Arrival { address, reached_branch });
    slot.watching = cpu.is_watching().into();
    if let Some(address) = skip_to {
        // SAFETY: only intercepted instructions are skipped, and their callbacks may set the pc. The call
        // leaves by longjmp, and this frame has nothing to drop.
        unsafe { abi::qemu_plugin_set_pc(address) }
    }
}

unsafe extern "C" fn on_instruction(index: c_uint, effects: *mut c_void) {
    // SAFETY: this is that CPU's callback, and the pointer was made from a static reference.
    let (slot, effects) = unsafe { (slot(index), *effects.cast::<Effects>()) };
    if let Some(Cpu { values: Some(values), machine, .. }) = slot.cpu.as_deref_mut() {
        values.go_on(machine, effects);
    }
}

unsafe extern "C" fn on_access(index: c_uint, info: AccessInfo, address: u64, _: *mut c_void) {
    // SAFETY: this is that CPU's callback.
    let cpu = unsafe { slot(index) }.cpu.as_deref_mut();
    if let Some(Cpu { values: Some(values), machine, .. }) = cpu {
        // SAFETY: this is the callback of that access.
        let access = unsafe { machine.describe_access(info, address) };
        values.access(machine, access);
    }
}

/// x86 reports an exception twice: with a stale address, and then as an interrupt with exact ones.
unsafe extern "C" fn on_discontinuity(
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
        let reached_branch = std::mem::take(&mut slot.reached_branch) != 0;
        let cause = if exception { Cause::Exception } else { Cause::Interrupt };
        cpu.divert(Arrival { address: from, reached_branch }, to, cause);
        slot.watching = cpu.is_watching().into();
    }
}

unsafe extern "C" fn on_exit(_: *mut c_void) {
    for index in 0..CPU_COUNT.load(Relaxed) {
        // SAFETY: QEMU has stopped its CPUs before it exits.
        let Some(cpu) = &mut unsafe { slot(index) }.cpu else { continue };
        cpu.shut_down(index);
        if cpu.unexplained_jumps > 0 {
            let times = cpu.unexplained_jumps;
            eprintln!(
                "softpt: lost track of CPU {index} {times} times, so its trace and counts have holes"
            );
        }
    }
    if let Some(Settings { values: Some(file), .. }) = SETTINGS.get() {
        file.finish();
    }
}
