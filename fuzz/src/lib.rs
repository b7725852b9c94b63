//! What the fuzz targets share. Each mutates one part of a fixture, and leaves the rest intact.

#[path = "../../tests/support/exercise.rs"]
pub mod exercise;
mod seeds;

pub use seeds::seed;

use ptslice_decoder::{Error, Search, Trace};
use std::sync::LazyLock;

pub const UNAME_PACK: &[u8] = include_bytes!("../../fixtures/uname.ptpack");
pub static UNAME: LazyLock<Trace> = LazyLock::new(|| open(UNAME_PACK).unwrap());

/// Where the `flow` target puts its code.
pub const CODE_ADDRESS: u64 = 0x1000;

pub fn open(bytes: &[u8]) -> Result<Trace, Error> {
    Trace::read(bytes, &Search::default())
}

/// The input's length picks the cut, so that the seeds are plain files of their format.
pub fn try_all(trace: Result<Trace, Error>, input: &[u8]) {
    if let Ok(trace) = trace {
        let _ = exercise::decode(&trace, input.len());
    }
}
