//! perf's records and files, defined once for ptslice's reader and its recorder.
//!
//! This crate is a part of ptslice, and makes no promise to other users.

#![doc(hidden)]

pub mod bytes;
pub mod code_notes;
pub mod describe;
mod error;
pub mod event_ids;
pub mod features;
pub mod layout;
pub mod notes;
pub mod packet;
pub mod pairing;
pub mod perf_data;
pub mod record;
pub mod sample;
pub mod tracepoint;

pub use error::Error;

/// The names inside a recording's directory.
pub mod file {
    pub const DATA: &str = "data";
    pub const NOTES: &str = "ptslice.jsonl";
    /// Present if the kernel crashed or hung: a line with the reason, and then the console's text.
    pub const CRASH: &str = "crash.txt";
    /// How that line ends if the recording went on after the crash.
    pub const CRASH_SURVIVED: &str = "and went on";
    /// With `--values`: the log, a directory with the BTF of the kernel and of each module, and the
    /// lines that kallsyms gained during the recording.
    pub const VALUES: &str = "values";
    pub const BTF: &str = "btf";
    pub const SYMBOLS: &str = "symbols";
    pub const SYMFS: &str = "symfs";
    pub const KCORE_DIR: &str = "kcore_dir";
    pub const KCORE: &str = "kcore";
    pub const KALLSYMS: &str = "kallsyms";
    pub const MODULES: &str = "modules";

    /// All that may lie directly in the directory.
    pub const ALL: [&str; 8] = [DATA, NOTES, CRASH, VALUES, BTF, SYMBOLS, SYMFS, KCORE_DIR];
}
