//! The commands that answer a question about single calls.

pub mod diff;
pub mod show;
pub mod why;
