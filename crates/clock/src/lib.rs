//! perf's clock in user space, and its relation to the TSC and the other clocks.
//!
//! perf and Intel PT stamp events with the kernel's scheduler clock, which `clock_gettime` does not
//! offer. With [`perf_now`], a traced program can relate its own log to a recording.

#![deny(missing_docs)]

#[doc(hidden)]
pub mod duration;
#[cfg(feature = "now")]
mod now;
#[cfg(feature = "now")]
mod probe;
#[doc(hidden)]
pub mod tsc;

#[cfg(feature = "now")]
pub use now::{ClockSample, perf_now};
