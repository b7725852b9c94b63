//! Records and counts system calls on a running kernel.
//!
//! [`record::run`] takes settings and returns what happened. Nothing here prints: progress goes
//! to the `log` crate.
//!
//! This crate is a part of ptslice, and makes no promise to other users.

#![doc(hidden)]

pub mod linux;
pub mod record;
pub mod syscalls;
