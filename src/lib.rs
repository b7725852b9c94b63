//! What a traced program can use to relate its own log to a recording.
//!
//! perf and Intel PT stamp events with the kernel's scheduler clock, which `clock_gettime` does not offer.
//!
//! ```no_run
//! let before = ptslice::perf_now()?;
//! std::fs::metadata("/")?;
//! println!("{before}ns stat begins");
//! # Ok::<(), std::io::Error>(())
//! ```

#![deny(missing_docs)]

pub use ptslice_clock::{ClockSample, perf_now};
