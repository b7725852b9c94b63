//! The code that a trace is decoded against. A trace holds only the decisions.

pub mod kcore;
pub mod kernel;
pub mod late;
mod log;
pub mod module;
mod names;
pub mod survey;
pub mod uprobes;
pub mod user;
mod watch;
