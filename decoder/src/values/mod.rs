//! What `record --vm --values` keeps beside a trace: the log of registers and memory accesses, and
//! what is needed to name them. docs/formats.md describes the log.
//!
//! `chunks` reads and writes its file, `records` decodes a chunk's bytes, and `cursor` goes from chunk to chunk.

mod chunks;
mod cursor;
mod missing;
mod records;

pub use chunks::compress;
pub use cursor::{Cursor, Log};
pub use missing::Missing;
pub use records::{AccessKind, Record, SURROUNDINGS_SIZE, State};

use crate::trace::Trace;

/// The name of the core kernel's BTF.
pub const CORE_BTF: &str = "vmlinux";

/// The BTF that the recorder saved, each with its module's name or [`CORE_BTF`].
pub fn btf(trace: &Trace) -> impl Iterator<Item = (&str, &[u8])> {
    trace.files.values.btf.iter().map(|btf| (&*btf.name, &*btf.bytes))
}

/// The text of kallsyms, with variables and with modules that were loaded later. Empty without values.
pub fn kallsyms(trace: &Trace) -> &[u8] {
    &trace.files.values.kallsyms
}
