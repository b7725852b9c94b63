//! Call trees, causes of failure, differences and profiles from decoded system calls.
//!
//! Plain data goes in and comes out. Nothing here prints or reads a command line.
//!
//! ```no_run
//! use ptslice_analysis::{Recording, Sources, why};
//!
//! let recording = Recording::open("ptslice.data".as_ref())?;
//! let mut sources = Sources::new(&recording.trace, &Default::default())?;
//! let answer = why::explain(&recording.trace, &mut sources, &recording.call(1)?)?;
//! for origin in &answer.origins {
//!     println!("errno {} was made at {}", origin.errno, origin.made.place.name);
//! }
//! # Ok::<(), anyhow::Error>(())
//! ```
//!
//! The analyses recurse over call trees. The kernel's are shallow, but a traced program's can be
//! tens of thousands of calls deep: run those through [`on_deep_stack`].

#![warn(missing_docs)]

pub mod call;
mod code;
mod parts;
mod place;
mod recording;
mod source;
mod step_cache;
mod threads;
pub mod why;

// For the ptslice command alone, and so without a promise to stay as they are.
#[doc(hidden)]
pub mod browse;
#[doc(hidden)]
pub mod cost;
#[doc(hidden)]
pub mod diff;
#[doc(hidden)]
pub mod fetch;
#[doc(hidden)]
pub mod gdb;
#[doc(hidden)]
pub mod histogram;
#[doc(hidden)]
pub mod interest;
#[doc(hidden)]
pub mod pace;
#[doc(hidden)]
pub mod parting;
#[doc(hidden)]
pub mod profile;
#[doc(hidden)]
pub mod select;
#[doc(hidden)]
pub mod shapes;
#[doc(hidden)]
pub mod show;
#[doc(hidden)]
pub mod summary;
#[doc(hidden)]
pub mod timeline;
#[doc(hidden)]
pub mod types;
#[doc(hidden)]
pub mod values;

pub use call::on_deep_stack;
pub use place::{Place, SourceLine};
pub use recording::Recording;
#[doc(hidden)]
pub use recording::{ShowProgress, named};
pub use source::{Frame, SourceSearch, Sources};
