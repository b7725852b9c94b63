//! Decodes Intel PT recordings into one exact window per system call.
//!
//! It reads what `ptslice record` and `perf record` write, prints nothing, and runs on any system.
//!
//! ```
//! use ptslice_decoder::{Class, Options, Search, Trace, Window};
//!
//! // A pack of one `uname` call. A recording's directory or a perf.data file does as well.
//! let trace = Trace::open("examples/uname.ptpack".as_ref(), &Search::default())?;
//! let mut windows = Vec::<Window>::new();
//! let report = trace.decode(&Options::default(), &mut windows)?;
//!
//! for window in &windows {
//!     println!("{} ran {:?} instructions", window.name, window.instructions.of(Class::Own));
//! }
//! assert_eq!((&*windows[0].name, windows[0].ret), ("newuname", Some(0)));
//! assert_eq!(report.totals.gaps, 0);
//! # Ok::<(), ptslice_decoder::Error>(())
//! ```
//!
//! Data flows one way, with a folder for each layer: `capture` reads the files, `code` finds the
//! code, `flow` turns packets into runs of instructions, and `window` turns runs into windows.
//! `model` holds the types that they share.

#![warn(missing_docs)]

mod capture;
mod code;
mod decoding;
mod error;
mod flow;
mod memo;
mod model;
mod slices;
mod trace;
mod window;

pub use ptslice_kernel::syscall;

// For the ptslice command alone, and so without a promise to stay as they are.
#[doc(hidden)]
pub mod disassembly;
#[doc(hidden)]
pub mod dump;
#[doc(hidden)]
pub mod format;
#[doc(hidden)]
pub mod in_order;
#[doc(hidden)]
pub mod pack;
#[doc(hidden)]
pub use ptslice_perf::packet;
#[doc(hidden)]
pub mod records;
#[doc(hidden)]
pub mod values;
#[cfg(feature = "libipt")]
#[doc(hidden)]
pub mod verify;
#[doc(hidden)]
pub use ptslice_kernel::roles::class_by_name;

pub use capture::files::Search;
pub use error::Error;
pub use model::{
    Argument, Block, Branch, Branches, CacheCounts, Cause, Class, Classes, Context, Crash, Cut,
    Engine, Entry, FoldedSteps, Function, Gap, HotFunction, Instructions, Location, Object,
    Options, Problem, Profile, Report, Step, Totals, Verdict, View, Visitor, Window,
};
#[doc(hidden)]
pub use model::{Piece, Position, Shape, ShapeMember};
pub use trace::{Origin, RawSetup, Symbol, Trace};
#[doc(hidden)]
pub use window::sieve::{Sieve, Sifted};
