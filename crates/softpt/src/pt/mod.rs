//! The PT unit, after chapter "Intel Processor Trace" of Intel's Software Developer's Manual, volume 3.
//!
//! `tracer` decides which packets to send, `packets` encodes them, and `output` stores them
//! in the guest's memory.

mod control;
mod log;
mod output;
mod packets;
mod tracer;

pub use control::{ADDRESS_RANGES, CTL, OUTPUT_BASE, TSC_PER_CTC};
pub use log::Log;
pub use output::Unstored;
pub use tracer::Tracer;
