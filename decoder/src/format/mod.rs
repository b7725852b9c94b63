//! The layouts of a recording and of a pack.

pub mod pack;

pub use ptslice_perf::{file, layout, notes, tracepoint};
