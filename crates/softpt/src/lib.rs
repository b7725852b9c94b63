//! A software Intel PT unit and performance counters for QEMU's x86-64 emulator.
//!
//! The crate exports the compiled TCG plugin. Write [`PLUGIN`] to a file and start QEMU with
//! `-plugin FILE,mhz=N -cpu MODEL,level=0x16`, and an unchanged Linux finds `intel_pt`.
//!
//! | option | effect |
//! |---|---|
//! | `mhz=N` | the TSC's rate, for CBR packets |
//! | `log=DIR` | write each traced instruction's address to `DIR/truth.cpuN` |
//! | `stash=DIR` | let the guest write files in DIR; see below |
//! | `values=N` | log up to N bytes of values in the stash; see below |
//! | `parallel=1` | say that QEMU runs several CPUs at once, which changes what it reports of locked instructions |
//! | `steady=1` | say that QEMU runs with `-icount shift=0`, so that the TSC counts instructions; 9p and disk requests then take none |
//! | `timing=0` | offer no MTC packets |
//! | `psb=1` | send PSB+ at every resume |
//! | `quirks=1` | defer TIPs, and send long TNTs and full addresses |
//! | `ovf=N` | overflow after every N instructions |
//!
//! The packets are a model, written from Intel's manual. They have not been compared with silicon.
//!
//! While a CPU traces or counts, bit MP of its CR0 reads 0. QEMU keeps separate translations for that,
//! so other code needs no callbacks. With `steady=1` all code has them, and the bit serves only for values.
//!
//! # The stash
//!
//! With `stash=DIR`, CPUID with EAX = 0x4f505453 and RCX = 0 writes a file. RDX points to four 64-bit words: a
//! number N, an offset, an address and a length. The bytes at that address, whose pages must be
//! present, go to that offset of `DIR/N`, and the file ends after them. Afterwards RAX is 1, or 2 for a
//! failure; RCX holds CR4 and RDX holds CR3.
//!
//! With RCX = 1 it copies within the guest's memory, and the words are a value for CR3, a destination, a
//! source and a length. A page of the source that is not present reads as zeros.
//!
//! When QEMU exits, each CPU ends any open trace and leaves `DIR/unstored.cpuN`: the
//! physical address of its output region, the offset in it that comes next, and then the packets that
//! belong there. All words are little-endian.
//!
//! A guest with a stash is taken to run only ptslice's own start until its PT unit is first given a
//! buffer. Until then, the kernel's pages are cleared in one step each.
//!
//! # The code log
//!
//! On request, the unit logs each page above some address in which traced code runs: when it first
//! runs, and again when it has changed. A TSC packet then goes before that code, so that a decoder
//! knows which version ran. The log is lines of JSON, as a recording's notes have them, and a module's
//! page comes with its functions. The guest starts and reads it with four more CPUID leaves, from
//! 0x4f505460 on. When QEMU exits, all of it is left in the stash as `DIR/code`.
//!
//! # Values
//!
//! With `values=N`, the registers and memory accesses of each traced instruction go to `DIR/values`,
//! in the format of ptslice's recordings but not compressed. While a CPU traces, bit MP of its CR0
//! reads 0: QEMU keeps separate translations for that, so other code runs at its usual speed.

// Tests build the plugin's modules without QEMU, so nothing calls the entry point.
#![cfg_attr(test, allow(dead_code))]

/// The plugin, as an ELF shared object.
#[cfg(not(plugin))]
pub static PLUGIN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/softpt.so"));

/// The version of QEMU's plugin API that [`PLUGIN`] is written for.
pub const API_VERSION: i32 = 7;

/// The oldest version that [`PLUGIN`] also works with, that of QEMU 10.2. An older QEMU loads the
/// plugin only after this number has been written over its symbol `qemu_plugin_version`.
pub const OLDEST_API_VERSION: i32 = 5;

// For ptslice's recorder alone.
#[doc(hidden)]
pub mod module;
#[doc(hidden)]
pub mod request;

#[cfg(any(plugin, test))]
mod clearing;
#[cfg(any(plugin, test))]
mod code_log;
#[cfg(any(plugin, test))]
mod cpu;
#[cfg(any(plugin, test))]
mod machine;
#[cfg(any(plugin, test))]
mod options;
#[cfg(any(plugin, test))]
mod prefixes;
#[cfg(any(plugin, test))]
mod pt;
#[cfg(any(plugin, test))]
mod qemu;
#[cfg(any(plugin, test))]
mod run;
#[cfg(any(plugin, test))]
mod stash;
#[cfg(any(plugin, test))]
mod undo;
#[cfg(any(plugin, test))]
mod values;
#[cfg(any(plugin, test))]
mod virtio;
