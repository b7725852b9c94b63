//! A software Intel PT unit and performance counters for QEMU's x86-64 emulator.
//!
//! The crate exports one thing: the compiled TCG plugin. Write [`PLUGIN`] to a file and start QEMU with
//! `-plugin FILE,mhz=N -cpu MODEL,level=0x16`, and an unchanged Linux finds `intel_pt`.
//!
//! | option | effect |
//! |---|---|
//! | `mhz=N` | the TSC's rate, for CBR packets |
//! | `log=DIR` | write each traced instruction's address to `DIR/truth.cpuN` |
//! | `timing=0` | offer no MTC packets |
//! | `psb=1` | send PSB+ at every resume |
//! | `quirks=1` | defer TIPs, and send long TNTs and full addresses |
//! | `ovf=N` | overflow after every N instructions |
//!
//! The packets are a model, written from Intel's manual. They have not been compared with silicon.

// Tests build the plugin's modules without QEMU, so nothing calls the entry point.
#![cfg_attr(test, allow(dead_code))]

/// The plugin, as an ELF shared object.
#[cfg(not(plugin))]
pub static PLUGIN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/softpt.so"));

/// The version of QEMU's plugin API that [`PLUGIN`] is written for.
pub const API_VERSION: i32 = 7;

#[cfg(any(plugin, test))]
mod cpu;
#[cfg(any(plugin, test))]
mod machine;
#[cfg(any(plugin, test))]
mod options;
#[cfg(any(plugin, test))]
mod pt;
#[cfg(any(plugin, test))]
mod qemu;
#[cfg(any(plugin, test))]
mod run;
