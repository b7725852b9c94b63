//! Where code came from.

use std::path::PathBuf;

/// An address in the file that it came from, for finding debug information.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The file.
    pub object: Object,
    /// As linked for a user file; as run for the kernel and its modules.
    pub address: u64,
}

/// A file of code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Object {
    /// The core kernel.
    #[non_exhaustive]
    Kernel {
        /// Where `_text` was, which tells how far KASLR moved it.
        text: u64,
        /// As recorded.
        build_id: Option<Vec<u8>>,
    },
    /// A kernel module.
    #[non_exhaustive]
    Module {
        /// As in kallsyms.
        name: String,
        /// As recorded.
        build_id: Option<Vec<u8>>,
    },
    /// A program or a library.
    #[non_exhaustive]
    File {
        /// Its path where it ran.
        name: String,
        /// Where its code was found on this machine.
        path: PathBuf,
        /// As recorded.
        build_id: Option<Vec<u8>>,
    },
}
