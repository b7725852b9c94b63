//! Counters, times and hot functions inside chosen system calls, without Intel PT.
//!
//! The [`Settings`] become a `Plan`. One of two collectors, `bpf` or `samples`, fills a [`Tally`]
//! while the target runs, and [`figures`] turns that into what a report shows.

mod bpf;
mod calls;
mod collector;
mod events;
pub mod figures;
mod plan;
mod profile;
mod rings;
mod samples;
mod session;
mod settings;
mod tally;

pub use collector::Cost;
pub use events::{Counter, parse_list as parse_events};
pub use session::{Outcome, Session};
pub use settings::{DEFAULT_EVENTS, Method, Sampling, Settings, Split};
pub use tally::{BUCKETS, Bar, FIRST_COUNTER, ON_CPU, Tally, WALL};
