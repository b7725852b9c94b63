//! The Linux interfaces that `record` and `stat` share: perf events and their rings, the pseudo file
//! systems that describe them, and the traced tasks.

pub mod bpf;
pub mod command;
pub mod cpuinfo;
pub mod cpus;
pub mod event;
pub mod foreign_bpf;
pub mod hotplug;
pub mod kallsyms;
pub mod open_files;
pub mod pmu;
pub mod preemption;
pub(crate) mod read_ahead;
pub mod rights;
pub mod ring;
pub mod scheduling;
pub mod signals;
pub mod target;
pub mod tracefs;
pub mod version;
