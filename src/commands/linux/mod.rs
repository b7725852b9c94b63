//! The Linux interfaces that `record` and `stat` share: perf events and their rings, the pseudo file
//! systems that describe them, the traced tasks, and files written with root's rights.

pub mod command;
pub mod cpus;
pub mod event;
pub mod kallsyms;
pub mod pmu;
pub mod rights;
pub mod ring;
pub mod scheduling;
pub mod signals;
pub mod target;
pub mod tracefs;

pub use ptslice_system::output;
pub use ptslice_system::procfs::{kernel_release, names_in, own_status_has, read_value, status_of};
pub use ptslice_text::{parse_number, suggestion};
