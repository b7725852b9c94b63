//! The code that a trace is decoded against. A trace holds only the decisions.

pub mod kcore;
pub mod kernel;
pub mod late;
pub mod uprobes;
pub mod user;
