//! Putting callbacks into each block that QEMU translates.
//!
//! A run of instructions gets one callback, which translated code skips while its CPU neither traces
//! nor counts. Translating even that takes a sixth of a short recording. So where [`CR0_MP`] sets such
//! a CPU's translations apart, only the intercepted instructions and the runs after them get one.
//! The translations that run while values are logged call back for each instruction and access.
#![allow(unsafe_code)]

use super::abi::{self, Handle, ScoreboardWord};
use super::callbacks::{on_access, on_instruction, on_run, on_short_store, on_string_store};
use super::clock::Clock;
use super::machine::Qemu;
use super::state::{CODE_LOG, SCOREBOARD, Slot, settings};
use crate::clearing;
use crate::machine::{CR0_MP, Machine, Register};
use crate::run::{Kind, PAGE_MASK, Run};
use crate::values::Effects;
use crate::virtio;
use std::cell::RefCell;
use std::collections::HashSet;
use std::ffi::c_void;
use std::hash::{BuildHasherDefault, Hash, Hasher};
use std::mem::offset_of;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex};

/// QEMU doesn't say when it drops one translation. Sharing equal values bounds what we keep.
static RUNS: LazyLock<Known<Run>> = LazyLock::new(Mutex::default);
static EFFECTS: LazyLock<Known<Effects>> = LazyLock::new(Mutex::default);

type Known<T> = Mutex<HashSet<&'static T, BuildHasherDefault<QuickHasher>>>;

/// The standard hasher takes a twentieth of a short run, and the plugin is built without other crates.
#[derive(Default)]
struct QuickHasher(u64);

impl Hasher for QuickHasher {
    fn write(&mut self, bytes: &[u8]) {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        for &byte in bytes {
            self.0 = (self.0 ^ u64::from(byte)).wrapping_mul(GOLDEN_RATIO);
        }
    }

    fn finish(&self) -> u64 {
        self.0.rotate_left(26)
    }
}

/// It is valid only while its block is being translated.
struct Instruction {
    handle: Handle,
    address: u64,
    buffer: [u8; 15],
    length: u8,
    kind: Kind,
}

impl Instruction {
    /// # Safety
    /// QEMU must be translating `block`, which must have this many instructions.
    unsafe fn of(block: Handle, index: usize) -> Self {
        let mut buffer = [0; 15];
        // SAFETY: QEMU copies at most the size given.
        unsafe {
            let handle = abi::qemu_plugin_tb_get_insn(block, index);
            let length = abi::qemu_plugin_insn_data(handle, buffer.as_mut_ptr(), buffer.len());
            let (address, kind) =
                (abi::qemu_plugin_insn_vaddr(handle), Kind::of(&buffer[..length]));
            Self { handle, address, buffer, length: length as u8, kind }
        }
    }

    fn bytes(&self) -> &[u8] {
        &self.buffer[..self.length.into()]
    }

    /// False only if the bytes before it are known to be the end of no intercepted instruction.
    fn may_follow_intercept(&self) -> bool {
        const LONGEST: usize = 3;
        // SAFETY: the instruction's block is being translated.
        let on_host = unsafe { abi::qemu_plugin_insn_haddr(self.handle) };
        if on_host.is_null() || self.address & PAGE_MASK < LONGEST as u64 {
            return true;
        }
        // SAFETY: they lie in the instruction's page, which QEMU has mapped.
        let before = unsafe { on_host.sub(LONGEST).cast::<[u8; LONGEST]>().read_volatile() };
        [&before[..], &before[1..]].iter().any(|end| matches!(Kind::of(end), Kind::Intercepted(_)))
    }
}

pub unsafe extern "C" fn on_translation(block: Handle, _: *mut c_void) {
    // SAFETY: QEMU is translating this block.
    let all: Vec<_> = unsafe {
        (0..abi::qemu_plugin_tb_n_insns(block)).map(|index| Instruction::of(block, index)).collect()
    };
    let go_together = |a: &Instruction, b: &Instruction| {
        a.kind == Kind::Plain && !matches!(b.kind, Kind::Intercepted(_))
    };
    let is_slow = is_for_slow_cpu();
    let logs_values = is_slow && settings().values.is_some();
    // A steady clock counts the instructions of every run.
    let is_sparing = !is_slow && !settings().options.is_steady;
    for run in all.chunk_by(go_together) {
        let is_intercepted = matches!(run[0].kind, Kind::Intercepted(_));
        if is_sparing && !is_intercepted && !run[0].may_follow_intercept() {
            continue;
        }
        instrument(run, if logs_values { Some(Effects::of(run[0].bytes())) } else { None });
        if logs_values {
            instrument_for_values(run);
        }
        if settings().options.is_steady {
            instrument_for_steadiness(run);
        }
    }
    // QEMU ends a block with such an instruction.
    if let Some(last) = all.last()
        && last.bytes() == clearing::INSTRUCTION
        && last.address >= clearing::KERNEL_SPACE
        && settings().stash.is_some()
    {
        let (handle, access) = (last.handle, abi::WRITES_REGISTERS);
        // SAFETY: the instruction belongs to the block being translated.
        unsafe {
            abi::qemu_plugin_register_vcpu_insn_exec_cb(handle, on_string_store, access, null_mut())
        };
    }
}

/// Whether the block that is being translated will run while [`CR0_MP`] is clear.
fn is_for_slow_cpu() -> bool {
    thread_local! {
        // SAFETY: it only reads a register of whichever CPU translates, in that CPU's callback.
        static TRANSLATOR: RefCell<Qemu> = RefCell::new(unsafe { Qemu::new(0, Clock::Host) });
    }
    TRANSLATOR.with_borrow_mut(|cpu| cpu.register(Register::Cr0)) & CR0_MP == 0
}

fn instrument(instructions: &[Instruction], first_effects: Option<Effects>) {
    let (first, last) = (&instructions[0], &instructions[instructions.len() - 1]);
    let lengths: Vec<_> = instructions.iter().map(|instruction| instruction.length).collect();
    if CODE_LOG.covers(first.address) {
        CODE_LOG.doubt(first.address..last.address.saturating_add(last.length.into()));
    }
    let run = intern(&RUNS, Run { first_effects, ..Run::new(first.address, &lengths, last.kind) });
    // SAFETY: the instructions belong to the block being translated, and `run` lives for ever.
    unsafe {
        if let Kind::Intercepted(_) = last.kind {
            let can_skip = settings().set_pc.is_some();
            let access =
                if can_skip { abi::WRITES_REGISTERS_AND_PC } else { abi::WRITES_REGISTERS };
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

/// The run's own callback logs its first instruction.
fn instrument_for_values(run: &[Instruction]) {
    for (index, instruction) in run.iter().enumerate() {
        let handle = instruction.handle;
        // SAFETY: the instruction belongs to the block being translated, and its effects live for ever.
        unsafe {
            if index > 0 {
                let effects = intern(&EFFECTS, Effects::of(instruction.bytes()));
                let access = abi::READS_REGISTERS;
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

/// Counts the run's instructions for the clock, and watches the stores that may notify a device.
fn instrument_for_steadiness(run: &[Instruction]) {
    let (last, uncounted) = (run[run.len() - 1].handle, word(offset_of!(Slot, uncounted)));
    let (access, stores) = (abi::IGNORES_REGISTERS, abi::STORES);
    // SAFETY: the instructions belong to the block being translated.
    unsafe {
        abi::qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(
            last,
            abi::INLINE_ADD,
            uncounted,
            run.len() as u64,
        );
        for store in run.iter().filter(|each| virtio::may_notify(each.bytes())) {
            let handle = store.handle;
            abi::qemu_plugin_register_vcpu_mem_cb(
                handle,
                on_short_store,
                access,
                stores,
                null_mut(),
            );
        }
    }
}

/// The field of each CPU's slot at this offset.
fn word(offset: usize) -> ScoreboardWord {
    ScoreboardWord { scoreboard: SCOREBOARD.load(Relaxed), offset }
}

/// A pointer to an equal value that lives for ever.
fn intern<T: Eq + Hash>(known: &Known<T>, value: T) -> *mut c_void {
    let mut known = known.lock().expect("a panic aborts");
    let shared = known.get(&value).copied().unwrap_or_else(|| {
        let shared = &*Box::leak(Box::new(value));
        known.insert(shared);
        shared
    });
    std::ptr::from_ref(shared).cast_mut().cast()
}
