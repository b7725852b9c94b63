//! The layouts of a recording, defined once for the reader and for ptslice's recorder.

pub mod layout;
pub mod notes;
pub mod pack;
pub mod tracepoint;

/// The names inside a recording's directory.
pub mod file {
    pub const DATA: &str = "data";
    pub const NOTES: &str = "ptslice.jsonl";
    pub const SYMFS: &str = "symfs";
    pub const KCORE_DIR: &str = "kcore_dir";
    pub const KCORE: &str = "kcore";
    pub const KALLSYMS: &str = "kallsyms";
    pub const MODULES: &str = "modules";
}
